/**
 * Resolves sources and inputs inside real reconciles, under the least permissions, and hands the test what came of
 * it. No Pulumi runs. A Stack is only passed in, so a test can try many in a moment.
 */
import { readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { ConfigMap, type Context, defineController, Secret } from 'longshore';
import { expect } from 'vitest';
import { Program, Stack } from '../../../../functions/stack/resources.ts';
import { fetchSource } from '../../../../functions/stack/sources/fetch.ts';
import { FLUX_PERMISSION, sourceOf } from '../../../../functions/stack/sources/index.ts';
import { readSourceSettings } from '../../../../functions/stack/sources/settings.ts';
import { createScratchDirectory } from '../../../../infra/os/scratch-directory.ts';
import { type Files, gitRepository } from '../../../support/git.ts';
import { type Harness, startHarness } from '../../../support/harness.ts';

export const NAMESPACE = 'team';

export const PROJECT = { 'Pulumi.yaml': 'name: site\n' };

export const stackOf = (spec: object, status?: object): any => ({
  ...Stack.of({ metadata: { name: 'site', namespace: NAMESPACE }, spec: { stack: 'dev', ...spec } }),
  status,
});

export const secretRef = (name: string, key: string, namespace?: string) => ({
  type: 'Secret',
  secret: { name, key, ...(namespace && { namespace }) },
});

export const literal = (value: string) => ({ type: 'Literal', literal: { value } });

/** Resolves to a function that calls `work` in a reconcile of its own. */
async function startRuns(harness: Harness) {
  const works = new Map<string, (ctx: Context) => Promise<void>>();
  const controller = defineController({
    name: 'sources',
    for: ConfigMap,
    readsLive: [Secret, Program],
    permissions: [FLUX_PERMISSION],
    async reconcile({ metadata: { name } }, ctx) {
      const work = works.get(name);
      works.delete(name);
      await work?.(ctx);
    },
  });
  // The second namespace is watched too, so only the function's own check keeps a Stack out of it.
  const app = await harness.install([controller], { namespaces: [NAMESPACE, 'other'] });
  await app.start();
  let runs = 0;
  return <T>(work: (ctx: Context) => Promise<T>) =>
    new Promise<T>((resolve, reject) => {
      const name = `run-${++runs}`;
      works.set(name, (ctx) => work(ctx).then(resolve, reject));
      harness.admin.apply(ConfigMap.of({ metadata: { name, namespace: NAMESPACE } })).catch(reject);
    });
}

/** Fetches a revision into a directory of the run. */
export async function fetchRevision(revision, ctx, settings) {
  const root = await ctx.tempDir();
  return { root, projectDir: await fetchSource(await revision.origin(), root, ctx, settings) };
}

export const projectFileIn = (directory: string) => readFileSync(join(directory, 'Pulumi.yaml'), 'utf8');

/** Expects a StackProblem, and returns its message. */
export async function problemOf(
  work: Promise<unknown>,
  reason = 'SourceUnavailable',
  retry = reason === 'SourceUnavailable',
) {
  const error: any = await work.then(
    () => 'no problem',
    (thrown) => thrown,
  );
  expect(error).toMatchObject({ name: 'StackProblem', reason, retry });
  return error.message as string;
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

export async function startRig() {
  const harness = await startHarness();
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-sources-'));
  const run = await startRuns(harness);
  const usual = readSourceSettings({ LONGSHORE_STACK_LOCAL_REPOSITORIES: scratch.path });
  const settings = { ...usual, knownHosts: join(scratch.path, 'no-such-file'), artifactHosts: ['127.0.0.1'] };
  let repositories = 0;
  return {
    admin: harness.admin,
    directory: scratch.path,
    settings,
    run,
    repository(files: Files = PROJECT, initFlags?: string[]) {
      const name = `repository-${++repositories}`;
      return { name, ...gitRepository(join(scratch.path, name), files, initFlags) };
    },
    secret: (name: string, stringData: Record<string, string>, namespace = NAMESPACE) =>
      harness.admin.apply(Secret.of({ metadata: { name, namespace }, stringData })),
    revision: (spec: object, changes: object = {}, status?: object) =>
      run(async (ctx) => sourceOf(stackOf(spec, status)).resolve(ctx, { ...settings, ...changes })),
    /** Resolves to what `look` makes of the files, which go when the run ends. */
    fetch: (
      spec: object,
      changes: object = {},
      look: (projectDir: string, root: string) => any = projectFileIn,
    ) =>
      run(async (ctx) => {
        const changed = { ...settings, ...changes };
        const revision = await sourceOf(stackOf(spec)).resolve(ctx, changed);
        const { projectDir, root } = await fetchRevision(revision, ctx, changed);
        return look(projectDir, root);
      }),
    async stop() {
      await harness.stop();
      await scratch.remove();
    },
  };
}
