import type { RedisSettings } from '../../infra/redis/connection.ts';
import { redisSettings } from '../../infra/redis/settings.ts';
import type { StartOptions } from '../../infra/sandbox/process.ts';
import { type RedisServer, startRedis } from '../../infra/sandbox/redis.ts';

/** A Redis for this process alone, on a socket that only its user can open. */
export async function startPrivateRedis(
  options: StartOptions,
): Promise<{ server: RedisServer; settings: RedisSettings }> {
  const server = await startRedis(options);
  const path = server.url.slice('unix://'.length);
  return { server, settings: redisSettings({ server: { path } }, { prefix: 'longshore' }) };
}
