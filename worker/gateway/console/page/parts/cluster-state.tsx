// A cluster's health and mode as one state, by which clusters are labelled and filtered.

import type { VNode } from 'preact';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { Counts } from '../../../api/schemas/common.ts';
import type { Summary } from '../../../api/schemas/overview.ts';
import { Badge, type Tone } from './basics.tsx';

export function StateBadges({ of }: { of: Cluster }): VNode {
  return (
    <span class="badges">
      {statesOf(of).map((each) => (
        <Badge key={each} tone={CLUSTER_STATES[each].tone}>
          {CLUSTER_STATES[each].label}
        </Badge>
      ))}
    </span>
  );
}

type ClusterState = Cluster['health'] | Exclude<Cluster['mode'], 'active'>;

/** Worst first. The sign tells them apart without colour. */
export const CLUSTER_STATES: Record<ClusterState, { label: string; tone: Tone; sign: string }> = {
  unreachable: { label: 'Unreachable', tone: 'bad', sign: '×' },
  refused: { label: 'Refused', tone: 'bad', sign: '×' },
  degraded: { label: 'Degraded', tone: 'warn', sign: '!' },
  unknown: { label: 'Unknown', tone: 'off', sign: '?' },
  syncing: { label: 'Syncing', tone: 'busy', sign: '…' },
  paused: { label: 'Paused', tone: 'calm', sign: 'II' },
  observe: { label: 'Observe-only', tone: 'calm', sign: 'o' },
  healthy: { label: 'Healthy', tone: 'good', sign: '' },
};

export const WORST_FIRST = Object.keys(CLUSTER_STATES) as ClusterState[];

/** A cluster's health and mode. Of a healthy one that is held back, only the mode is worth saying. */
export function statesOf({
  health,
  mode,
}: Pick<Cluster, 'health' | 'mode'>): [ClusterState, ...ClusterState[]] {
  if (mode === 'active') return [health];
  return health === 'healthy' ? [mode] : [health, mode];
}

export const isMode = (state: string | undefined): state is 'paused' | 'observe' =>
  state === 'paused' || state === 'observe';

export const clustersIn = ({ health, modes }: Summary, state: ClusterState): number =>
  isMode(state) ? modes[state] : health[state];

export const problemsOf = (counts: Counts | null): number | undefined =>
  counts ? counts.failing + counts.notReady : undefined;

/** Unlike `due`, it counts what a pause or the breaker holds back. */
export const waitingOf = (counts: Counts | null | undefined): number | undefined =>
  counts ? counts.pending + counts.queued : undefined;
