// The settings that each command reads. They stand apart from the commands, so that `--help` loads none of those.
// `REDIS` is in no table here, because `readRedisSettings` reads it as a whole.
import { AGENTS } from '../manager/settings/agents.ts';
import { API, API_CLIENT } from '../manager/settings/api.ts';
import { FLEET } from '../manager/settings/fleet.ts';
import {
  CLUSTER,
  DEPLOYED,
  DRAIN,
  FUNCTIONS,
  IDENTITY,
  LISTENER,
  LOG,
  POOL,
  type SettingTable,
  TABLE_OUTPUT,
  TRIGGERS,
  WATCHER,
} from '../manager/settings/settings.ts';
import {
  CERTIFICATE_SOURCE,
  MEMBER_WEBHOOKS,
  WEBHOOK_ADDRESS,
  WEBHOOKS,
} from '../manager/settings/webhooks.ts';
import { boolean, oneOf, verbatim } from '../sdk/parsers.ts';

const INSTALLATION = { ...FUNCTIONS, ...CLUSTER, ...FLEET };

const PROCESS = { ...FUNCTIONS, ...DEPLOYED, ...CLUSTER, ...FLEET };

export const RUN = {
  ...PROCESS,
  ...WATCHER,
  ...POOL,
  ...WEBHOOKS,
  ...AGENTS,
  ...LISTENER,
  ...TRIGGERS,
  ...API,
  ...LOG,
};
export const WATCH = { ...PROCESS, ...WATCHER, ...LISTENER, ...LOG };
export const WORK = { ...PROCESS, ...POOL, ...DRAIN, ...LISTENER, ...LOG };
export const SERVE = { ...PROCESS, ...WEBHOOKS, ...AGENTS, ...LISTENER, ...TRIGGERS, ...API, ...LOG };

export const PLAN = {
  ...INSTALLATION,
  output: {
    flag: '-o, --output <format>',
    variable: 'LONGSHORE_OUTPUT',
    help: 'diff or json',
    default: 'diff',
    parse: oneOf('diff', 'json'),
  },
  ...LOG,
} satisfies SettingTable;

/** For `manifests crds` and `manifests webhooks`. */
export const REGISTRATION = {
  ...FUNCTIONS,
  ...DEPLOYED,
  ...WEBHOOK_ADDRESS,
  ...CERTIFICATE_SOURCE,
  ...IDENTITY,
};

/** For `manifests rbac`. */
export const PERMISSIONS = {
  ...FUNCTIONS,
  ...DEPLOYED,
  member: {
    flag: '--member',
    variable: 'LONGSHORE_MEMBER',
    help: 'print what Longshore needs in a member of a fleet, in place of its own cluster',
    parse: boolean,
  },
  webhooks: MEMBER_WEBHOOKS,
  ...FLEET,
  webhookCertDir: CERTIFICATE_SOURCE.webhookCertDir,
};

const SELECTION = {
  tenant: {
    flag: '--tenant <namespace>',
    variable: 'LONGSHORE_TENANT',
    help: "only this tenant's clusters",
    parse: verbatim,
  },
  controller: {
    flag: '--controller <name>',
    variable: 'LONGSHORE_CONTROLLER',
    help: "only this controller's keys",
    parse: verbatim,
  },
  namespace: {
    flag: '-n, --namespace <name>',
    variable: 'LONGSHORE_OBJECT_NAMESPACE',
    help: 'the namespace of the object that is named',
    parse: verbatim,
  },
  ...TABLE_OUTPUT,
} satisfies SettingTable;

const failing = {
  flag: '--failing',
  variable: 'LONGSHORE_FAILING',
  parse: boolean,
};

export const STATUS = {
  failing: { ...failing, help: 'list the failing keys, with their last errors' },
  state: {
    flag: '--state <state>',
    variable: 'LONGSHORE_STATE',
    help: 'list the objects that are failing, not-ready, progressing or waiting',
    parse: oneOf('failing', 'not-ready', 'progressing', 'waiting'),
  },
  find: {
    flag: '--find <text>',
    variable: 'LONGSHORE_FIND',
    help: 'list the objects with this in their name, in either case',
    parse: verbatim,
  },
  observed: {
    flag: '--observed',
    variable: 'LONGSHORE_OBSERVED',
    help: 'list what an observed cluster would change',
    parse: boolean,
  },
  ...SELECTION,
  ...API_CLIENT,
} satisfies SettingTable;

export const REQUEUE = {
  failing: { ...failing, help: 'only the keys whose last run failed' },
  ...SELECTION,
  ...API_CLIENT,
} satisfies SettingTable;
