// How one cluster stands, summed up from its mirror, its workqueue and its findings. The API, the metrics, a drain and
// the test sandbox all go by these reads.
import { scopesOf, statusKindOf, streamId, streamsOf } from '../model/catalog.ts';
import type { Cluster } from '../model/cluster.ts';
import { answersForState } from '../model/object-state.ts';
import type { Controller } from '../sdk/controller.ts';
import type { FindingsCounts, FindingsGap } from './findings/findings.ts';
import type { StreamState } from './mirror/mirror.ts';
import type { QuotaReport } from './quota/quota.ts';
import type { StoredCluster } from './store.ts';
import type { ClusterCounts, LaneCounts } from './workqueue/lanes.ts';

/** How many of a cluster's stuck runs are shown by key. */
export const MOST_STUCK_RUNS = 50;

/** One cluster as Redis shows it. It covers the enabled controllers and their streams. */
export interface ClusterHealth extends Pick<ClusterCounts, 'wasActive' | 'withheldRemote'> {
  /** A watcher has begun an epoch. No key can run before that. */
  watched: boolean;
  /** For how much longer its keys are held back, because the workers cannot reach it. */
  heldMs: number;
  /** Keys that need a worker now. A paused cluster has none. */
  due: number;
  /** Every stream is synced or has a problem, and no key is due, running, or about to be enqueued. */
  settled: boolean;
  streams: ({ id: string; kind: string; namespace: string | undefined } & StreamState)[];
  lanes: ({ controller: string } & LaneCounts)[];
  quota: QuotaReport;
}

/** The streams of the objects whose state a controller answers for. */
export function stateStreamsOf(cluster: Cluster, controller: Controller): string[] {
  const kind = answersForState(controller) && statusKindOf(controller);
  return kind ? scopesOf(cluster, kind).map((namespace) => streamId(cluster, kind, namespace)) : [];
}

/** Takes one round trip. Streams are read before lanes, the way that work flows, so that none slips past. */
export async function readHealth(cluster: StoredCluster): Promise<ClusterHealth> {
  const { mode } = cluster;
  const wanted = streamsOf(cluster.catalog, cluster);
  const names = cluster.controllers.map(({ controller }) => controller.name);
  const [states, counts, quota] = await Promise.all([
    cluster.mirror.states(wanted.map(({ id }) => id)),
    cluster.lanes.count(
      names,
      cluster.controllers.map(({ controller }) => stateStreamsOf(cluster, controller)),
    ),
    cluster.quota.read(),
  ]);
  const streams = wanted.map(({ id, kind, namespace }, i) => ({
    id,
    kind: kind.kind,
    namespace,
    ...states[i]!,
  }));
  const lanes = counts.lanes.map((lane, i) => ({
    ...lane,
    controller: names[i]!,
    due: mode === 'paused' ? 0 : lane.due,
    resyncing: lane.resyncing || (lane.observed && mode === 'active'),
  }));
  return {
    watched: counts.watched,
    heldMs: counts.heldMs,
    wasActive: counts.wasActive,
    withheldRemote: counts.withheldRemote,
    due: lanes.reduce((sum, { due }) => sum + due, 0),
    settled:
      streams.every(({ synced, problem, busy }) => problem !== '' || (synced && !busy)) &&
      lanes.every(({ due, running, resyncing }) => due === 0 && running === 0 && !resyncing),
    streams,
    lanes,
    quota,
  };
}

const GAPS: Record<Exclude<FindingsGap, 'broken'>, string> = {
  unwatched: 'No watcher has begun to follow the cluster',
  unlisted: 'The cluster is being listed',
  unrun: 'Not every object has been looked at yet',
  failing: 'Some objects are failing',
};

/** The totals of one controller's findings in one cluster. */
export interface FindingsStatus {
  controller: string;
  counts: FindingsCounts;
  /** Why findings may be missing or old. */
  gap: string | undefined;
}

/** Takes one round trip, and none if no controller that is enabled in the cluster publishes findings. */
export async function readFindingsStatus(
  cluster: StoredCluster,
  namespace?: string,
): Promise<FindingsStatus[]> {
  const publishers = cluster.controllers.filter(({ controller }) => controller.findings);
  if (publishers.length === 0) return [];
  const streams = streamsOf(cluster.catalog, cluster);
  const lanes = publishers.map((loaded) => ({
    controller: loaded.controller.name,
    streams: streams.filter(({ controllers }) => controllers.includes(loaded)).map(({ id }) => id),
  }));
  return (await cluster.findings.count(lanes, namespace)).map(({ counts, gap, problem }, i) => ({
    controller: lanes[i]!.controller,
    counts,
    gap: cluster.mode === 'paused' ? 'The cluster is paused' : gap === 'broken' ? problem : gap && GAPS[gap],
  }));
}
