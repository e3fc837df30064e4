#!/usr/bin/env node
// The `longshore` command: its subcommands, their flags and their exit codes. A command's module is imported only
// when it runs, so `--help` loads nothing but the tables of settings.
import { Command, Option } from 'commander';
import { holdsEnded } from '../../infra/os/exit-hold.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { keepHeapSmall } from '../manager/lifetime.ts';
import { AGENT } from '../manager/settings/agents.ts';
import { FLEET } from '../manager/settings/fleet.ts';
import { REDIS } from '../manager/settings/redis.ts';
import {
  FUNCTIONS,
  type Given,
  IDENTITY,
  readSettings,
  type Setting,
  type SettingTable,
} from '../manager/settings/settings.ts';
import { VERSION } from '../model/release.ts';
import {
  DEPLOY,
  FUNCTIONS_DIFF,
  FUNCTIONS_READ,
  FUNCTIONS_REMOVE,
  PROMOTE,
  ROLLBACK,
} from '../tools/deploy/settings.ts';
import { hideCredentials } from '../tools/output.ts';
import {
  BUILD,
  CLUSTER_ADD,
  CLUSTER_INIT,
  CLUSTER_LIST,
  CLUSTER_SYNC,
  DEV,
  DOCTOR,
  GENERATE_SECRETS,
  HUB,
  IMPORT,
  TENANT_ADD,
} from '../tools/settings.ts';
import { PERMISSIONS, PLAN, REGISTRATION, REQUEUE, RUN, SERVE, STATUS, WATCH, WORK } from './settings.ts';

interface CommandSpec {
  summary: string;
  settings: SettingTable;
  /** The exit code of any error. Default: 1. */
  errorCode?: number;
  /** It runs if no other subcommand of its parent is named. */
  isDefault?: boolean;
  /** Imports the command, which resolves to its exit code, or to nothing for 0. */
  load(): Promise<(given: Given, operands: string[]) => Promise<number | void>>;
}

const program = new Command('longshore')
  .description('Runs Kubernetes controllers as functions on a queue.')
  .version(VERSION)
  .configureOutput({
    // An unknown option is repeated with its value, which may be a password.
    outputError: (text, write) => write(hideCredentials(text.replace(/(unknown option '[^=']*)=.*'/, "$1'"))),
  });

define(program, 'dev', {
  summary: 'start a sandbox of one or more clusters, run every role, and reload on save',
  settings: DEV,
  async load() {
    const { dev } = await import('../tools/dev/dev.ts');
    return (given) => dev(readSettings(DEV, given, process.env));
  },
});
define(program, 'run', {
  summary: 'run every role in one process, with a private Redis unless one is given',
  settings: { ...RUN, ...REDIS },
  load: async () => (await import('./commands/roles.ts')).run,
});
define(program, 'watch', {
  summary: "mirror the cluster's changes into Redis, and queue the keys that they affect",
  settings: { ...WATCH, ...REDIS },
  load: async () => (await import('./commands/roles.ts')).watch,
});
define(program, 'work', {
  summary: 'reconcile queued keys',
  settings: { ...WORK, ...REDIS },
  load: async () => (await import('./commands/roles.ts')).work,
});
define(program, 'serve', {
  summary: 'serve the API, the console and the webhooks',
  settings: { ...SERVE, ...REDIS },
  load: async () => (await import('./commands/roles.ts')).serve,
});
define(program, 'agent', {
  summary: 'in a member that the hub cannot dial: dial out to the gateways, and carry their requests',
  settings: AGENT,
  load: async () => (await import('./commands/agent.ts')).agent,
});
define(program, 'plan', {
  summary: 'show what would change and write nothing; exits 0 for no change, 1 for changes, 2 for an error',
  settings: PLAN,
  errorCode: 2,
  load: async () => (await import('./commands/plan.ts')).plan,
});
define(program, 'status [cluster] [object]', {
  summary:
    'show what is wrong in the fleet or a cluster, or the timeline of an object or a key; exits 0 if healthy, 1 if not, 2 for an error',
  settings: STATUS,
  errorCode: 2,
  load: async () => (await import('./commands/status.ts')).status,
});
define(program, 'requeue [cluster] [object]', {
  summary: 'run keys again: one, all of an object, a controller or a cluster, or those that fail',
  settings: REQUEUE,
  load: async () => (await import('./commands/status.ts')).requeue,
});
define(program, 'doctor', {
  summary:
    'check Redis, reachability, permissions, CRDs and expiry; exits 0 if sound, 1 if not, 2 if it cannot check',
  settings: { ...DOCTOR, ...REDIS },
  errorCode: 2,
  load: async () => (await import('./commands/doctor.ts')).doctor,
});

define(program, 'deploy <module>', {
  summary: 'bundle a function, and have the running installation take it up',
  settings: DEPLOY,
  load: async () => (await import('./commands/deploy.ts')).deploy,
});
define(program, 'promote <function>', {
  summary: "make a deployed function's candidate its current version",
  settings: PROMOTE,
  load: async () => (await import('./commands/deploy.ts')).promote,
});
define(program, 'rollback <function>', {
  summary: "drop a deployed function's candidate, or else go back one version",
  settings: ROLLBACK,
  load: async () => (await import('./commands/deploy.ts')).rollback,
});

const functions = program.command('functions').description('list, show and remove the deployed functions');
define(functions, 'list', {
  summary: 'list the deployed functions',
  settings: FUNCTIONS_READ,
  load: async () => (await import('./commands/deploy.ts')).list,
});
define(functions, 'show [function]', {
  summary:
    'show which version runs where, or list them all; exits 0 if it works everywhere, 1 if not, 2 for an error',
  settings: FUNCTIONS_READ,
  errorCode: 2,
  isDefault: true,
  load: async () => (await import('./commands/deploy.ts')).describe,
});
define(functions, 'diff <function>', {
  summary:
    'list what a candidate in observe mode would write; exits 0 for nothing, 1 otherwise, 2 for an error',
  settings: FUNCTIONS_DIFF,
  errorCode: 2,
  load: async () => (await import('./commands/status.ts')).candidateDiff,
});
define(functions, 'remove <function>', {
  summary: 'stop a function, and delete nothing that it made',
  settings: FUNCTIONS_REMOVE,
  load: async () => (await import('./commands/deploy.ts')).remove,
});

const cluster = program.command('cluster').description("change a fleet's registrations, straight in its hub");
define(cluster, 'init', {
  summary: "prepare the hub: its system namespace, its mode and the functions' CRDs",
  settings: CLUSTER_INIT,
  load: async () => (await import('./commands/cluster.ts')).init,
});
define(cluster, 'add <name>', {
  summary: 'make least-privilege credentials in a cluster and register it; run it again to update and rotate',
  settings: CLUSTER_ADD,
  load: async () => (await import('./commands/cluster.ts')).add,
});
define(cluster, 'sync [name...]', {
  summary: "bring members' roles and CRDs up to date, and leave their tokens; exits 1 if any member fails",
  settings: CLUSTER_SYNC,
  load: async () => (await import('./commands/cluster-sync.ts')).sync,
});
define(cluster, 'list', {
  summary: 'list the registered clusters',
  settings: CLUSTER_LIST,
  load: async () => (await import('./commands/cluster.ts')).list,
});
for (const [name, mode, summary] of [
  ['pause', 'paused', 'run nothing in a cluster'],
  ['observe', 'observe', 'run the functions for a cluster, and show their writes without sending them'],
  ['resume', 'active', 'end a pause, or observe-only'],
] as const) {
  define(cluster, `${name} <name>`, {
    summary,
    settings: HUB,
    load: async () => (await import('./commands/cluster.ts')).modeSetter(mode),
  });
}
define(cluster, 'remove <name>', {
  summary: 'take a cluster out of the fleet, and delete nothing in it',
  settings: HUB,
  load: async () => (await import('./commands/cluster.ts')).remove,
});

const tenant = program.command('tenant').description("set up a fleet's tenants, straight in its hub");
define(tenant, 'add <name>', {
  summary: "make a tenant's namespace, and give subjects access to it; run it again to add more",
  settings: TENANT_ADD,
  load: async () => (await import('./commands/tenant.ts')).add,
});

define(program, 'init <directory>', {
  summary: 'scaffold a project with a controller and its test',
  settings: {},
  async load() {
    const { init } = await import('../tools/init/init.ts');
    return (_given, [directory = '']) => init(directory);
  },
});

define(program, 'import <source...>', {
  summary:
    'print typed kinds in TypeScript for the CRDs of a file, a directory or - (stdin), or for PLURAL.GROUP in the cluster',
  settings: IMPORT,
  async load() {
    const { importKinds } = await import('../tools/import/import.ts');
    return (given, sources) => importKinds(readSettings(IMPORT, given, process.env), sources);
  },
});

define(program, 'build', {
  summary: "write a folder with the project's Dockerfile, chart and values, and print how to deploy it",
  settings: BUILD,
  async load() {
    const { build } = await import('../tools/build/build.ts');
    return (given) => build(readSettings(BUILD, given, process.env));
  },
});
define(program, 'generate-secrets <name/key...>', {
  summary: 'give each key of an existing Secret a random value, unless it has one; the chart runs this',
  settings: GENERATE_SECRETS,
  async load() {
    const { generateSecrets } = await import('../tools/generate-secrets.ts');
    return (given, targets) => generateSecrets(readSettings(GENERATE_SECRETS, given, process.env), targets);
  },
});

const manifests = program
  .command('manifests')
  .description("print YAML generated from the functions' definitions");
define(manifests, 'crds', {
  summary: 'print the CustomResourceDefinitions',
  settings: REGISTRATION,
  load: async () => (await import('./commands/manifests.ts')).crds,
});
define(manifests, 'rbac', {
  summary: 'print the least permissions that the functions need',
  settings: PERMISSIONS,
  load: async () => (await import('./commands/manifests.ts')).rbac,
});
define(manifests, 'webhooks', {
  summary: 'print the webhook configurations',
  settings: REGISTRATION,
  load: async () => (await import('./commands/manifests.ts')).webhooks,
});
define(manifests, 'values', {
  summary: 'print the values with which the Helm chart runs your own functions',
  settings: FUNCTIONS,
  load: async () => (await import('./commands/manifests.ts')).values,
});

// A failed write reaches `print` through its callback.
process.stdout.on('error', () => undefined);
keepHeapSmall();
await program.parseAsync();

function define(parent: Command, name: string, spec: CommandSpec): void {
  const { summary, settings, errorCode = 1, isDefault } = spec;
  const command = parent.command(name, { isDefault }).description(summary);
  const variablesOnly: string[] = [];
  for (const [key, setting] of Object.entries(settings)) {
    if (!setting.flag) variablesOnly.push(`  ${setting.variable.padEnd(25)}${setting.help}`);
    else command.addOption(optionOf(setting.flag, setting).helpGroup(groupOf(key, setting)));
  }
  if (variablesOnly.length > 0) {
    command.addHelpText('after', `\nVariables without a flag:\n${variablesOnly.join('\n')}`);
  }
  command.exitOverride(({ exitCode }) => process.exit(exitCode && errorCode));
  command.action(async () => {
    // A function may leave timers or sockets open, so the process is ended explicitly.
    try {
      const execute = await spec.load();
      process.exit((await execute(command.opts(), command.args).finally(holdsEnded)) ?? 0);
    } catch (error) {
      process.stderr.write(`error: ${hideCredentials(messageOf(error))}\n`, () => process.exit(errorCode));
    }
  });
}

function optionOf(flag: string, { help, variable, default: text }: Setting): Option {
  return new Option(flag, `${help} (${text ? `default: ${text}, ` : ''}env: ${variable})`);
}

function groupOf(key: string, setting: Setting): string {
  if (key in REDIS) return 'Redis:';
  return setting === (FLEET as SettingTable)[key] && !(key in IDENTITY) ? 'Fleet:' : 'Options:';
}
