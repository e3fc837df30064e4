// `longshore/serverless`: a worker for function platforms, which drains the due keys once for each call.
import { checkRedis } from '../../infra/redis/check.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { startTracing } from '../../infra/telemetry/tracing.ts';
import type { Deployments } from '../model/functions.ts';
import { Metrics } from '../model/metrics.ts';
import { VERSION } from '../model/release.ts';
import type { LoadedController } from '../model/runtime.ts';
import { drain } from '../pool/drain.ts';
import type { Controller } from '../sdk/controller.ts';
import { deploymentsOpener } from './deployed/open.ts';
import { logUnhandledRejections } from './lifetime.ts';
import { checkDistinct, controllersOf, functionSources, loadFunctions, versionOf } from './loader.ts';
import type { FleetDeps } from './multi-cluster.ts';
import { openLog } from './log.ts';
import { awaitFleet, checkSetup, openFleet } from './runtime.ts';
import { checkFleetSettings, FLEET } from './settings/fleet.ts';
import { REDIS, requireRedisSettings } from './settings/redis.ts';
import { CLUSTER, DEPLOYED, FUNCTIONS, LOG, POOL, readSettings } from './settings/settings.ts';

const { concurrency, clusterShare } = POOL;
const SETTINGS = { ...FUNCTIONS, ...DEPLOYED, ...CLUSTER, ...FLEET, concurrency, clusterShare, ...LOG };

type SettingName = keyof typeof SETTINGS | keyof typeof REDIS;

/** The settings of `longshore work`, each named like its flag in camel case. One left out is read from its variable. */
export interface HandlerOptions extends Partial<Record<SettingName, string | number | boolean | string[]>> {
  /** The controllers to run, in place of `functions`. Deployed functions run beside them, unless that is set to `off`. */
  controllers?: Controller | Controller[];
  /**
   * With `controllers`: names the release of the code, so that a new one runs every key again. Default: a digest of
   * the functions in the definitions, which misses a change to a helper that they call.
   */
  version?: string;
}

/** The limits of one call of a handler. */
export interface Invocation {
  /** Milliseconds from now after which unfinished keys are handed back. Default: none. */
  deadline?: number;
}

/** What one call of a handler did. */
export interface HandlerResult {
  runs: number;
  failed: number;
  /** Keys that were still due when the call ended, and one for each resync that is still owed. */
  remaining: number;
}

/**
 * Returns a function that runs what is due and resolves. Between calls it holds no connection, timer or lock, so a
 * platform may freeze the process. Wrong settings are thrown here, and a wrong kubeconfig or module by a call.
 */
export function createHandler(
  options: HandlerOptions = {},
): (invocation?: Invocation) => Promise<HandlerResult> {
  const { controllers, version, ...given } = options;
  const unknown = Object.keys(given).find((name) => !Object.hasOwn({ ...SETTINGS, ...REDIS }, name));
  if (unknown) throw new TypeError(`createHandler has no option "${unknown}"`);
  if (controllers && given.functions)
    throw new TypeError('createHandler takes controllers or functions, not both');
  const settings = readSettings(SETTINGS, given, process.env);
  checkFleetSettings(settings);
  const redis = requireRedisSettings(given, process.env, 'a worker takes its jobs from one');
  let loaded: Pick<FleetDeps, 'controllers' | 'origins'> | undefined = controllers && {
    controllers: withVersions(controllers, version),
  };
  let log: Logger | undefined;
  let openDeployments: ReturnType<typeof deploymentsOpener> | undefined;
  let isRedisChecked = false;

  return async (invocation) => {
    const calledAt = performance.now();
    const deadline = invocation?.deadline;
    if (deadline !== undefined && !(typeof deadline === 'number' && deadline >= 0 && deadline < 2 ** 31)) {
      throw new TypeError('deadline must be a number of milliseconds from now, not a point in time');
    }
    log ??= await openLog(settings);
    loaded ??= await loadFunctions(settings);
    await checkSetup(loaded.controllers, settings, 'worker');
    const tracing = await startTracing(log, VERSION);
    const fleet = await openFleet(settings, { ...loaded, log, redis, isBrief: true });
    const stopLoggingRejections = logUnhandledRejections(log);
    const check = isRedisChecked ? undefined : checkRedis(redis, log);
    isRedisChecked = true;
    openDeployments ??= deploymentsOpener(settings, 'worker', log);
    let deployed: Deployments | undefined;
    try {
      deployed = await openDeployments({ definitions: [], ...loaded, fleet });
      const left = deadline === undefined ? undefined : deadline - (performance.now() - calledAt);
      return await drain(
        { controllers: loaded.controllers, deployed, fleet, redis, log, metrics: new Metrics() },
        { ...settings, deadline: await awaitFleet(fleet, left) },
      );
    } finally {
      deployed?.close();
      check?.cancel();
      stopLoggingRejections();
      await Promise.all([fleet.close(), tracing.flush()]);
    }
  };
}

function withVersions(given: Controller | Controller[], version: string | undefined): LoadedController[] {
  const controllers = controllersOf(given, 'controllers');
  checkDistinct(controllers);
  return controllers.map((controller) => ({
    controller,
    version: versionOf(controller, version ? [version] : functionSources(controller)),
  }));
}
