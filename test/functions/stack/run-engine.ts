// Calls the Pulumi engine with a run's real programs and directories, and no cluster.
import { type PulumiRequest, readPulumiSettings, runPulumi } from '../../../functions/stack/pulumi/index.ts';
import { localLeaseStore, RunResources } from '../../../worker/reconcile/run-resources.ts';
import type { PulumiFixture } from '../../support/pulumi.ts';

export type Changes = Partial<Omit<PulumiRequest, 'inputs'>> &
  Partial<PulumiRequest['inputs']> & {
    settings?: Record<string, string>;
    passphraseFile?: string;
    isInPod?: boolean;
  };

/** `commands` gains the arguments of each call of the CLI. */
export async function runEngine(pulumi: PulumiFixture, stack: string, changes: Changes = {}) {
  const {
    config = {},
    secrets = {},
    env,
    sensitive = [],
    settings,
    passphraseFile,
    isInPod = false,
    ...rest
  } = changes;
  const key: Record<string, string> = passphraseFile
    ? { PULUMI_CONFIG_PASSPHRASE_FILE: passphraseFile }
    : { PULUMI_CONFIG_PASSPHRASE: pulumi.passphrase };
  const [abort, commands] = [new AbortController(), [] as string[][]];
  const quiet = () => {};
  const log = { debug: quiet, info: quiet, warn: quiet, error: quiet };
  const { signal } = abort;
  const controller: any = { name: 'stack' };
  const resources = new RunResources({
    leaseStore: localLeaseStore(),
    controller,
    log,
    signal,
    waits: new Set(),
  });
  const methods = resources.methods();
  const exec: typeof methods.exec = (program, args, options) => {
    commands.push(args!.slice(1));
    return methods.exec(program, args, options);
  };
  try {
    const outcome = await runPulumi(
      { ...methods, exec, log, signal, cluster: { name: 'default' } as any },
      { ...readPulumiSettings({ ...pulumi.env, ...settings }), isInPod },
      {
        operation: 'up',
        namespace: 'default',
        project: rest.project ?? pulumi.project(),
        stack,
        backend: pulumi.backend,
        inputs: { config, secrets, sensitive, env: { ...key, ...env } },
        saveClaims: async () => {},
        ...rest,
      },
    );
    return { ...outcome, commands } as typeof outcome & { commands: string[][] } & Record<string, any>;
  } finally {
    abort.abort();
    await resources.close();
  }
}
