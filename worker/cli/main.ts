#!/usr/bin/env node
import { Command, Option } from 'commander';
import { messageOf } from '../../infra/telemetry/message.ts';
import { DEV } from './dev/settings.ts';
import { keepHeapSmall } from './lifetime.ts';
import { hideCredentials } from './output.ts';
import { REDIS } from './redis-settings.ts';
import type { Given, Setting, SettingTable } from './setting.ts';
import { CLUSTER, DRAIN, FUNCTIONS, IDENTITY, LISTENER, LOG, OUTPUT, POOL, WATCHER } from './settings.ts';
import { VERSION } from './version.ts';
import { CERTIFICATE_SOURCE, WEBHOOK_ADDRESS, WEBHOOKS } from './webhook-settings.ts';

interface CommandSpec {
  summary: string;
  settings: SettingTable;
  /** The exit code of any error. Default: 1. */
  errorCode?: number;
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
  summary: 'start a sandbox control plane and Redis, run every role, and reload on save',
  settings: DEV,
  load: async () => (await import('./commands/dev.ts')).dev,
});
define(program, 'run', {
  summary: 'run every role in one process, with a private Redis unless one is given',
  settings: { ...FUNCTIONS, ...CLUSTER, ...WATCHER, ...POOL, ...WEBHOOKS, ...LISTENER, ...LOG, ...REDIS },
  load: async () => (await import('./commands/run.ts')).run,
});
define(program, 'watch', {
  summary: "mirror the cluster's changes into Redis, and queue the keys that they affect",
  settings: { ...FUNCTIONS, ...CLUSTER, ...WATCHER, ...LISTENER, ...LOG, ...REDIS },
  load: async () => (await import('./commands/watch.ts')).watch,
});
define(program, 'work', {
  summary: 'reconcile queued keys',
  settings: { ...FUNCTIONS, ...CLUSTER, ...POOL, ...DRAIN, ...LISTENER, ...LOG, ...REDIS },
  load: async () => (await import('./commands/work.ts')).work,
});
define(program, 'serve', {
  summary: 'answer and register the admission and conversion webhooks',
  settings: { ...FUNCTIONS, ...CLUSTER, ...WEBHOOKS, ...LISTENER, ...LOG },
  load: async () => (await import('./commands/serve.ts')).serve,
});
define(program, 'plan', {
  summary: 'show what would change and write nothing; exits 0 for no change, 1 for changes, 2 for an error',
  settings: { ...FUNCTIONS, ...CLUSTER, ...OUTPUT, ...LOG },
  errorCode: 2,
  load: async () => (await import('./commands/plan.ts')).plan,
});

define(program, 'init <directory>', {
  summary: 'scaffold a project with a controller and its test',
  settings: {},
  async load() {
    const { init } = await import('./commands/init.ts');
    return (_given, [directory = '']) => init(directory);
  },
});

const manifests = program
  .command('manifests')
  .description("print YAML generated from the functions' definitions");
define(manifests, 'crds', {
  summary: 'print the CustomResourceDefinitions',
  settings: { ...FUNCTIONS, ...WEBHOOK_ADDRESS, ...CERTIFICATE_SOURCE, ...IDENTITY },
  load: async () => (await import('./commands/manifests.ts')).crds,
});
define(manifests, 'rbac', {
  summary: 'print the least permissions that the functions need',
  settings: { ...FUNCTIONS, ...IDENTITY, webhookCertDir: CERTIFICATE_SOURCE.webhookCertDir },
  load: async () => (await import('./commands/manifests.ts')).rbac,
});
define(manifests, 'webhooks', {
  summary: 'print the webhook configurations',
  settings: { ...FUNCTIONS, ...WEBHOOK_ADDRESS, ...CERTIFICATE_SOURCE, ...IDENTITY },
  load: async () => (await import('./commands/manifests.ts')).webhooks,
});

// A failed write reaches `print` through its callback.
process.stdout.on('error', () => undefined);
keepHeapSmall();
await program.parseAsync();

function define(parent: Command, name: string, spec: CommandSpec): void {
  const { summary, settings, errorCode = 1 } = spec;
  const command = parent.command(name).description(summary);
  const variablesOnly: string[] = [];
  for (const [key, setting] of Object.entries(settings)) {
    if (!setting.flag) variablesOnly.push(`  ${setting.variable.padEnd(25)}${setting.help}`);
    else command.addOption(optionOf(setting.flag, setting).helpGroup(key in REDIS ? 'Redis:' : 'Options:'));
  }
  if (variablesOnly.length > 0) {
    command.addHelpText('after', `\nVariables without a flag:\n${variablesOnly.join('\n')}`);
  }
  command.exitOverride(({ exitCode }) => process.exit(exitCode && errorCode));
  command.action(async () => {
    // A function may leave timers or sockets open, so the process is ended and not left to run dry.
    try {
      const execute = await spec.load();
      process.exit((await execute(command.opts(), command.args)) ?? 0);
    } catch (error) {
      process.stderr.write(`error: ${hideCredentials(messageOf(error))}\n`, () => process.exit(errorCode));
    }
  });
}

function optionOf(flag: string, { help, variable, default: text }: Setting): Option {
  return new Option(flag, `${help} (${text ? `default: ${text}, ` : ''}env: ${variable})`);
}
