import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import type { Admin } from '../../support/admin.ts';
import { GIT_ENV } from '../../support/git.ts';
import type { PulumiFixture } from '../../support/pulumi.ts';
import { until } from '../../support/until.ts';

export const NAMESPACE = 'bench';
const STACK = { apiVersion: 'pulumi.com/v1', kind: 'Stack' };
const PATIENCE_MS = 180_000;

/** One way to deploy the project. A stack keeps the file of its own name. */
export interface Side {
  /** Resolves to the outputs. */
  up(name: string, content: string, isNew: boolean): Promise<Record<string, unknown>>;
  destroy(name: string): Promise<void>;
}

/** What a script would do, in as few commands as the CLI allows. */
export function bareSide(pulumi: PulumiFixture, repository: string): Side {
  async function inCheckout<T>(
    work: (cli: (...args: string[]) => Promise<string>) => Promise<T>,
  ): Promise<T> {
    const directory = await mkdtemp(join(pulumi.world, 'checkout-'));
    await promisify(execFile)('git', ['clone', '--quiet', repository, directory], { env: GIT_ENV });
    const result = await work((...args) => pulumi.cli(args, directory));
    await rm(directory, { recursive: true });
    return result;
  }
  return {
    up: (name, content, isNew) =>
      inCheckout(async (cli) => {
        if (isNew) await cli('stack', 'init', name);
        const config = [`--config=path=${pulumi.config(name).path}`, `--config=content=${content}`];
        await cli('up', '--yes', '--skip-preview', '--stack', name, ...config);
        return JSON.parse(await cli('stack', 'output', '--json', '--stack', name));
      }),
    destroy: (name) =>
      inCheckout(
        async (cli) => void (await cli('destroy', '--yes', '--skip-preview', '--remove', '--stack', name)),
      ),
  };
}

/** From the write of a Stack until a client that polls sees the result. */
export function stackSide(pulumi: PulumiFixture, repository: string, admin: Admin): Side {
  const passphrase = { type: 'Secret', secret: { name: 'pulumi', key: 'passphrase' } };
  const waitFor = (name: string, isDone: (stack: any) => boolean) =>
    until(async () => {
      const stack = await admin.get(STACK, `${NAMESPACE}/${name}`);
      if (!isDone(stack)) throw new Error(`Stack ${name} is at ${JSON.stringify(stack?.status)}`);
      return stack;
    }, PATIENCE_MS);
  return {
    async up(name, content) {
      const spec = {
        stack: name,
        backend: pulumi.backend,
        projectRepo: repository,
        branch: 'main',
        config: { ...pulumi.config(name), content },
        envRefs: { PULUMI_CONFIG_PASSPHRASE: passphrase },
        destroyOnFinalize: true,
      };
      const { metadata } = await admin.apply({ ...STACK, metadata: { name, namespace: NAMESPACE }, spec });
      const { status } = await waitFor(
        name,
        (stack) => stack.status?.lastUpdate?.generation === metadata.generation,
      );
      assert.equal(status.lastUpdate.state, 'succeeded', status.lastUpdate.message);
      return status.outputs;
    },
    async destroy(name) {
      await admin.delete(STACK, `${NAMESPACE}/${name}`);
      await waitFor(name, (stack) => !stack);
    },
  };
}
