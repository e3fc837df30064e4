import { streamsOf } from '../../model/catalog.ts';
import type { StoredCluster } from '../store.ts';
import { countFindings, type Counts, type Gap } from './findings-reads.ts';

const GAPS: Record<Exclude<Gap, 'broken'>, string> = {
  unwatched: 'No watcher has begun to follow the cluster',
  unlisted: 'The cluster is being listed',
  unrun: 'Not every object has been looked at yet',
  failing: 'Some objects are failing',
};

/** How the findings of one controller stand in one cluster. */
export interface Standing {
  controller: string;
  counts: Counts;
  /** Why findings may be missing or old. */
  gap: string | undefined;
}

/** Takes one round trip, and none if no controller that is enabled in the cluster publishes findings. */
export async function readStandings(cluster: StoredCluster, namespace?: string): Promise<Standing[]> {
  const publishers = cluster.controllers.filter(({ controller }) => controller.findings);
  if (publishers.length === 0) return [];
  const streams = streamsOf(cluster.catalog, cluster);
  const lanes = publishers.map((loaded) => ({
    controller: loaded.controller.name,
    streams: streams.filter(({ controllers }) => controllers.includes(loaded)).map(({ id }) => id),
  }));
  return (await countFindings(cluster.keyspace, lanes, namespace)).map(({ counts, gap, problem }, i) => ({
    controller: lanes[i]!.controller,
    counts,
    gap: cluster.mode === 'paused' ? 'The cluster is paused' : gap === 'broken' ? problem : gap && GAPS[gap],
  }));
}
