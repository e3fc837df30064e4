// How the store's data is divided in Redis. Each cluster has a keyspace, and two more hold what belongs to no cluster.
// The keys of a keyspace share a hash tag, so one script can change any of them and a failover rolls them back
// together. No script spans two keyspaces, since they may be on different nodes of a Redis Cluster.
import { mastersOf } from '../../infra/redis/check.ts';
import type { RedisClient } from '../../infra/redis/connection.ts';

/** The ids of the two keyspaces that are no cluster's. A member's id always has a dot, so none can be the same. */
export const FLEET_KEYSPACE = 'fleet';
export const WORKERS_KEYSPACE = 'workers';

export interface Keyspace {
  redis: RedisClient;
  /** Starts each of its keys. */
  base: string;
}

export function keyspaceOf(redis: RedisClient, prefix: string, id: string): Keyspace {
  return { redis, base: `${prefix}:{${encodeURIComponent(id)}}:` };
}

/** Makes text match only itself in a pattern of SCAN. */
export function escapePattern(text: string): string {
  return text.replace(/[\\*?[\]]/g, '\\$&');
}

/** The layout versions of all the keyspaces under a prefix. It scans Redis, and is undefined if `signal` aborts first. */
export async function readLayouts(
  redis: RedisClient,
  prefix: string,
  signal: AbortSignal,
): Promise<Set<string> | undefined> {
  const layouts = new Set<string>();
  for (const master of mastersOf(redis)) {
    for await (const keys of master.scanStream({ match: `${escapePattern(prefix)}:{*}:meta`, count: 5000 })) {
      if (signal.aborted) return undefined;
      const found = await Promise.all((keys as string[]).map((key) => redis.hget(key, 'layout')));
      for (const layout of found) if (layout) layouts.add(layout);
    }
  }
  return layouts;
}
