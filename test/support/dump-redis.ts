import { Redis } from 'ioredis';

/** Every key and value of an installation, as text. */
export async function dumpRedis(url: string, prefix: string): Promise<string> {
  const redis = new Redis(url);
  const readers = { hash: ['HGETALL'], zset: ['ZRANGE', 0, -1], list: ['LRANGE', 0, -1], set: ['SMEMBERS'] };
  const parts: unknown[] = [];
  for (const key of await redis.keys(`${prefix}:*`)) {
    const [command, ...args] = readers[await redis.type(key)] ?? ['DUMP'];
    parts.push(key, await redis.call(command, key, ...args));
  }
  redis.disconnect();
  return JSON.stringify(parts);
}
