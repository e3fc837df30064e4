import { Cluster, Redis, type RedisOptions } from 'ioredis';
import type { Logger } from '../telemetry/log.ts';

export type RedisClient = Redis | Cluster;

export interface RedisSettings {
  /** Starts every key, so that installations can share a Redis. */
  prefix: string;
  /** Address, credentials, TLS and Sentinels. */
  options: RedisOptions;
  /** Seed nodes, for Redis Cluster. */
  clusterNodes?: { host: string; port: number }[];
}

/**
 * A `store` connection fails a command at once while it is down, gives up on one after two seconds, and never sends
 * one twice. A `queue` connection is for a BullMQ worker, and waits. Both reconnect for ever and soon, follow a
 * failover, and log an outage once.
 */
export function connectRedis(settings: RedisSettings, purpose: 'store' | 'queue', log: Logger): RedisClient {
  const store = purpose === 'store';
  const options: RedisOptions = {
    ...settings.options,
    retryStrategy: (attempt) => Math.min(attempt * 50, 500),
    maxRetriesPerRequest: store ? 0 : null,
    ...(store && { enableOfflineQueue: false, autoResendUnfulfilledCommands: false, commandTimeout: 2000 }),
  };
  const client = settings.clusterNodes
    ? new Cluster(settings.clusterNodes, { redisOptions: options })
    : new Redis(options);
  client.on('error', (error: Error) => log.debug(error.message));
  return client;
}
