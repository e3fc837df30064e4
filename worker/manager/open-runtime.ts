import type { ClientOptions } from '../../infra/kube/client.ts';
import { connectCluster } from '../../infra/kube/connect.ts';
import { DEFAULT_LIMITS, FLEET_LIMITS, type Limits } from '../../infra/kube/throttle.ts';
import type { RedisSettings } from '../../infra/redis/connection.ts';
import { createLogger, type Logger } from '../../infra/telemetry/log.ts';
import { Metrics } from '../../infra/telemetry/metrics.ts';
import { FixedFleet, openLoneFleet } from '../fleet/fixed-fleet.ts';
import { memberOf, whenKnown } from '../fleet/members.ts';
import type { Cluster, Fleet } from '../model/cluster.ts';
import { VERSION } from '../model/release.ts';
import type { LoadedController, Runtime } from '../model/runtime.ts';
import { checkSetup } from './check-setup.ts';
import { type LoadedFunctions, loadFunctions } from './loader/load-functions.ts';
import { checkFleetSettings, FLEET, type FleetSettings, isFleet } from './settings/fleet.ts';
import { readSettings, type Values } from './settings/setting.ts';
import type { CLUSTER, FUNCTIONS, LOG } from './settings/settings.ts';

const FLEET_PATIENCE_MS = 30_000;

export type ClusterSettings = Partial<Values<typeof CLUSTER & Pick<typeof FUNCTIONS, 'namespaces'>>> &
  FleetSettings;

export interface FleetUser {
  controllers: LoadedController[];
  /** The entry of `--functions` that each controller came from. */
  origins?: ReadonlyMap<string, string>;
  log: Logger;
  metrics?: Metrics;
  /** The Redis that the process works with, if it is shared. Without it, a member's id may not be the others'. */
  redis?: RedisSettings | undefined;
  /** For a process that ends soon: it follows the fleet, and leaves the hub's records to the others. */
  isBrief?: boolean;
}

export function openLog({ logLevel, logFormat }: Values<typeof LOG>): Promise<Logger> {
  return createLogger(logLevel, logFormat === 'auto' ? undefined : logFormat === 'text');
}

/** Reads the kubeconfig, and sends no request. The caller closes the client. */
export async function openCluster(settings: ClusterSettings, metrics?: Metrics): Promise<Cluster> {
  const { kubeconfig, context } = settings;
  const options = clientOptions(() => name, limitsOf(settings), metrics);
  const client = await connectCluster({ kubeconfig, context, ...options });
  const name: string = settings.clusterName ?? client.name;
  return { name, client, namespaces: settings.namespaces };
}

/** Resolves before the registrations are known: see `Fleet.unready`. A setting left out has its default. */
export async function openFleet(given: ClusterSettings, user: FleetUser): Promise<Fleet> {
  const set = Object.entries(given).filter(([, value]) => value !== undefined);
  const settings = { ...readSettings(FLEET, {}, {}), ...(Object.fromEntries(set) as object) };
  checkFleetSettings(settings);
  if (isFleet(settings)) {
    const { openLiveFleet } = await import('./open-live-fleet.ts');
    return openLiveFleet(settings, user, limitsOf(settings), (name, limits) =>
      clientOptions(() => name, limits, user.metrics),
    );
  }
  const home = await openCluster(settings, user.metrics);
  const member = memberOf(home, { ref: { tenant: settings.systemNamespace, name: home.name } });
  if (!user.redis) return new FixedFleet(home, [member]);
  const { Keyspaces } = await import('../fleet/keyspaces.ts');
  return openLoneFleet(home, member, new Keyspaces(home.client, user.redis, user.log));
}

/** Everything that a role needs but Redis. It finds each mistake in the functions and the kubeconfig. */
export async function openRuntime(
  settings: Values<typeof FUNCTIONS> & ClusterSettings,
  log: Logger,
  { role, ...use }: { role?: 'watcher' | 'worker' } & Pick<FleetUser, 'isBrief' | 'redis'> = {},
): Promise<Omit<Runtime, 'redis'> & LoadedFunctions> {
  const metrics = new Metrics();
  const loaded = await loadFunctions(settings);
  if (role) await checkSetup(loaded.controllers, settings, role);
  return { ...loaded, fleet: await openFleet(settings, { ...loaded, ...use, log, metrics }), log, metrics };
}

/** For a command that ends: an unknown fleet would look like nothing to do. Returns what is left of the deadline. */
export async function awaitFleet(
  fleet: Fleet,
  deadline?: number,
  signal?: AbortSignal,
): Promise<number | undefined> {
  const startedAt = performance.now();
  await whenKnown(fleet, Math.min(deadline ?? Infinity, FLEET_PATIENCE_MS), signal);
  return deadline === undefined ? undefined : Math.max(deadline - (performance.now() - startedAt), 1);
}

function limitsOf(settings: FleetSettings): Limits {
  const defaults = isFleet(settings) ? FLEET_LIMITS : DEFAULT_LIMITS;
  const { clusterRate: rate, clusterBurst: burst, clusterInFlight: inFlight = defaults.inFlight } = settings;
  return { rate: rate ?? defaults.rate, burst: burst ?? (rate ? rate * 2 : defaults.burst), inFlight };
}

function clientOptions(cluster: () => string, limits: Limits, metrics: Metrics | undefined): ClientOptions {
  return {
    userAgent: `longshore/${VERSION}`,
    limits,
    onRequest({ method, code, seconds }) {
      metrics?.apiRequests.inc({ cluster: cluster(), method, code });
      metrics?.apiRequestTime.observe({ method }, seconds);
    },
  };
}
