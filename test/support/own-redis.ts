// The Redis of a file that tests scripts, and a connection to it. `openRedis` fills them.
import { Redis } from 'ioredis';
import { type RedisOptions, type RedisServer, startRedis } from '../../infra/sandbox/redis.ts';
import { type Keyspace, keyspaceOf } from '../../worker/store/keyspace.ts';

export let redis: Redis;
let server: RedisServer;
let shards = 0;

export async function openRedis(options?: RedisOptions) {
  server = await startRedis(options);
  redis = new Redis(server.url);
}

export async function closeRedis() {
  redis.disconnect();
  await server.stop();
}

/** The keys of a cluster that no other test uses. Its name is `stem` and a number. */
export function newShard(stem: string): Keyspace {
  return keyspaceOf(redis, 'test', `${stem}${++shards}`);
}
