// The settings of the commands for deployed functions. They stand apart, so that `--help` loads none of those.
import { parseSelector } from '../../fleet/enablement.ts';
import { API_CLIENT } from '../../manager/settings/api.ts';
import { FLEET } from '../../manager/settings/fleet.ts';
import { FUNCTIONS, IDENTITY, type SettingTable, TABLE_OUTPUT } from '../../manager/settings/settings.ts';
import { WEBHOOK_ADDRESS } from '../../manager/settings/webhooks.ts';
import { boolean, commaList, dnsLabel, duration, matching, oneOf } from '../../sdk/parsers.ts';
import { CONSENT, DROP_FIELDS, HUB } from '../settings.ts';

const IN_HUB = {
  kubeconfig: HUB.kubeconfig,
  context: HUB.context,
  systemNamespace: IDENTITY.systemNamespace,
};

export const INSTALLATION = {
  accounts: {
    flag: '--accounts <list>',
    variable: 'LONGSHORE_DEPLOY_ACCOUNTS',
    help: 'the ServiceAccounts to give permissions to, each as NAME, or as NAME:ROLE+ROLE for a pod of the chart; found in the hub unless given',
    parse: (text) =>
      commaList(text, 'account').map((entry) => {
        const [name = '', roles] = entry.split(/:(.*)/);
        return { name: dnsLabel(name), roles: roles?.split('+').map(oneOf('watcher', 'worker', 'gateway')) };
      }),
  },
  namespaces: {
    ...FUNCTIONS.namespaces,
    help: 'with --accounts: the namespaces that Longshore is confined to',
  },
  ...WEBHOOK_ADDRESS,
  ...IN_HUB,
} satisfies SettingTable;

/** For every command that changes which versions run. */
export const CHANGE = {
  ...CONSENT,
  timeout: {
    flag: '--timeout <duration>',
    variable: 'LONGSHORE_DEPLOY_TIMEOUT',
    help: 'how long to wait for Longshore to report on it; 0 for not at all',
    default: '30s',
    parse: duration('0'),
  },
  ...INSTALLATION,
} satisfies SettingTable;

const clusters = {
  flag: '--clusters <selector>',
  variable: 'LONGSHORE_DEPLOY_CLUSTERS',
  help: 'only in the clusters with these labels, such as env=staging, as a candidate',
  parse: parseSelector,
};

export const DEPLOY = {
  name: {
    flag: '--name <name>',
    variable: 'LONGSHORE_DEPLOY_NAME',
    help: "the Function's name; that of its first controller unless given",
    parse: dnsLabel,
  },
  clusters,
  observe: {
    flag: '--observe',
    variable: 'LONGSHORE_DEPLOY_OBSERVE',
    help: 'as a candidate that runs beside the current version, and writes nothing',
    parse: boolean,
  },
  output: {
    flag: '-o, --output <format>',
    variable: 'LONGSHORE_DEPLOY_OUTPUT',
    help: 'yaml prints every object, and changes nothing',
    parse: oneOf('yaml'),
  },
  ...DROP_FIELDS,
  ...CHANGE,
  serviceAccount: {
    flag: IDENTITY.serviceAccount.flag,
    variable: IDENTITY.serviceAccount.variable,
    help: 'names the installation, if the system namespace has several',
    parse: dnsLabel,
  },
} satisfies SettingTable;

export const PROMOTE = { clusters, ...DROP_FIELDS, ...CHANGE } satisfies SettingTable;

export const ROLLBACK = {
  to: {
    flag: '--to <digest>',
    variable: 'LONGSHORE_ROLLBACK_TO',
    help: 'an earlier version, as `longshore functions show` lists it',
    parse: matching(/^(sha256:)?[0-9a-f]{6,64}$/, 'at least the first 6 digits of a digest'),
  },
  ...CHANGE,
} satisfies SettingTable;

export const FUNCTIONS_READ = { ...TABLE_OUTPUT, ...IN_HUB } satisfies SettingTable;

export const FUNCTIONS_DIFF = { ...TABLE_OUTPUT, ...API_CLIENT } satisfies SettingTable;

export const FUNCTIONS_REMOVE = {
  ...CONSENT,
  ...INSTALLATION,
  allowedServers: {
    ...FLEET.allowedServers,
    help: "as the installation's, for the members that are searched",
  },
  credentialProfiles: { ...FLEET.credentialProfiles, help: "as the installation's" },
} satisfies SettingTable;
