import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { readFileSync } from 'node:fs';
import { mkdtemp, rm } from 'node:fs/promises';
import { get } from 'node:https';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import type { ControlPlane } from '../../../infra/sandbox/control-plane.ts';
import type { Admin } from '../../support/admin.ts';
import { GIT_ENV } from '../../support/git.ts';
import type { PulumiFixture } from '../../support/pulumi.ts';

export const NAMESPACE = 'bench';
const STACK = { apiVersion: 'pulumi.com/v1', kind: 'Stack' };
const PATIENCE_MS = 180_000;

/** One way to deploy the project. A stack keeps the file of its own name. */
export interface Side {
  /** Resolves to the outputs. */
  up(name: string, content: string, isNew: boolean): Promise<Record<string, unknown>>;
  destroy(name: string): Promise<void>;
}

type Cli = (...args: string[]) => Promise<string>;

/** `shortest` uses as few commands as the CLI allows. `same` uses those that a Stack runs. */
export function bareSides(pulumi: PulumiFixture, repository: string): Record<'shortest' | 'same', Side> {
  async function inCheckout<T>(stack: string, work: (cli: Cli) => Promise<T>): Promise<T> {
    const directory = await mkdtemp(join(pulumi.world, 'checkout-'));
    await promisify(execFile)('git', ['clone', '--quiet', repository, directory], { env: GIT_ENV });
    const result = await work((...args) => pulumi.cli([...args, '--stack', stack], directory));
    await rm(directory, { recursive: true });
    return result;
  }
  const up = (name: string, content: string) => [
    'up',
    '--yes',
    '--skip-preview',
    `--config=path=${pulumi.config(name).path}`,
    `--config=content=${content}`,
  ];
  const destroy = ['destroy', '--yes', '--skip-preview'];
  return {
    shortest: {
      up: (name, content, isNew) =>
        inCheckout(name, async (cli) => {
          if (isNew) await cli('stack', 'init');
          await cli(...up(name, content));
          return JSON.parse(await cli('stack', 'output', '--json'));
        }),
      async destroy(name) {
        await inCheckout(name, (cli) => cli(...destroy, '--remove'));
      },
    },
    same: {
      up: (name, content) =>
        inCheckout(name, async (cli) => {
          await cli('stack', 'export').catch(() => cli('stack', 'init'));
          await cli(...up(name, content));
          return JSON.parse(await cli('stack', 'export')).deployment.resources[0].outputs;
        }),
      destroy: (name) =>
        inCheckout(name, async (cli) => {
          for (const command of [['stack', 'export'], destroy, ['stack', 'rm', '--yes']])
            await cli(...command);
        }),
    },
  };
}

/** Follows the Stacks with one watch, since polling would take CPU from the side that it measures. */
export function watchStacks({ server, caFile, adminToken }: ControlPlane, onError: (error: Error) => void) {
  const [stacks, changes] = [new Map<string, any>(), new EventEmitter()];
  const url = `${server}/apis/${STACK.apiVersion}/namespaces/${NAMESPACE}/stacks?watch=true&timeoutSeconds=86400`;
  const options = { ca: readFileSync(caFile), headers: { authorization: `Bearer ${adminToken}` } };
  const request = get(url, options, (input) => {
    const lines = createInterface({ input }).on('error', () => {});
    lines.on('line', (line) => {
      const { type, object } = JSON.parse(line);
      if (!object?.metadata?.name) onError(new Error(`The watch failed: ${line}`));
      else stacks.set(object.metadata.name, type === 'DELETED' ? undefined : object);
      changes.emit('change');
    });
  }).on('error', onError);
  return {
    async waitFor(name: string, isDone: (stack: any) => boolean) {
      const signal = AbortSignal.timeout(PATIENCE_MS);
      while (!isDone(stacks.get(name))) {
        await once(changes, 'change', { signal }).catch(() => {
          throw new Error(`Stack ${name} is still at ${JSON.stringify(stacks.get(name)?.status)}`);
        });
      }
      return stacks.get(name);
    },
    close: () =>
      void request
        .off('error', onError)
        .on('error', () => {})
        .destroy(),
  };
}

/** From the write of a Stack until a client that watches sees the result. */
export function stackSide(
  pulumi: PulumiFixture,
  repository: string,
  admin: Admin,
  { waitFor }: ReturnType<typeof watchStacks>,
): Side {
  const passphrase = { type: 'Secret', secret: { name: 'pulumi', key: 'passphrase' } };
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
        (stack) => stack?.status?.lastUpdate?.generation === metadata.generation,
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
