// A cluster's health and mode as one state, by which clusters are labelled, sorted and filtered.

import type { VNode } from 'preact';
import type { Cluster } from '../../../api/schemas/clusters.ts';
import type { Counts } from '../../../api/schemas/common.ts';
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
export function statesOf({ health, mode }: Cluster): [ClusterState, ...ClusterState[]] {
  if (mode === 'active') return [health];
  return health === 'healthy' ? [mode] : [health, mode];
}

export const needsAttention = ({ health }: Cluster): boolean =>
  ['bad', 'warn'].includes(CLUSTER_STATES[health].tone);

/** Unlike `due`, it counts what a pause or the breaker holds back. */
export const waitingOf = (counts: Counts | null | undefined): number | undefined =>
  counts ? counts.pending + counts.queued : undefined;

const NAMES = new Intl.Collator('en', { numeric: true });
const rankOf = (cluster: Cluster): number => WORST_FIRST.indexOf(statesOf(cluster)[0]);

export const byName = (a: Cluster, b: Cluster): number =>
  NAMES.compare(a.tenant, b.tenant) || NAMES.compare(a.name, b.name);

export const worstFirst = (a: Cluster, b: Cluster): number =>
  rankOf(a) - rankOf(b) || (b.counts?.failing ?? 0) - (a.counts?.failing ?? 0) || byName(a, b);

export const labelsOf = ({ labels }: Cluster): string[] =>
  Object.entries(labels).map(([name, value]) => `${name}=${value}`);

/** Whether each word is somewhere in the cluster's name, tenant, labels, state or problem. */
export function matches(cluster: Cluster, words: string): boolean {
  const { tenant, name, problem } = cluster;
  const states = statesOf(cluster).map((each) => CLUSTER_STATES[each].label);
  const text = [`${tenant}/${name}`, ...labelsOf(cluster), ...states, problem].join(' ').toLowerCase();
  return words
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}
