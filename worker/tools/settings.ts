// The settings of the tools' commands. They stand apart from those tools, so that `--help` loads none of them.
import { isProxyUrl, PROXY_URL_RULE } from '../../infra/net/proxy.ts';
import { AGENTS } from '../manager/settings/agents.ts';
import { API } from '../manager/settings/api.ts';
import { FLEET } from '../manager/settings/fleet.ts';
import {
  CLUSTER,
  FUNCTIONS,
  IDENTITY,
  LISTENER,
  LOG,
  POOL,
  type SettingTable,
  type SettingValues,
  TABLE_OUTPUT,
  TRIGGERS,
  WATCHER,
} from '../manager/settings/settings.ts';
import { CERTIFICATE_SOURCE, MEMBER_WEBHOOKS, WEBHOOK_ADDRESS } from '../manager/settings/webhooks.ts';
import { DEFAULT_JOIN_LIFETIME, parseJoinLifetime } from '../model/agent.ts';
import type { ClusterRef } from '../model/cluster.ts';
import {
  boolean,
  commaList,
  dnsLabel,
  duration,
  integer,
  oneOf,
  quote,
  refuse,
  serverUrl,
  verbatim,
} from '../sdk/parsers.ts';

const IMAGE = /^((?:[\w.-]+(?::\d+)?\/)?[a-z\d][a-z\d._-]*(?:\/[a-z\d][a-z\d._-]*)*)(?::(\w[\w.-]{0,127}))?$/;

/** The context of the first cluster of `dev`. */
export const HUB_CONTEXT = 'hub';

export interface DevMember {
  ref: ClusterRef;
  labels: Record<string, string>;
}

/** The clusters beside the hub, in the order in which `--clusters` adds them. A name is also a context. */
export const DEV_MEMBERS: DevMember[] = [
  { ref: { tenant: 'shop', name: 'staging' }, labels: { env: 'staging', region: 'us' } },
  { ref: { tenant: 'shop', name: 'production' }, labels: { env: 'production', region: 'eu' } },
  { ref: { tenant: 'blog', name: 'preview' }, labels: { env: 'staging', region: 'eu' } },
  { ref: { tenant: 'blog', name: 'live' }, labels: { env: 'production', region: 'us' } },
];

export const DEV = {
  ...FUNCTIONS,
  examples: {
    flag: '--examples <list>',
    variable: 'LONGSHORE_EXAMPLES',
    help: 'comma list of YAML or JSON files to apply, or directories of them',
    parse: (text) => commaList(text, 'path'),
  },
  clusters: {
    flag: '--clusters <number>',
    variable: 'LONGSHORE_DEV_CLUSTERS',
    help: 'how many clusters to start, up to 5; the first is the hub',
    default: '1',
    parse: integer(1, 5),
  },
  // Checked here and kept as text, since the settings reach the functions' process as JSON.
  enable: { ...FLEET.enable, parse: (text) => FLEET.enable.parse(text) && text },
  resyncPeriod: WATCHER.resyncPeriod,
  ...POOL,
  // The default is short, because every reload waits for it.
  shutdownGrace: { ...POOL.shutdownGrace, default: '1s' },
  ...LISTENER,
  ...TRIGGERS,
  ...LOG,
} satisfies SettingTable;

export type DevSettings = SettingValues<typeof DEV>;

export const BUILD = {
  functions: { ...FUNCTIONS.functions, default: './controller.ts' },
  namespaces: FUNCTIONS.namespaces,
  image: {
    flag: '--image <repository[:tag]>',
    variable: 'LONGSHORE_IMAGE',
    help: 'where the image will be pushed; the tag is a digest of its files unless given',
    parse(text) {
      const [, repository, tag] =
        IMAGE.exec(text) ?? refuse('like registry.example.com/team/pages[:tag]', text);
      return { repository, tag };
    },
  },
  out: {
    flag: '--out <directory>',
    variable: 'LONGSHORE_OUT',
    help: 'the folder to write, which each build replaces',
    default: 'build',
    parse: verbatim,
  },
} satisfies SettingTable;

export const IMPORT = {
  kinds: {
    flag: '--kinds <list>',
    variable: 'LONGSHORE_IMPORT_KINDS',
    help: 'comma list of the kinds to import, each as KIND or PLURAL.GROUP; all unless given',
    parse: (text) => commaList(text, 'kind'),
  },
  kubeconfig: CLUSTER.kubeconfig,
  context: CLUSTER.context,
} satisfies SettingTable;

export const GENERATE_SECRETS = {
  kubeconfig: CLUSTER.kubeconfig,
  context: CLUSTER.context,
  systemNamespace: IDENTITY.systemNamespace,
};

export const DOCTOR = {
  timeout: {
    flag: '--timeout <duration>',
    variable: 'LONGSHORE_DOCTOR_TIMEOUT',
    help: 'how long to wait for Redis and the hub, and then for the clusters',
    default: '15s',
    parse: duration('100ms'),
  },
  expiryWarning: {
    flag: '--expiry-warning <duration>',
    variable: 'LONGSHORE_DOCTOR_EXPIRY_WARNING',
    help: 'warn of a token or certificate that expires within this time',
    default: '720h',
    parse: duration('0', '87600h'),
  },
  strict: {
    flag: '--strict',
    variable: 'LONGSHORE_DOCTOR_STRICT',
    help: 'exit with 1 for a warning too',
    parse: boolean,
  },
  chartRoles: {
    variable: 'LONGSHORE_CHART_ROLES',
    help: "set by the Helm chart: the pod's roles, of watcher, worker and gateway",
    parse: (text) => commaList(text, 'role').map(oneOf('watcher', 'worker', 'gateway')),
  },
  ...TABLE_OUTPUT,
  ...FUNCTIONS,
  ...CLUSTER,
  ...FLEET,
  webhookCertDir: CERTIFICATE_SOURCE.webhookCertDir,
  webhookService: WEBHOOK_ADDRESS.webhookService,
  tlsCertFile: API.tlsCertFile,
} satisfies SettingTable;

export type DoctorSettings = SettingValues<typeof DOCTOR>;

export const DEFAULT_TOKEN_LIFETIME = '8760h';

/** For every `cluster` command. */
export const HUB = {
  tenant: {
    flag: '--tenant <namespace>',
    variable: 'LONGSHORE_TENANT',
    help: 'the tenant, which is a namespace of the hub; unless given, any, and for add the system namespace',
    parse: dnsLabel,
  },
  kubeconfig: { ...CLUSTER.kubeconfig, help: 'as in kubectl, for your own access to the hub' },
  context: { ...CLUSTER.context, help: "the hub's context, in place of the current one" },
  ...IDENTITY,
} satisfies SettingTable;

export const CLUSTER_LIST = { ...HUB, ...TABLE_OUTPUT } satisfies SettingTable;

export const DROP_FIELDS = {
  dropFields: {
    flag: '--drop-fields',
    variable: 'LONGSHORE_DROP_FIELDS',
    help: 'replace a CRD even if that prunes fields from every object',
    parse: boolean,
  },
} satisfies SettingTable;

/** None of the member's settings has a default here, because one that is left out keeps its earlier value. */
export const CLUSTER_ADD = {
  memberContext: {
    flag: '--member-context <name>',
    variable: 'LONGSHORE_MEMBER_CONTEXT',
    help: "the member's context; unless given, the current one of --member-kubeconfig, or else NAME",
    parse: verbatim,
  },
  memberKubeconfig: {
    flag: '--member-kubeconfig <path>',
    variable: 'LONGSHORE_MEMBER_KUBECONFIG',
    help: "your own access to the member, if it is not in the hub's kubeconfig",
    parse: verbatim,
  },
  functions: {
    flag: FUNCTIONS.functions.flag,
    variable: FUNCTIONS.functions.variable,
    help: `comma list of the functions to give permissions to; ${FUNCTIONS.functions.default} unless given`,
    parse: FUNCTIONS.functions.parse,
  },
  namespaces: {
    flag: '--namespaces <list>',
    variable: 'LONGSHORE_MEMBER_NAMESPACES',
    help: "comma list of the member's namespaces to confine Longshore to; at first, all unless given",
    parse: FUNCTIONS.namespaces.parse,
  },
  allNamespaces: {
    flag: '--all-namespaces',
    variable: 'LONGSHORE_MEMBER_ALL_NAMESPACES',
    help: 'lift an earlier --namespaces',
    parse: boolean,
  },
  labels: {
    flag: '--labels <list>',
    variable: 'LONGSHORE_MEMBER_LABELS',
    help: 'comma list of KEY=VALUE to set',
    parse: pairs,
  },
  mode: {
    flag: '--mode <mode>',
    variable: 'LONGSHORE_MEMBER_MODE',
    help: 'what a new cluster starts as: active, observe or paused; active unless given',
    parse: oneOf('active', 'observe', 'paused'),
  },
  grants: {
    flag: '--grants <list>',
    variable: 'LONGSHORE_MEMBER_GRANTS',
    help: "comma list of the controllers that may reach it from the tenant's other clusters",
    parse: (text) => commaList(text, 'controller').map(dnsLabel),
  },
  server: {
    flag: '--member-server <url>',
    variable: 'LONGSHORE_MEMBER_SERVER',
    help: "address at which Longshore reaches the member, in place of the kubeconfig's",
    parse: serverUrl('https'),
  },
  crds: {
    flag: '--crds',
    variable: 'LONGSHORE_MEMBER_CRDS',
    help: "apply the functions' CRDs to the member now",
    parse: boolean,
  },
  ...DROP_FIELDS,
  installCrds: { ...FLEET.installCrds, help: 'allow a watcher that has --install-crds to install them' },
  webhooks: MEMBER_WEBHOOKS,
  tokenLifetime: {
    flag: '--token-lifetime <duration>',
    variable: 'LONGSHORE_MEMBER_TOKEN_LIFETIME',
    help: `how long each token lasts at most, from 10m, or never to have it never expire; ${DEFAULT_TOKEN_LIFETIME} unless given`,
    parse: (text) => (text.trim() === 'never' ? ('never' as const) : duration('10m', '87600h')(text)),
  },
  profile: {
    flag: '--profile <name>',
    variable: 'LONGSHORE_MEMBER_PROFILE',
    help: "one of the operator's credential profiles, in place of a token",
    parse: dnsLabel,
  },
  parameters: {
    flag: '--parameters <list>',
    variable: 'LONGSHORE_MEMBER_PARAMETERS',
    help: "with --profile: comma list of the profile's KEY=VALUE",
    parse: pairs,
  },
  subjects: {
    flag: '--subjects <list>',
    variable: 'LONGSHORE_MEMBER_SUBJECTS',
    help: 'with --profile: whom it logs in as, as a comma list of user:NAME and group:NAME',
    parse: (text) => commaList(text, 'subject').map(subject),
  },
  pool: {
    flag: '--pool <namespace>',
    variable: 'LONGSHORE_MEMBER_POOL',
    help: 'for a registered cluster: make credentials for the workers that have this --pool-credentials',
    parse: dnsLabel,
  },
  agent: {
    flag: '--agent',
    variable: 'LONGSHORE_MEMBER_AGENT',
    help: 'for a cluster that the hub cannot dial: print the manifest of an agent that dials out from it',
    parse: boolean,
  },
  agentImage: {
    ...AGENTS.agentImage,
    variable: 'LONGSHORE_MEMBER_AGENT_IMAGE',
    help: "with --agent: Longshore's image, where the member can pull it; unless given, the gateways'",
  },
  agentProxy: {
    flag: '--agent-proxy <url>',
    variable: 'LONGSHORE_MEMBER_AGENT_PROXY',
    help: 'with --agent: the proxy through which it dials out',
    parse(text) {
      if (isProxyUrl(text)) return text;
      throw new Error(PROXY_URL_RULE);
    },
  },
  joinLifetime: {
    flag: '--join-lifetime <duration>',
    variable: 'LONGSHORE_MEMBER_JOIN_LIFETIME',
    help: `with --agent: how long the join token is good for; ${DEFAULT_JOIN_LIFETIME} unless given`,
    parse: parseJoinLifetime,
  },
  accountNamespace: {
    flag: '--account-namespace <name>',
    variable: 'LONGSHORE_MEMBER_ACCOUNT_NAMESPACE',
    help: "the member's namespace for the ServiceAccount; unless given, the system namespace, or longshore-agent with --agent",
    parse: dnsLabel,
  },
  replace: {
    flag: '--replace',
    variable: 'LONGSHORE_MEMBER_REPLACE',
    help: 'let the name move to a different cluster, or to a new agent',
    parse: boolean,
  },
  revoke: {
    flag: '--revoke',
    variable: 'LONGSHORE_MEMBER_REVOKE',
    help: "after a leak: end all the account's earlier tokens first, which stops work there for some seconds",
    parse: boolean,
  },
  yes: { flag: '-y, --yes', variable: 'LONGSHORE_YES', help: 'go ahead without asking', parse: boolean },
  dryRun: {
    flag: '--dry-run',
    variable: 'LONGSHORE_DRY_RUN',
    help: 'print the objects that would be made, and change nothing',
    parse: boolean,
  },
  ...HUB,
} satisfies SettingTable;

/** For a command that changes roles and CRDs by what a deployed function declares. */
export const CONSENT = {
  yes: CLUSTER_ADD.yes,
  dryRun: { ...CLUSTER_ADD.dryRun, help: 'print what would be done, and change nothing' },
} satisfies SettingTable;

export const CLUSTER_SYNC = {
  functions: {
    ...CLUSTER_ADD.functions,
    help: 'comma list of the functions to give permissions to, besides the deployed; unless given, those that each has',
  },
  memberContext: CLUSTER_ADD.memberContext,
  memberKubeconfig: CLUSTER_ADD.memberKubeconfig,
  ...CONSENT,
  ...DROP_FIELDS,
  output: {
    flag: '-o, --output <format>',
    variable: 'LONGSHORE_SYNC_OUTPUT',
    help: 'yaml to print the objects, and change nothing',
    parse: oneOf('yaml'),
  },
  ...HUB,
} satisfies SettingTable;

export const CLUSTER_INIT = {
  ...FUNCTIONS,
  mode: {
    ...CLUSTER_ADD.mode,
    variable: 'LONGSHORE_HUB_MODE',
    help: 'active, paused or observe, for a hub that has no mode yet',
    default: 'active',
  },
  dryRun: { ...CLUSTER_ADD.dryRun, help: 'print what would be done, and change nothing' },
  ...DROP_FIELDS,
  kubeconfig: HUB.kubeconfig,
  context: HUB.context,
  clusterName: { ...CLUSTER.clusterName, help: "the hub's name in the fleet", default: 'hub' },
  ...IDENTITY,
} satisfies SettingTable;

export type TenantAccess = 'read' | 'write' | 'admin';

/** A ServiceAccount without a namespace is the tenant's own. */
export interface TenantSubject {
  kind: 'User' | 'Group' | 'ServiceAccount';
  name: string;
  namespace?: string | undefined;
}

export const TENANT_ADD = {
  subjects: {
    flag: '--subjects <list>',
    variable: 'LONGSHORE_TENANT_SUBJECTS',
    help: 'who may use the tenant, as a comma list of user:NAME, group:NAME and serviceaccount:[NAMESPACE:]NAME',
    parse: (text) => commaList(text, 'subject').map(tenantSubject),
  },
  access: {
    flag: '--access <level>',
    variable: 'LONGSHORE_TENANT_ACCESS',
    help: "read, write to change clusters through the API too, or admin for the tenant's Secrets and so the `cluster` commands",
    default: 'write',
    parse: oneOf<TenantAccess>('read', 'write', 'admin'),
  },
  dryRun: CLUSTER_INIT.dryRun,
  output: {
    flag: '-o, --output <format>',
    variable: 'LONGSHORE_TENANT_OUTPUT',
    help: 'yaml prints the objects, and does not reach the hub',
    parse: oneOf('yaml'),
  },
  tenants: { ...FLEET.tenants, help: "the installation's --tenants, to be told if it lacks this one" },
  kubeconfig: HUB.kubeconfig,
  context: HUB.context,
  ...IDENTITY,
} satisfies SettingTable;

function tenantSubject(text: string): TenantSubject {
  if (/^(user|group):/i.test(text)) return subject(text);
  const [, namespace, name] =
    /^serviceaccount:(?:([^:]+):)?([^:]+)$/i.exec(text) ??
    refuse('user:NAME, group:NAME or serviceaccount:[NAMESPACE:]NAME', text);
  return { kind: 'ServiceAccount', name: dnsLabel(name!), namespace: namespace && dnsLabel(namespace) };
}

function pairs(text: string): Record<string, string> {
  const entries = commaList(text, 'KEY=VALUE').map((entry) => {
    const [, key, value = ''] = /^([^=]+)=(.*)$/.exec(entry) ?? [];
    if (!key) refuse('a comma list of KEY=VALUE', entry);
    return [key.trim(), value.trim()] as const;
  });
  return Object.fromEntries(entries);
}

function subject(text: string): { kind: 'User' | 'Group'; name: string } {
  const [, kind, name] = /^(user|group):(.+)$/i.exec(text) ?? [];
  if (!kind || !name) throw new Error(`must have user:NAME or group:NAME, not ${quote(text)}`);
  return { kind: kind.toLowerCase() === 'user' ? 'User' : 'Group', name };
}
