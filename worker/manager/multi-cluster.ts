// Builds the fleet of `--hub` and `--all-contexts` from the settings. It is a module of its own so that a process
// with a single cluster never loads it.
import { createClient } from '../../infra/kube/client.ts';
import { findClusterConfig, kubeconfigPaths } from '../../infra/kube/connect.ts';
import type { ClientOptions } from '../../infra/kube/rest-client.ts';
import type { Limits } from '../../infra/kube/throttle.ts';
import { AllowList } from '../../infra/net/allow-list.ts';
import { addressOf } from '../../infra/net/proxy.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import type { RedisSettings } from '../../infra/redis/settings.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { DEPLOYED_RULE, type Enablement, enablementOf } from '../fleet/enablement.ts';
import { HubNetworks } from '../fleet/hub-networks.ts';
import { Keyspaces } from '../fleet/keyspaces.ts';
import { LiveFleet } from '../fleet/live-fleet.ts';
import { Profiles } from '../fleet/profiles.ts';
import { accessOf, type AccessPolicy } from '../fleet/registration.ts';
import { type Definition, isController } from '../manifests/crds.ts';
import { enabledName } from '../manifests/member-webhooks.ts';
import type { Fleet } from '../model/cluster.ts';
import { memberKinds } from '../model/member-kinds.ts';
import type { Metrics } from '../model/metrics.ts';
import type { LoadedController } from '../model/runtime.ts';
import { quote } from '../sdk/parsers.ts';
import { type ClusterSettings, FLEET, type FleetSettings } from './settings/fleet.ts';
import { nameOf, type SettingValues } from './settings/settings.ts';

/** What a fleet needs from the process that opens it. */
export interface FleetDeps {
  controllers: LoadedController[];
  /** Everything that the modules export, so that `--enable` covers their webhooks too. */
  definitions?: readonly Definition[];
  /** The entry of `--functions` that each definition came from. */
  origins?: ReadonlyMap<string, string>;
  log: Logger;
  metrics?: Metrics;
  /** The shared Redis, if any, in which processes agree on each member's id. Without it, ids may differ. */
  redis?: RedisSettings | undefined;
  /** Set by a process that ends soon. It reads the fleet's records in the hub, and writes none. */
  isBrief?: boolean;
}

export async function openLiveFleet(
  settings: ClusterSettings & SettingValues<typeof FLEET>,
  deps: FleetDeps,
  limits: Limits,
  clientOptions: (cluster: string, limits: Limits) => ClientOptions,
): Promise<Fleet> {
  const { hub, allContexts, poolCredentials, systemNamespace, serviceAccount, tenants, namespaces } =
    settings;
  const { redis, log, metrics, isBrief } = deps;
  const enablement = enablementFor(settings, deps);
  const policy = await openPolicy(settings);
  const config = await findClusterConfig(settings);
  const homeAccess = await accessOf(config);
  // Pods and kubeconfigs name the hub differently, so the default is a fixed name on which all processes agree.
  const name = settings.clusterName ?? (allContexts ? config.name : 'hub');
  const sources = hub ? settings.clusterSources : [];
  const { allowedServers, maxClustersPerTenant: maxPerTenant } = settings;
  const scope = [sources, tenants, allowedServers, maxPerTenant, Boolean(allContexts), poolCredentials];
  const client = await createClient(config, clientOptions(name, limits));
  let keyspaces: Keyspaces | undefined;
  if (redis && sources.length === 0) {
    const { openClusterIds } = await import('../store/membership/cluster-ids.ts');
    keyspaces = new Keyspaces(client, openClusterIds(redis, log), log);
  }
  return new LiveFleet({
    home: { name, namespaces, client },
    homeAccess,
    systemNamespace,
    serviceAccount,
    sources,
    tenants,
    pools: settings.pools,
    allContexts: allContexts ? kubeconfigPaths(settings.kubeconfig) : undefined,
    poolCredentials,
    agentRelays: settings.agentRelays,
    policy,
    tenantServers(signal) {
      const hosts = [addressOf(new URL(config.server)).host, ...(redis ? hostsOf(redis) : [])];
      const networks = new HubNetworks({ client, hosts, given: settings.hubNetworks, log, signal });
      return new AllowList(allowedServers, undefined, networks);
    },
    maxPerTenant,
    kinds: memberKinds(deps.controllers),
    isBrief,
    settings: hexDigest(systemNamespace, scope),
    keyspaces,
    log,
    limits,
    enablement,
    forget: (cluster) => metrics?.forgetCluster(cluster),
    connect: (cluster, its, itsLimits) => createClient(its, clientOptions(cluster, itsLimits)),
  });
}

function hostsOf({ options, clusterNodes = [] }: RedisSettings): string[] {
  return [options, ...(options.sentinels ?? []), ...clusterNodes].flatMap(({ host }) => host ?? []);
}

/** The operator's allow-list and credential profiles. */
async function openPolicy({ allowedServers, credentialProfiles }: FleetSettings): Promise<AccessPolicy> {
  const profiles = credentialProfiles ? await Profiles.read(credentialProfiles) : new Profiles();
  try {
    return { servers: new AllowList(allowedServers), profiles };
  } catch (error) {
    throw new Error(`${nameOf(FLEET.allowedServers)} ${messageOf(error)}`, { cause: error });
  }
}

/** Reads `--enable`. An unknown name is refused, since a typo would leave its function enabled everywhere. */
export function enablementFor(
  { enable = new Map() }: FleetSettings,
  {
    controllers,
    definitions: all = [],
    origins = new Map(),
  }: Pick<FleetDeps, 'controllers' | 'definitions' | 'origins'>,
): Enablement {
  const hooks = all.filter((each) => !isController(each)).map((each) => ({ name: enabledName(each) }));
  const definitions = [...controllers.map(({ controller }) => controller), ...hooks];
  const known = new Set([...origins.values(), ...definitions.map(({ name }) => name)]);
  const unknown = [...enable.keys()].find((name) => !known.has(name) && !DEPLOYED_RULE.test(name));
  if (unknown === undefined) return enablementOf(definitions, origins, enable);
  const names = [...known].join(', ');
  throw new Error(
    `${nameOf(FLEET.enable)} names ${quote(unknown)}, which is no function or controller (${names}). A deployed one is function/NAME`,
  );
}
