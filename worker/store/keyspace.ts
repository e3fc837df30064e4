import type { RedisClient } from '../../infra/redis/connection.ts';

/** One cluster's data. It shares a hash tag, so one script can change any of it and a failover rolls it back whole. */
export interface Keyspace {
  redis: RedisClient;
  /** Starts each of its keys. */
  base: string;
}

export function keyspaceOf(redis: RedisClient, prefix: string, clusterId: string): Keyspace {
  return { redis, base: `${prefix}:{${encodeURIComponent(clusterId)}}:` };
}
