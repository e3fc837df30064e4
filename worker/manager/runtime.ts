// Turns settings into what the roles run on: the loaded functions, the fleet with its clients, and if need
// be a private Redis. What only a fleet or a private Redis needs is imported on first use.
import { connectCluster } from '../../infra/kube/connect.ts';
import type { ClientOptions } from '../../infra/kube/rest-client.ts';
import { DEFAULT_LIMITS, FLEET_LIMITS, type Limits } from '../../infra/kube/throttle.ts';
import { type RedisSettings, redisSettings } from '../../infra/redis/settings.ts';
import type { StartOptions } from '../../infra/sandbox/process.ts';
import type { RedisServer } from '../../infra/sandbox/redis.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { memberOf, SimpleFleet, whenKnown } from '../fleet/members.ts';
import type { Cluster, Fleet } from '../model/cluster.ts';
import { Metrics } from '../model/metrics.ts';
import { USER_AGENT } from '../model/release.ts';
import type { LoadedController, Runtime } from '../model/runtime.ts';
import { type LoadedFunctions, loadFunctions } from './loader.ts';
import type { FleetDeps } from './multi-cluster.ts';
import {
  checkFleetSettings,
  type ClusterSettings,
  FLEET,
  type FleetSettings,
  isFleet,
} from './settings/fleet.ts';
import { type FUNCTIONS, readSettings, type SettingValues } from './settings/settings.ts';

const FLEET_TIMEOUT_MS = 30_000;

export type OpenedRuntime = Omit<Runtime, 'redis'> & LoadedFunctions;

/** Reads the kubeconfig, and sends no request. The caller closes the client. */
export async function openCluster(settings: ClusterSettings, metrics?: Metrics): Promise<Cluster> {
  const { kubeconfig, context } = settings;
  const options = clientOptions(() => name, limitsOf(settings), metrics);
  const client = await connectCluster({ kubeconfig, context, ...options });
  const name: string = settings.clusterName ?? client.name;
  return { name, client, namespaces: settings.namespaces };
}

/** Resolves before the registrations are known: see `Fleet.unready`. A setting left out has its default. */
export async function openFleet(given: ClusterSettings, deps: FleetDeps): Promise<Fleet> {
  const set = Object.entries(given).filter(([, value]) => value !== undefined);
  const settings = { ...readSettings(FLEET, {}, {}), ...(Object.fromEntries(set) as object) };
  checkFleetSettings(settings);
  if (isFleet(settings)) {
    const { openLiveFleet } = await import('./multi-cluster.ts');
    return openLiveFleet(settings, deps, limitsOf(settings), (name, limits) =>
      clientOptions(() => name, limits, deps.metrics),
    );
  }
  const home = await openCluster(settings, deps.metrics);
  const member = memberOf(home, { ref: { tenant: settings.systemNamespace, name: home.name } });
  if (!deps.redis) return new SimpleFleet(home, [member]);
  const { LoneFleet } = await import('../fleet/keyspaces.ts');
  const { openClusterIds } = await import('../store/membership/cluster-ids.ts');
  return LoneFleet.open(home, member, openClusterIds(deps.redis, deps.log), deps.log);
}

/** Opens all that a role needs except Redis. It throws for any mistake in the functions or the kubeconfig. */
export async function openRuntime(
  settings: SettingValues<typeof FUNCTIONS> & ClusterSettings,
  log: Logger,
  { role, ...use }: { role?: 'watcher' | 'worker' } & Pick<FleetDeps, 'isBrief' | 'redis'> = {},
): Promise<OpenedRuntime> {
  const metrics = new Metrics();
  const loaded = await loadFunctions(settings);
  if (role) await checkSetup(loaded.controllers, settings, role);
  return { ...loaded, fleet: await openFleet(settings, { ...loaded, ...use, log, metrics }), log, metrics };
}

/**
 * Waits until the registrations are known, and returns what is left of the deadline. A command that ends needs this,
 * or it would take a fleet that is not yet known for an empty one.
 */
export async function awaitFleet(
  fleet: Fleet,
  deadline?: number,
  signal?: AbortSignal,
): Promise<number | undefined> {
  const startedAt = performance.now();
  await whenKnown(fleet, Math.min(deadline ?? Infinity, FLEET_TIMEOUT_MS), signal);
  return deadline === undefined ? undefined : Math.max(deadline - (performance.now() - startedAt), 1);
}

function limitsOf(settings: FleetSettings): Limits {
  const defaults = isFleet(settings) ? FLEET_LIMITS : DEFAULT_LIMITS;
  const { clusterRate: rate, clusterBurst: burst, clusterInFlight: inFlight = defaults.inFlight } = settings;
  return { rate: rate ?? defaults.rate, burst: burst ?? (rate ? rate * 2 : defaults.burst), inFlight };
}

function clientOptions(cluster: () => string, limits: Limits, metrics: Metrics | undefined): ClientOptions {
  return {
    userAgent: USER_AGENT,
    limits,
    onRequest({ method, code, seconds }) {
      metrics?.apiRequests.inc({ cluster: cluster(), method, code });
      metrics?.apiRequestTime.observe({ method }, seconds);
    },
  };
}

/** Throws unless every controller accepts this process. Only a worker must keep `dedicated` controllers apart. */
export async function checkSetup(
  loaded: LoadedController[],
  settings: FleetSettings & { namespaces?: string[] | undefined },
  role: 'watcher' | 'worker' | 'sandbox',
): Promise<void> {
  const controllers = loaded.map(({ controller }) => controller);
  const works = role !== 'watcher';
  const dedicated = controllers.find((controller) => controller.dedicated);
  const other = controllers.find((controller) => !controller.dedicated);
  if (role === 'worker' && dedicated && other) {
    throw new Error(
      `The controller "${dedicated.name}" needs workers of its own, and cannot run beside "${other.name}". ` +
        'Give both to `longshore watch`, and each to a `longshore work` of its own',
    );
  }
  for (const controller of controllers) {
    await controller.checkSetup?.({ works, namespaces: settings.namespaces, fleet: isFleet(settings) });
  }
}

/** A Redis for this process alone, on a socket that only its user can open. */
export async function startPrivateRedis(
  options: StartOptions,
): Promise<{ server: RedisServer; settings: RedisSettings }> {
  const { startRedis } = await import('../../infra/sandbox/redis.ts');
  const server = await startRedis(options);
  const path = server.url.slice('unix://'.length);
  return { server, settings: redisSettings({ server: { path } }, { prefix: 'longshore' }) };
}
