// The buttons that change something through the API, and the notice that says how it went.

import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Requeue } from '../../../api/requests.ts';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { Requeued } from '../../../api/schemas/keys.ts';
import { call, clusterPath, refreshAll } from '../api.ts';
import { objectName, plural } from '../format.ts';
import { Observable, useValue } from '../observable.ts';
import { may, session, useIdentity } from '../session.ts';
import { Notice } from './basics.tsx';

interface RequeueProps {
  what: Requeue;
  children?: string;
  question?: string;
  class?: string;
}

/** Renders nothing for a user who may not requeue. */
export function RequeueButton({ what, children = 'Requeue', ...rest }: RequeueProps): VNode | null {
  if (!may(useIdentity(), 'requeue', what.tenant)) return null;
  async function run(): Promise<string> {
    const { keys, controllers, paused } = await call<Requeued>('POST', 'requeue', what);
    const many = what.failing
      ? plural(keys, 'object')
      : `every object of ${plural(controllers, 'controller')}`;
    const subject = what.name ? objectName({ ...what, name: what.name }) : many;
    return `Requeued ${subject}.${paused > 0 ? ' Nothing runs in a paused cluster until it is resumed.' : ''}`;
  }
  return (
    <Action run={run} {...rest}>
      {children}
    </Action>
  );
}

const MODES = [
  { mode: 'active', verb: 'resume', command: 'Resume', state: 'Active', tone: 'good' },
  { mode: 'observe', verb: 'observe', command: 'Observe only', state: 'Observe-only', tone: 'calm' },
  { mode: 'paused', verb: 'pause', command: 'Pause', state: 'Paused', tone: 'calm' },
] as const;

/**
 * Renders nothing for a user who may not change the mode. Each mode keeps its button and its place, so that a
 * change moves no other button under the pointer or the focus.
 */
export function ModeButtons({ of: { tenant, name, mode: current } }: { of: Cluster }): VNode | null {
  if (!may(useIdentity(), 'pause', tenant)) return null;
  return (
    <div class="modes" role="group" aria-label="Mode">
      {MODES.map(({ mode, verb, command, state, tone }) => (
        <Action
          key={mode}
          class={tone}
          aria-pressed={mode === current}
          question={
            mode === 'active' && current === 'observe'
              ? `Resume ${name}? The writes that are held back will be sent.`
              : undefined
          }
          run={async () => {
            if (mode === current) return undefined;
            await call('POST', `${clusterPath({ tenant, cluster: name })}/${verb}`);
            return `${name} is ${state.toLowerCase()}.`;
          }}
        >
          {mode === current ? state : command}
        </Action>
      ))}
    </div>
  );
}

const SHOWN_MS = 6000;

const outcome = new Observable<{ text: string; failed: boolean } | undefined>(undefined);
session.subscribe(() => outcome.set(undefined));

interface ActionProps {
  children: ComponentChildren;
  /** Resolves to what to tell the user. */
  run: () => Promise<string | undefined>;
  /** What the user must confirm first. */
  question?: string;
  class?: string;
  'aria-pressed'?: boolean;
}

/** A button that calls the API. It is never `disabled`, which would drop the focus. */
export function Action({ run, question, ...rest }: ActionProps): VNode {
  const [isBusy, setBusy] = useState(false);
  async function act(): Promise<void> {
    if (isBusy || (question && !confirm(question))) return;
    setBusy(true);
    try {
      const text = await run();
      outcome.set(text ? { text, failed: false } : undefined);
    } catch (error) {
      outcome.set({ text: (error as Error).message, failed: true });
    }
    setBusy(false);
    refreshAll();
  }
  return <button type="button" {...rest} aria-disabled={isBusy} onClick={() => void act()} />;
}

/** How the last action went. A failure stays until it is dismissed. */
export function Outcome(): VNode {
  const shown = useValue(outcome);
  const dismiss = (): void => outcome.set(undefined);
  useEffect(() => {
    const timer = shown?.failed === false ? setTimeout(dismiss, SHOWN_MS) : undefined;
    return () => clearTimeout(timer);
  }, [shown]);
  return (
    <div class="toasts" role="status">
      {shown && (
        <Notice tone={shown.failed ? 'bad' : 'good'} title={shown.failed ? 'Failed.' : undefined}>
          <span>{shown.text}</span>
          {shown.failed && <button onClick={dismiss}>Dismiss</button>}
        </Notice>
      )}
    </div>
  );
}
