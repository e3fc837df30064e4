import { startWebhooks } from '../../gateway/webhooks/role.ts';
import { superviseProcess } from '../../manager/lifetime.ts';
import { openLog, openRuntime } from '../../manager/open-runtime.ts';
import { startCrdCheck } from '../../manager/outdated-crds.ts';
import { runRoles } from '../../manager/service.ts';
import { refusePoolCredentials } from '../../manager/settings/fleet.ts';
import { readRedisSettings, REDIS } from '../../manager/settings/redis.ts';
import { type Given, nameOf, readSettings } from '../../manager/settings/setting.ts';
import { ADDRESS_SETTINGS, webhookOptionsOf } from '../../manager/settings/webhooks.ts';
import { resourcesOf } from '../../manifests/crds.ts';
import type { Role } from '../../model/runtime.ts';
import { SERVE } from '../command-settings.ts';

/** No API server waits longer for a webhook. */
const LONGEST_REQUEST_MS = 30_000;

/** The gateway: the API and the console if it has a Redis, and the webhooks if they have an address. */
export async function serve(given: Given): Promise<void> {
  const settings = readSettings(SERVE, given, process.env);
  refusePoolCredentials(settings);
  const webhooks = webhookOptionsOf(settings, process.env);
  const redis = readRedisSettings(given, process.env);
  if (!redis && !webhooks) {
    throw new Error(
      `serve needs ${ADDRESS_SETTINGS} for the webhooks, or ${nameOf(REDIS.redis)} for the API`,
    );
  }
  const log = await openLog(settings);
  if (!redis)
    log[settings.apiToken ? 'warn' : 'info'](`This process serves no API: it has no ${nameOf(REDIS.redis)}`);
  const stop = superviseProcess(log, (webhooks?.shutdownDelay ?? 0) + LONGEST_REQUEST_MS);
  const runtime = { ...(await openRuntime(settings, log, { redis })), redis };
  const resources = resourcesOf(runtime.definitions);
  // Redis has no say in readiness: the webhooks need none, nor do the cluster list and pausing.
  const registrations: Role = {
    unready: () => (webhooks ? undefined : runtime.fleet.unready()),
    stop: async () => {},
  };
  await runRoles(
    runtime,
    settings.listen,
    stop.signal,
    () => [registrations, startCrdCheck(runtime, resources)],
    webhooks && (() => startWebhooks(runtime, webhooks)),
    settings,
  );
}
