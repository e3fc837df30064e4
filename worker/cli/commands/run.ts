import type { RedisSettings } from '../../../infra/redis/connection.ts';
import { startPool } from '../../pool/pool.ts';
import type { Role } from '../../runtime/runtime.ts';
import { startWatcher } from '../../watcher/watcher.ts';
import { superviseProcess, throwIfFailed } from '../lifetime.ts';
import { checkSchemas, openLog, openRuntime } from '../open-runtime.ts';
import { startPrivateRedis } from '../private-redis.ts';
import { readRedisSettings, requireRedisSettings } from '../redis-settings.ts';
import { runRoles } from '../service.ts';
import { type Given, readSettings } from '../setting.ts';
import { CLUSTER, FUNCTIONS, LISTENER, LOG, POOL, WATCHER } from '../settings.ts';

export async function run(given: Given): Promise<void> {
  const table = { ...FUNCTIONS, ...CLUSTER, ...WATCHER, ...POOL, ...LISTENER, ...LOG };
  const settings = readSettings(table, given, process.env);
  const sharedRedis = process.env.KUBERNETES_SERVICE_HOST
    ? requireRedisSettings(given, process.env, 'in a pod a private one would let replicas share no locks')
    : readRedisSettings(given, process.env);
  const log = await openLog(settings);
  const stop = superviseProcess(log, settings.shutdownGrace);
  const opened = await openRuntime(settings, log);
  await checkSchemas(opened.controllers);

  function runEveryRole(redis: RedisSettings): Promise<void> {
    const runtime = { ...opened, redis };
    const startRoles = (): Role[] => [startWatcher(runtime, settings), startPool(runtime, settings)];
    return runRoles(runtime, settings.listen, stop.signal, startRoles);
  }
  if (sharedRedis) return runEveryRole(sharedRedis);

  log.info('No Redis is given, so this process has a private one. Run no second process for this cluster');
  const redis = await startPrivateRedis({
    signal: stop.signal,
    onProgress: (line) => log.info(line),
    onCrash(error) {
      log.error({ error: error.message }, 'The private Redis has ended; starting an empty one');
      redis?.server.restart().catch((failure: unknown) => stop.abort(failure));
    },
  }).catch((error: unknown) => {
    if (!stop.signal.aborted) throw error;
  });
  if (!redis) return;
  try {
    await runEveryRole(redis.settings);
  } finally {
    await redis.server.stop();
  }
  throwIfFailed(stop.signal);
}
