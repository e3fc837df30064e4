// Computes a FleetRBACDefinition's status from the state of each cluster.
import type { Result } from 'longshore';
import { clip } from '../problems.ts';
import { type ClusterStatus, type FleetRBACDefinition, type State, STATES } from './resource.ts';
import { clusterSelection } from './spec.ts';

const MAX_MESSAGES = 50;
const MAX_REMOVED = 20;
const REMOVED_FOR_MS = 7 * 24 * 3_600_000;
const MIN_DELAY = 100;
/** A withdrawal that takes longer leaves access in place that should be gone, which is more than a delay. */
const WITHDRAWAL_MS = 60_000;

/**
 * States that need no requeue: the periodic sync notices a change in the first two, and a change of the fleet ends the
 * others.
 */
const AT_REST: State[] = ['Applied', 'NotReady', 'Confined', 'Unusable', 'Removed'];

/** States in which nothing has gone wrong. */
const SOUND: State[] = ['Paused', 'Observed', 'Pending', 'Applied', 'Removed'];

const worstFirst = (one: ClusterStatus, other: ClusterStatus): number =>
  STATES.indexOf(one.state) - STATES.indexOf(other.state) || byName(one, other);
const byName = (one: ClusterStatus, other: ClusterStatus): number => (one.name < other.name ? -1 : 1);
const statesOf = (clusters: ClusterStatus[]): string =>
  clusters.map(({ name, state }) => `${name}=${state}`).join();

/**
 * Limits the status's size by dropping messages and old removals. A registered cluster's entry always stays, since it
 * records what to withdraw.
 */
function bounded(found: ClusterStatus[], now: number): ClusterStatus[] {
  const removed = found
    .filter(({ state, removedAt }) => state === 'Removed' && now - Date.parse(removedAt!) < REMOVED_FOR_MS)
    .sort((one, other) => other.removedAt!.localeCompare(one.removedAt!) || byName(one, other));
  return [...found.filter(({ state }) => state !== 'Removed'), ...removed.slice(0, MAX_REMOVED)]
    .sort(worstFirst)
    .map(({ message, ...rest }, rank) =>
      message && rank < MAX_MESSAGES ? { ...rest, message: clip(message) } : rest,
    );
}

function readiness(
  definition: FleetRBACDefinition,
  clusters: ClusterStatus[],
): { reason: string; message: string } {
  const invalid = clusterSelection(definition).problem;
  if (invalid) return { reason: 'Invalid', message: `spec.clusterSelector: ${invalid}` };
  const [worst, ...others] = clusters.filter(({ state }) => state !== 'Applied' && state !== 'Removed');
  if (worst) {
    const more = others.length > 0 ? ` (and ${others.length} more in status.clusters)` : '';
    return { reason: worst.state, message: `${worst.name}: ${worst.message}${more}` };
  }
  const applied = clusters.filter(({ state }) => state === 'Applied').length;
  const caveat = applied < clusters.length ? '; a removed cluster may still hold a copy' : '';
  return applied > 0
    ? { reason: 'Granted', message: `Every binding is in place in every selected cluster${caveat}` }
    : { reason: 'NoClusters', message: `No cluster is selected${caveat}` };
}

/** While any cluster is unsettled, the key is requeued: soon after the last progress, and at least every `interval`. */
export function statusFor(
  definition: FleetRBACDefinition,
  found: ClusterStatus[],
  now: number,
  interval: number,
): Result<FleetRBACDefinition> {
  const { metadata, status: before = {} } = definition;
  const ranked = bounded(found, now);
  const clusters = ranked.toSorted(byName);
  const unchanged =
    before.observedGeneration === metadata.generation &&
    statesOf(before.clusters ?? []) === statesOf(clusters);
  const changedAt = (unchanged && before.changedAt) || new Date(now).toISOString();
  const selected = clusters.filter(({ state }) => state !== 'Withdrawing' && state !== 'Removed');
  const summary = `${selected.filter(({ state }) => state === 'Applied').length}/${selected.length}`;
  const ready = readiness(definition, ranked);
  const busy = clusters.some(({ state }) => !AT_REST.includes(state));
  const age = now - Date.parse(changedAt);
  const delay = Math.min(interval, Math.max(MIN_DELAY, age / 2));
  const isSound = clusters.every(
    ({ state }) => SOUND.includes(state) || (state === 'Withdrawing' && age < WITHDRAWAL_MS),
  );
  const isInProgress = busy && isSound && ready.reason !== 'Invalid';
  return {
    status: { clusters, summary, changedAt },
    conditions: [
      { type: 'Ready', status: ['Granted', 'NoClusters'].includes(ready.reason), ...ready },
      ...(isInProgress ? [{ type: 'Reconciling', status: true, ...ready }] : []),
    ],
    ...(busy && { requeueAfter: Math.round(delay) }),
  };
}
