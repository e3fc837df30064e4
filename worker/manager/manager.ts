// Runs a set of roles in one process, as controller-runtime's manager runs its runnables. `run`, `watch`, `work`,
// `serve` and `dev` differ only in the roles that they name.
//
// A process imports its roles, takes charge of signals, loads the functions, opens the fleet, and then starts the
// roles behind a listener. service.ts has the order in which they start and stop.
import type { RedisSettings } from '../../infra/redis/settings.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import type { AgentOptions } from '../gateway/agents/role.ts';
import type { WebhookOptions } from '../gateway/webhooks/role.ts';
import { admissionsOf, resourcesOf } from '../manifests/crds.ts';
import { converts, hasWebhooks } from '../manifests/webhooks.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import type { ListenAddress } from '../sdk/parsers.ts';
import type { WatcherOptions } from '../watcher/watcher.ts';
import { superviseProcess, throwIfFailed, whenAborted } from './lifetime.ts';
import { openLog } from './log.ts';
import { awaitFleet, type OpenedRuntime, openRuntime, startPrivateRedis } from './runtime.ts';
import type { CrdOptions } from './crd-check.ts';
import { type DeployedSettings, deploymentsOpener } from './deployed/open.ts';
import { type ApiSettings, type RunningService, startService } from './service.ts';
import { REDIS } from './settings/redis.ts';
import {
  type DRAIN,
  type FUNCTIONS,
  type LISTENER,
  type LOG,
  nameOf,
  type POOL,
  type SettingValues,
} from './settings/settings.ts';
import { ADDRESS_SETTINGS } from './settings/webhooks.ts';

/** No API server waits longer for a webhook. */
const LONGEST_REQUEST_MS = 30_000;

/** The roles of a process, each with its settings. A role that is left out is neither imported nor started. */
export interface Roles {
  watcher?: WatcherOptions;
  pool?: SettingValues<typeof POOL>;
  webhooks?: WebhookOptions | undefined;
  agents?: AgentOptions | undefined;
  crdCheck?: CrdOptions;
}

interface ManagerOptions extends Roles {
  /** Without one, a watcher and a pool share a private Redis, and the API is not served. */
  redis: RedisSettings | undefined;
  /** Has the listener serve the API and the console, and another serve the triggers. */
  api?: ApiSettings;
}

type ProcessSettings = SettingValues<typeof FUNCTIONS & typeof LISTENER & typeof LOG> & DeployedSettings;

export type StartRoles = (
  runtime: OpenedRuntime & { redis: RedisSettings | undefined },
  listen: ListenAddress | undefined,
  api?: ApiSettings,
) => Promise<RunningService>;

/**
 * Imports the roles, and returns the function that starts them. Call it before the functions are loaded, because the
 * module hooks for users' code slow every later import.
 */
export async function loadRoles({ watcher, pool, webhooks, agents, crdCheck }: Roles): Promise<StartRoles> {
  const [watcherModule, poolModule, webhooksModule, agentsModule, crdModule] = await Promise.all([
    watcher && import('../watcher/watcher.ts'),
    pool && import('../pool/pool.ts'),
    webhooks && import('../gateway/webhooks/role.ts'),
    agents && import('../gateway/agents/role.ts'),
    crdCheck && import('./crd-check.ts'),
  ]);
  return (runtime, listen, api) => {
    const resources = crdCheck ? resourcesOf(runtime.definitions) : [];
    function startRoles(): Role[] {
      const roles: Role[] = [];
      // A process with a watcher or a pool always has a Redis.
      if (watcher) roles.push(watcherModule!.startWatcher(runtime as Runtime, watcher));
      if (pool) roles.push(poolModule!.startPool(runtime as Runtime, pool));
      // The API alone is ready once the fleet is known, since listing and pausing clusters need no Redis.
      if (!watcher && !pool && !webhooks)
        roles.push({ unready: () => runtime.fleet.unready(), stop: async () => {} });
      if (crdCheck) roles.push(crdModule!.startCrdCheck(runtime, resources, crdCheck));
      return roles;
    }
    const startWebhooks =
      webhooks &&
      (() => webhooksModule!.startWebhooks(runtime, { ...webhooks, takesAgents: agents !== undefined }));
    const startAgents = agents && agentsModule!.startAgents.bind(undefined, runtime, agents);
    return startService(runtime, listen, startRoles, startWebhooks, api, startAgents);
  };
}

/** Runs the roles until SIGTERM or SIGINT. */
export async function runManager(settings: ProcessSettings, options: ManagerOptions): Promise<void> {
  const { watcher, pool, webhooks, agents, api, redis } = options;
  const role = pool ? 'worker' : watcher && 'watcher';
  const startRoles = await loadRoles(options);
  const log = await openLog(settings);
  if (api && !redis && !role) {
    log[api.apiToken ? 'warn' : 'info'](`This process serves no API: it has no ${nameOf(REDIS.redis)}`);
  }
  // Stopping waits for the pool's runs, or in a gateway for the webhooks' requests.
  const grace = pool?.shutdownGrace ?? (api ? LONGEST_REQUEST_MS : 0);
  const stop = superviseProcess(
    log,
    grace + Math.max(webhooks?.shutdownDelay ?? 0, agents?.shutdownDelay ?? 0),
  );
  const runtime = await openRuntime(settings, log, { role, redis });
  if (api && role && !webhooks) logUnservedWebhooks(runtime);

  async function runWith(its: RedisSettings | undefined): Promise<void> {
    if (stop.signal.aborted) return;
    const deployed = await deploymentsOpener(settings, role, log)(runtime);
    const service = await startRoles({ ...runtime, deployed, redis: its }, settings.listen, api);
    await whenAborted(stop.signal);
    await service.stop();
  }
  await (redis || !role ? runWith(redis) : withPrivateRedis(log, stop, runWith));
}

/** Runs the keys that are due, and hands `report` the counts before it shuts down. */
export async function drainOnce(
  settings: ProcessSettings & SettingValues<typeof POOL & typeof DRAIN>,
  redis: RedisSettings,
  report: (counts: object) => Promise<void>,
): Promise<void> {
  const { drain } = await import('../pool/drain.ts');
  const log = await openLog(settings);
  const { signal } = superviseProcess(log, settings.shutdownGrace);
  const opened = await openRuntime(settings, log, { role: 'worker', isBrief: true, redis });
  const runtime = { ...opened, redis, deployed: await deploymentsOpener(settings, 'worker', log)(opened) };
  const service = await startService(runtime, settings.listen, () => []);
  try {
    const deadline = await awaitFleet(runtime.fleet, settings.deadline, signal);
    await report(await drain(runtime, { ...settings, deadline, signal }));
  } finally {
    await service.stop();
  }
}

/** Keeps a private Redis running during `use`. If it dies and cannot be started again, the process is stopped. */
async function withPrivateRedis(
  log: Logger,
  stop: AbortController,
  use: (redis: RedisSettings) => Promise<void>,
): Promise<void> {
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
    await use(redis.settings);
  } finally {
    await redis.server.stop();
  }
  throwIfFailed(stop.signal);
}

/** A resource's own hooks only add to its schema. Without the others, fields are lost or a policy is not enforced. */
function logUnservedWebhooks({ definitions, log }: OpenedRuntime): void {
  const resources = resourcesOf(definitions).filter((resource) => hasWebhooks([resource]));
  const guarded = admissionsOf(definitions).map((admission) => admission.for);
  const kinds = [...new Set([...resources, ...guarded].map(({ kind }) => kind))];
  if (kinds.length === 0) return;
  const level = guarded.length > 0 || resources.some(converts) ? 'warn' : 'info';
  log[level]({ kinds }, `This process serves and registers no webhooks: it has no ${ADDRESS_SETTINGS}`);
}
