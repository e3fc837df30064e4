import { streamsOf } from '../model/catalog.ts';
import { type StreamState, streamStates } from './mirror/mirror-reads.ts';
import type { StoredCluster } from './store.ts';
import { countLanes, type LaneCounts } from './workqueue/lanes.ts';

/** How many of a cluster's stuck runs are shown by key. */
export const MOST_STUCK_RUNS = 50;

/** One cluster as Redis shows it. It covers the enabled controllers and their streams. */
export interface Health {
  /** A watcher has begun an epoch. No key can run before that. */
  watched: boolean;
  /** For how much longer its keys are held back, because the workers cannot reach it. */
  heldMs: number;
  /** Keys that need a worker now. A paused cluster has none. */
  due: number;
  /** Every stream is synced or has a problem, and no key is due, running, or about to be marked. */
  settled: boolean;
  streams: ({ id: string; kind: string; namespace: string | undefined } & StreamState)[];
  lanes: ({ controller: string } & LaneCounts)[];
}

/** Takes one round trip. Streams are read before lanes, the way that work flows, so that none slips past. */
export async function readHealth(cluster: StoredCluster): Promise<Health> {
  const { keyspace: shard, mode } = cluster;
  const wanted = streamsOf(cluster.catalog, cluster);
  const names = cluster.controllers.map(({ controller }) => controller.name);
  const [states, counts] = await Promise.all([
    streamStates(
      shard,
      wanted.map(({ id }) => id),
    ),
    countLanes(shard, names),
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
    due: lanes.reduce((sum, { due }) => sum + due, 0),
    settled:
      streams.every(({ synced, problem, busy }) => problem !== '' || (synced && !busy)) &&
      lanes.every(({ due, running, resyncing }) => due === 0 && running === 0 && !resyncing),
    streams,
    lanes,
  };
}
