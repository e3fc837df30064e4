// What observe mode has held back in a cluster, and whether that is all. A key shows its writes only once it has run
// to its end, so an empty list is an all-clear only if nothing keeps a key from that.

import type { Registration } from '../../model/cluster.ts';
import { NO_WATCHER } from '../../model/coverage.ts';
import { isObserverLane } from '../../model/observers.ts';
import type { ClusterHealth } from '../../store/health.ts';
import { type ProcessReports, sum } from './fleet-data.ts';
import type { Cluster } from './schemas/clusters.ts';

/** How a cluster stands. `state` is missing if Redis cannot be read. */
interface Judged extends Pick<Cluster, 'health' | 'problem'> {
  registration: Registration;
  state: ClusterHealth | undefined;
  mismatch: string | undefined;
}

/** Why the list of withheld writes may lack some, or null. */
export function whyIncomplete(
  { registration: { mode }, state, health, problem, mismatch }: Judged,
  processes: ProcessReports | undefined,
): string | null {
  // An active cluster withholds only the writes of candidates.
  const lanes = state?.lanes.filter(({ controller }) => mode !== 'active' || isObserverLane(controller));
  if (mode === 'active' && !lanes?.length) return null;
  if (mode === 'paused') return 'The cluster is paused, so nothing runs';
  if (!state || !lanes || !processes || health === 'unreachable') return problem ?? 'Redis cannot be read';
  if (processes.watchers === 0) return NO_WATCHER;
  const broken = state.streams.find((stream) => stream.problem);
  const obstacle = state.quota.problem ?? mismatch ?? (broken && `${broken.id}: ${broken.problem}`);
  if (obstacle) return obstacle;
  if (state.streams.some(({ synced }) => !synced)) return 'The cluster is still being listed';
  const failing = sum(lanes.map((lane) => lane.failing));
  if (failing > 0) return `${failing} ${failing === 1 ? 'key is' : 'keys are'} failing`;
  const isBusy =
    state.streams.some(({ busy }) => busy) ||
    lanes.some(({ resyncing, due, running }) => resyncing || due + running > 0);
  return isBusy ? 'Some keys have yet to run' : null;
}

/** Null only where going active is known to release nothing: the cluster is active, or was until its pause. */
export function withheldOf(verdict: Judged, processes: ProcessReports | undefined): Cluster['withheld'] {
  const { registration, state } = verdict;
  if (registration.mode === 'active' || (registration.mode === 'paused' && state?.wasActive)) return null;
  const lanes = state?.lanes.filter(({ controller }) => !isObserverLane(controller)) ?? [];
  const keys = sum(lanes.map(({ withheld }) => withheld)) + (state?.withheldRemote ?? 0);
  return { keys, incomplete: whyIncomplete(verdict, processes) };
}
