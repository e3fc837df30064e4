import type { RedisSettings } from '../../../infra/redis/connection.ts';
import type { WebhookRole } from '../../gateway/webhooks/role.ts';
import { superviseProcess, throwIfFailed } from '../../manager/lifetime.ts';
import { openLog, openRuntime } from '../../manager/open-runtime.ts';
import { startCrdCheck } from '../../manager/outdated-crds.ts';
import { startPrivateRedis } from '../../manager/private-redis.ts';
import { runRoles } from '../../manager/service.ts';
import { refusePoolCredentials } from '../../manager/settings/fleet.ts';
import { readRedisSettings, requireRedisSettings } from '../../manager/settings/redis.ts';
import { type Given, readSettings } from '../../manager/settings/setting.ts';
import { ADDRESS_SETTINGS, webhookOptionsOf } from '../../manager/settings/webhooks.ts';
import { resourcesOf } from '../../manifests/crds.ts';
import { converts, hasWebhooks } from '../../manifests/webhooks.ts';
import type { Role } from '../../model/runtime.ts';
import { startPool } from '../../pool/pool.ts';
import { startWatcher } from '../../watcher/watcher.ts';
import { RUN } from '../command-settings.ts';

export async function run(given: Given): Promise<void> {
  const settings = readSettings(RUN, given, process.env);
  refusePoolCredentials(settings);
  const webhooks = webhookOptionsOf(settings, process.env);
  const sharedRedis = process.env.KUBERNETES_SERVICE_HOST
    ? requireRedisSettings(given, process.env, 'in a pod a private one would let replicas share no locks')
    : readRedisSettings(given, process.env);
  const log = await openLog(settings);
  const stop = superviseProcess(log, settings.shutdownGrace + (webhooks?.shutdownDelay ?? 0));
  const opened = await openRuntime(settings, log, { role: 'worker', redis: sharedRedis });
  const resources = resourcesOf(opened.definitions);

  async function startWebhooks(): Promise<WebhookRole | undefined> {
    if (webhooks) {
      const role = await import('../../gateway/webhooks/role.ts');
      return role.startWebhooks(opened, { ...webhooks, optional: true });
    }
    const kinds = resources.filter(hasWebhooks).map(({ kind }) => kind);
    if (kinds.length === 0) return undefined;
    const level = resources.some(converts) ? 'warn' : 'info';
    log[level]({ kinds }, `This process serves and registers no webhooks: it has no ${ADDRESS_SETTINGS}`);
    return undefined;
  }

  function runEveryRole(redis: RedisSettings): Promise<void> {
    const runtime = { ...opened, redis };
    const startRoles = (): Role[] => [
      startWatcher(runtime, settings),
      startPool(runtime, settings),
      startCrdCheck(runtime, resources, { ...settings, inMembers: true }),
    ];
    return runRoles(runtime, settings.listen, stop.signal, startRoles, startWebhooks, settings);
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
