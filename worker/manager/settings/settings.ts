// Settings are declared in tables, from which both `--help` and the parsed values come. A flag wins over its
// variable, and the variable over the default. This file has the reader and the tables that most commands share.
import { parseQuotaRules } from '../../model/quota.ts';
import {
  boolean,
  commaList,
  dnsLabel,
  duration,
  type Environment,
  integer,
  listenAddress,
  matching,
  oneOf,
  parseNamed,
  type Parser,
  verbatim,
} from '../../sdk/parsers.ts';

/** Values from the command line or from code, by the setting's name. They win over variables. */
export type Given = Record<string, unknown>;

export interface Setting<T = unknown> {
  /** As commander writes it: `--listen <host:port>`. Secrets have none, as every user can read a command line. */
  flag?: string;
  variable: string;
  help: string;
  /** The text that is parsed when nothing is given. */
  default?: string;
  parse: Parser<T>;
}

export type SettingTable = Record<string, Setting>;

export type SettingValues<Table extends SettingTable> = {
  [Name in keyof Table]:
    ReturnType<Table[Name]['parse']> | (Table[Name] extends { default: string } ? never : undefined);
};

/** The flag and the variable of a setting, for a message. */
export function nameOf({ flag, variable }: Setting): string {
  return flag ? `${/--[\w-]+/.exec(flag)?.[0]} (${variable})` : variable;
}

/** Parses every setting of a table. An empty value counts as unset. Text is not trimmed, as it may be a password. */
export function readSettings<Table extends SettingTable>(
  table: Table,
  given: Given,
  env: Environment,
): SettingValues<Table> {
  const values = Object.entries(table).map(([name, setting]) => {
    const text = (textOf(given[name]) ?? env[setting.variable]) || setting.default;
    return [name, text === undefined ? undefined : parseNamed(nameOf(setting), text, setting.parse)];
  });
  return Object.fromEntries(values) as SettingValues<Table>;
}

function textOf(value: unknown): string | undefined {
  return (value as string | number | boolean | string[] | undefined)?.toString();
}

export const DEFAULT_LISTEN = { host: '127.0.0.1', port: 8080 };
export const DEFAULT_TRIGGER_LISTEN = { ...DEFAULT_LISTEN, port: 8081 };

export const FUNCTIONS = {
  functions: {
    flag: '--functions <list>',
    variable: 'LONGSHORE_FUNCTIONS',
    help: 'comma list of bundled names and module paths',
    default: 'rbac',
    parse: (text) => commaList(text, 'function'),
  },
  namespaces: {
    flag: '--namespaces <list>',
    variable: 'WATCH_NAMESPACE',
    help: 'comma list of the namespaces to work in; unset or empty for all',
    parse: (text) => commaList(text, 'namespace').map(dnsLabel).sort(),
  },
} satisfies SettingTable;

export const DEPLOYED = {
  deployedFunctions: {
    flag: '--deployed-functions <on|off>',
    variable: 'LONGSHORE_DEPLOYED_FUNCTIONS',
    help: 'also run the functions of `longshore deploy`; unless given, on only under a ServiceAccount of --system-namespace or with --functions none, and never in a dedicated worker or with --pool-credentials',
    parse: (text) => oneOf('on', 'off')(text) === 'on',
  },
} satisfies SettingTable;

export const CLUSTER = {
  kubeconfig: {
    flag: '--kubeconfig <path>',
    variable: 'KUBECONFIG',
    help: "as in kubectl; without one, the pod's service account",
    parse: verbatim,
  },
  context: {
    flag: '--context <name>',
    variable: 'LONGSHORE_CONTEXT',
    help: 'kubeconfig context, in place of the current one',
    parse: verbatim,
  },
  clusterName: {
    flag: '--cluster-name <name>',
    variable: 'LONGSHORE_CLUSTER_NAME',
    help: "name of the cluster in logs, metrics and Redis, in place of the context's",
    parse: matching(/^[!-~]{1,253}$/, 'at most 253 printable ASCII characters, without spaces'),
  },
} satisfies SettingTable;

export const WATCHER = {
  resyncPeriod: {
    flag: '--resync-period <duration>',
    variable: 'LONGSHORE_RESYNC_PERIOD',
    help: 'how often every key runs although nothing changed',
    default: '10h',
    parse: duration('1s'),
  },
  quotas: {
    flag: '--quotas <rules>',
    variable: 'LONGSHORE_QUOTAS',
    help: 'with --hub: the bytes, keys and withheld writes that tenants and their clusters may have, as shop:bytes=1Gi;*/*:keys=50000',
    parse: parseQuotaRules,
  },
} satisfies SettingTable;

export const POOL = {
  concurrency: {
    flag: '--concurrency <number>',
    variable: 'LONGSHORE_CONCURRENCY',
    help: 'runs of each controller at once in this process',
    default: '16',
    parse: integer(1, 10_000),
  },
  clusterShare: {
    flag: '--cluster-share <percent>',
    variable: 'LONGSHORE_CLUSTER_SHARE',
    help: "in a fleet, the most of a controller's runs at once that one cluster may have",
    default: '50',
    parse: (text) => integer(1, 100)(text) / 100,
  },
  shutdownGrace: {
    flag: '--shutdown-grace <duration>',
    variable: 'LONGSHORE_SHUTDOWN_GRACE',
    help: 'how long runs may go on after SIGTERM before they are handed back',
    default: '20s',
    parse: duration('0'),
  },
} satisfies SettingTable;

export const LISTENER = {
  listen: {
    flag: '--listen <host:port>',
    variable: 'LONGSHORE_LISTEN',
    help: `address of the probes and metrics; unless given, ${DEFAULT_LISTEN.host}:${DEFAULT_LISTEN.port}, or a free port when that is taken`,
    parse: listenAddress,
  },
} satisfies SettingTable;

export const TRIGGERS = {
  triggerListen: {
    flag: '--trigger-listen <host:port>',
    variable: 'LONGSHORE_TRIGGER_LISTEN',
    help: `address of the functions' onRequest triggers; unless given, ${DEFAULT_TRIGGER_LISTEN.host}:${DEFAULT_TRIGGER_LISTEN.port}, or a free port when that is taken`,
    parse: listenAddress,
  },
} satisfies SettingTable;

export const LOG = {
  logLevel: {
    flag: '--log-level <level>',
    variable: 'LONGSHORE_LOG_LEVEL',
    help: 'debug, info, warn or error',
    default: 'info',
    parse: oneOf('debug', 'info', 'warn', 'error'),
  },
  logFormat: {
    flag: '--log-format <format>',
    variable: 'LONGSHORE_LOG_FORMAT',
    help: 'json, text, or auto for text on a terminal',
    default: 'auto',
    parse: oneOf('auto', 'json', 'text'),
  },
} satisfies SettingTable;

export const DRAIN = {
  drain: {
    flag: '--drain',
    variable: 'LONGSHORE_DRAIN',
    help: 'run what is due, print the counts as JSON, and exit',
    parse: boolean,
  },
  deadline: {
    flag: '--deadline <duration>',
    variable: 'LONGSHORE_DEADLINE',
    help: 'with --drain: hand back what is unfinished after this long',
    parse: duration('1ms'),
  },
} satisfies SettingTable;

export const IDENTITY = {
  systemNamespace: {
    flag: '--system-namespace <name>',
    variable: 'POD_NAMESPACE',
    help: 'namespace that Longshore runs in',
    default: 'longshore-system',
    parse: dnsLabel,
  },
  serviceAccount: {
    flag: '--service-account <name>',
    variable: 'LONGSHORE_SERVICE_ACCOUNT',
    help: 'ServiceAccount that Longshore runs as',
    default: 'longshore',
    parse: dnsLabel,
  },
} satisfies SettingTable;

export const TABLE_OUTPUT = {
  output: {
    flag: '-o, --output <format>',
    variable: 'LONGSHORE_API_OUTPUT',
    help: 'table or json',
    default: 'table',
    parse: oneOf('table', 'json'),
  },
} satisfies SettingTable;
