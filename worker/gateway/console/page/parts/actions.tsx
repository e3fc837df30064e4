// The buttons that requeue and that change a cluster's mode.

import type { VNode } from 'preact';
import type { Requeue } from '../../../api/requests.ts';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { Requeued } from '../../../api/schemas/keys.ts';
import { call, clusterPath } from '../api.ts';
import { objectName, plural } from '../format.ts';
import { may, useIdentity } from '../session.ts';
import { Action } from './action.tsx';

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
    <Action
      doing={`requeue ${what.name ? objectName({ ...what, name: what.name }) : 'the objects'}`}
      run={run}
      {...rest}
    >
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
          doing={`${verb} ${name}`}
          question={
            mode === 'active' && current !== 'active' && `Resume ${name}? Its controllers will write to it.`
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
