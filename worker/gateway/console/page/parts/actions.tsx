// The buttons that requeue, remove a cluster and change its mode.

import type { VNode } from 'preact';
import type { Requeue } from '../../../api/requests.ts';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { Requeued } from '../../../api/schemas/keys.ts';
import { call, clusterPath, type InCluster, usePoll } from '../api.ts';
import { objectName, plural } from '../format.ts';
import { go } from '../route.ts';
import { may, useIdentity } from '../session.ts';
import { Action } from './action.tsx';
import { Notice } from './basics.tsx';
import { waitingOf } from './cluster-state.tsx';

interface RequeueProps {
  what: Requeue;
  children?: string;
  question?: string;
  class?: string;
}

/** Renders nothing for a user who may not requeue. */
export function RequeueButton({ what, children = 'Requeue', ...rest }: RequeueProps): VNode | null {
  if (!may(useIdentity(), 'requeue', what.tenant)) return null;
  const named = what.name && objectName({ ...what, name: what.name });
  const subject = named ?? (what.failing ? 'the failing objects' : `every object of ${what.controller}`);
  async function run(): Promise<string> {
    const { paused } = await call<Requeued>('POST', 'requeue', what);
    return `Requeued ${subject}.${paused > 0 ? ' Nothing runs in a paused cluster until it is resumed.' : ''}`;
  }
  return (
    <Action doing={`requeue ${subject}`} run={run} {...rest}>
      {children}
    </Action>
  );
}

/** What every way to active asks. It follows the cluster while it is open, so that it tells what would be sent now. */
function Resuming({ of }: { of: InCluster }): VNode {
  const cluster = usePoll<Cluster>(clusterPath(of)).data;
  const withheld = cluster?.withheld;
  return (
    <>
      <h2>Resume {of.cluster}?</h2>
      <p>
        Its controllers will write to it.
        {withheld?.keys
          ? ` What observe-only has held back, from ${plural(withheld.keys, 'run')}, will be sent.`
          : ''}
        {waitingOf(cluster?.counts) ? ' The work that is waiting will run.' : ''}
      </p>
      {withheld?.incomplete && (
        <Notice tone="warn" title="More may be written than is listed.">
          {withheld.incomplete}
        </Notice>
      )}
    </>
  );
}

/** Renders nothing for a user who may not remove it, or for a cluster that another system has registered. */
export function RemoveButton({ of: { tenant, name, source } }: { of: Cluster }): VNode | null {
  if (!may(useIdentity(), 'delete', tenant) || source !== 'longshore') return null;
  async function run(): Promise<string> {
    await call('DELETE', clusterPath({ tenant, cluster: name }));
    go('');
    return `Removed ${name}.`;
  }
  const question = (
    <>
      <h2>Remove {name}?</h2>
      <p>
        Longshore forgets its credentials, stops working on it and takes its own webhooks out of it. What the
        functions made there stays, and the credentials are not revoked.
      </p>
    </>
  );
  return (
    <Action class="toned bad" doing={`remove ${name}`} question={question} run={run}>
      Remove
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
          question={mode === 'active' && current !== 'active' && <Resuming of={{ tenant, cluster: name }} />}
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
