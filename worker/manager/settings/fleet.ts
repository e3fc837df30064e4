// The settings that say which clusters a process works for, and the checks of their combinations.
import { isIP } from 'node:net';
import { FLEET_LIMITS } from '../../../infra/kube/throttle.ts';
import { parseSelector } from '../../fleet/enablement.ts';
import type { HubAccess } from '../../manifests/rbac.ts';
import {
  boolean,
  commaList,
  dnsLabel,
  integer,
  listenAddress,
  oneOf,
  parseNamed,
  quote,
  refuse,
  verbatim,
} from '../../sdk/parsers.ts';
import type { LabelSelector } from '../../sdk/selector.ts';
import {
  type CLUSTER,
  type FUNCTIONS,
  IDENTITY,
  nameOf,
  type SettingTable,
  type SettingValues,
} from './settings.ts';

export const DEFAULT_RELAY = '127.0.0.1:8444';

export const FLEET = {
  hub: {
    flag: '--hub',
    variable: 'LONGSHORE_HUB',
    help: "also work for the clusters that Secrets in the kubeconfig's cluster register",
    parse: boolean,
  },
  allContexts: {
    flag: '--all-contexts',
    variable: 'LONGSHORE_ALL_CONTEXTS',
    help: 'work for every context of the kubeconfig',
    parse: boolean,
  },
  clusterSources: {
    flag: '--cluster-sources <list>',
    variable: 'LONGSHORE_CLUSTER_SOURCES',
    help: 'with --hub: whose Secrets register clusters, of longshore, capi and argocd',
    default: 'longshore',
    parse: (text) => [...new Set(commaList(text, 'source').map(oneOf('longshore', 'capi', 'argocd')))].sort(),
  },
  tenants: {
    flag: '--tenants <list>',
    variable: 'LONGSHORE_TENANTS',
    help: 'with --hub: the namespaces whose Secrets are read, besides the system namespace; unset for all',
    parse: (text) => commaList(text, 'namespace').map(dnsLabel).sort(),
  },
  maxClustersPerTenant: {
    flag: '--max-clusters-per-tenant <number>',
    variable: 'LONGSHORE_MAX_CLUSTERS_PER_TENANT',
    help: 'with --hub: the most registrations in one namespace',
    default: '250',
    parse: integer(1, 100_000),
  },
  allowedServers: {
    flag: '--allowed-servers <list>',
    variable: 'LONGSHORE_ALLOWED_SERVERS',
    help: 'with --hub: hosts, *.domains and CIDRs, with optional ports, that a registration may name; * is all but loopback, link-local and metadata addresses',
    default: '*',
    parse: (text) => commaList(text, 'server').sort(),
  },
  hubNetworks: {
    flag: '--hub-networks <list>',
    variable: 'LONGSHORE_HUB_NETWORKS',
    help: "with --hub: CIDRs that tenants' registrations may not reach, beside the Services, pods and nodes that the hub tells of",
    parse: (text) => commaList(text, 'network').map(cidr),
  },
  credentialProfiles: {
    flag: '--credential-profiles <path>',
    variable: 'LONGSHORE_CREDENTIAL_PROFILES',
    help: 'with --hub: YAML file of the login plugins that registrations may name',
    parse: verbatim,
  },
  agentRelays: {
    flag: '--agent-relays <list>',
    variable: 'LONGSHORE_AGENT_RELAYS',
    help: "with --hub: host:port of each gateway's --relay-listen, or of a balancer in front of them",
    default: DEFAULT_RELAY,
    parse: (text) =>
      commaList(text, 'host:port').map((each) =>
        listenAddress(each).host ? each : refuse('host:port', each),
      ),
  },
  poolCredentials: {
    flag: '--pool-credentials <namespace>',
    variable: 'LONGSHORE_POOL_CREDENTIALS',
    help: "with --hub, for a worker: use the credentials in this hub namespace, and never the registrations' own",
    parse: dnsLabel,
  },
  pools: {
    flag: '--pools <list>',
    variable: 'LONGSHORE_POOLS',
    help: "with --hub: the namespaces of pools' own credentials, whose tokens are renewed and reported on",
    parse: (text) => commaList(text, 'namespace').map(dnsLabel).sort(),
  },
  enable: {
    flag: '--enable <rules>',
    variable: 'LONGSHORE_ENABLE',
    help: 'the clusters in which a function or controller runs, as NAME:SELECTOR;NAME:SELECTOR; without a rule, all',
    parse: enableRules,
  },
  installCrds: {
    flag: '--install-crds',
    variable: 'LONGSHORE_INSTALL_CRDS',
    help: "have the watcher install and update the enabled functions' CRDs",
    parse: boolean,
  },
  clusterRate: {
    flag: '--cluster-rate <number>',
    variable: 'LONGSHORE_CLUSTER_RATE',
    help: `most requests a second from this process to one cluster; unless given, ${FLEET_LIMITS.rate} in a fleet and no limit otherwise`,
    parse: integer(1, 1_000_000),
  },
  clusterBurst: {
    flag: '--cluster-burst <number>',
    variable: 'LONGSHORE_CLUSTER_BURST',
    help: 'requests that may go at once after a quiet spell; unless given, twice the rate',
    parse: integer(1, 2_000_000),
  },
  clusterInFlight: {
    flag: '--cluster-in-flight <number>',
    variable: 'LONGSHORE_CLUSTER_IN_FLIGHT',
    help: 'most requests under way from this process to one cluster',
    default: String(FLEET_LIMITS.inFlight),
    parse: integer(1, 10_000),
  },
  ...IDENTITY,
} satisfies SettingTable;

export type FleetSettings = Partial<SettingValues<typeof FLEET>>;

/** All that says which clusters a process works for, and how it reaches them. */
export type ClusterSettings = Partial<SettingValues<typeof CLUSTER & Pick<typeof FUNCTIONS, 'namespaces'>>> &
  FleetSettings;

export function isFleet({ hub, allContexts }: FleetSettings): boolean {
  return Boolean(hub || allContexts);
}

/** Undefined for a single cluster. */
export function hubAccessOf(settings: SettingValues<typeof FLEET>): HubAccess | undefined {
  const { hub, clusterSources, tenants, pools, poolCredentials: pool } = settings;
  return isFleet(settings) ? { sources: hub ? clusterSources : [], tenants, pools, pool } : undefined;
}

/** Refuses a combination in which a setting would silently do nothing. */
export function checkFleetSettings(settings: FleetSettings): void {
  const { hub, allContexts, poolCredentials, tenants, systemNamespace, enable } = settings;
  for (const name of ['tenants', 'hubNetworks', 'credentialProfiles', 'poolCredentials', 'pools'] as const) {
    if (settings[name] && !hub) throw new Error(`${nameOf(FLEET[name])} needs ${nameOf(FLEET.hub)}`);
  }
  if (enable && !isFleet(settings)) {
    throw new Error(`${nameOf(FLEET.enable)} needs ${nameOf(FLEET.hub)} or ${nameOf(FLEET.allContexts)}`);
  }
  if (!poolCredentials) return;
  const pool = nameOf(FLEET.poolCredentials);
  if (allContexts) throw new Error(`${pool} cannot be used with ${nameOf(FLEET.allContexts)}`);
  if (poolCredentials === systemNamespace || tenants?.includes(poolCredentials)) {
    throw new Error(`${pool} must be a namespace of its own: the pool can read every Secret in it`);
  }
}

export function refusePoolCredentials({ poolCredentials }: FleetSettings): void {
  if (poolCredentials) throw new Error(`${nameOf(FLEET.poolCredentials)} is only for \`longshore work\``);
}

function cidr(text: string): string {
  const [, address = '', bits] = /^([^%]+)\/(0|[1-9]\d*)$/.exec(text) ?? [];
  const family = isIP(address);
  return family && Number(bits) <= (family === 4 ? 32 : 128)
    ? text
    : refuse('CIDRs, such as 10.244.0.0/16', text);
}

/** A selector has no colon or semicolon, while a module's path may have a colon. */
function enableRules(text: string): Map<string, LabelSelector> {
  const rules = new Map<string, LabelSelector>();
  for (const rule of text.split(/[;\n]/).filter((each) => each.trim())) {
    const colon = rule.lastIndexOf(':');
    const name = rule.slice(0, Math.max(colon, 0)).trim();
    if (!name) refuse('NAME:SELECTOR, such as rbac:env=prod', rule.trim());
    if (rules.has(name)) throw new Error(`has two rules for ${quote(name)}`);
    const invalid = `has an invalid selector for ${quote(name)}:`;
    rules.set(name, parseNamed(invalid, rule.slice(colon + 1), parseSelector));
  }
  return rules;
}
