/**
 * The real Pulumi CLI, offline, with a file:// backend and the Python project in pulumi-site/. Its configuration:
 *
 *   path      the file that it keeps. Without it there is no resource, and a run costs half as much
 *   content   that file's text, and an output. Default: hello
 *   token     becomes a secret output
 *   report    a file that gets the program's environment and configuration, as JSON
 *   crash     makes the program throw this text
 */
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { pulumiPrograms } from './pulumi-programs.ts';
import { until } from './until.ts';

/** Several Pulumi runs share two cores with the other test files. */
export const PATIENCE_MS = 300_000;
const SITE = fileURLToPath(new URL('pulumi-site', import.meta.url));

export type PulumiFixture = Awaited<ReturnType<typeof pulumiFixture>>;

export async function pulumiFixture() {
  const bin = await pulumiPrograms();
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-pulumi-'));
  const [state, world] = ['state', 'world'].map((name) => join(scratch.path, name)) as [string, string];
  for (const directory of [state, world]) mkdirSync(directory);

  const files = Object.fromEntries(
    ['Pulumi.yaml', '__main__.py'].map((name) => [name, readFileSync(join(SITE, name), 'utf8')]),
  );
  const [backend, passphrase] = [`file://${state}`, 'correct horse battery'];
  const read = (name: string) =>
    existsSync(join(world, name)) ? readFileSync(join(world, name), 'utf8') : undefined;
  const steps = (name: string) => (read(`${name}.log`) ?? '').split('\n').filter(Boolean);
  let projects = 0;

  /** A new copy of the project, with other or further files. */
  function project(changes: Record<string, string> = {}): string {
    const directory = join(scratch.path, `project-${++projects}`);
    mkdirSync(directory);
    for (const [name, text] of Object.entries({ ...files, ...changes }))
      writeFileSync(join(directory, name), text);
    return directory;
  }

  /** What the bare CLI needs. */
  const cliEnv = {
    PATH: `${bin}:${process.env.PATH}`,
    HOME: scratch.path,
    PULUMI_BACKEND_URL: backend,
    PULUMI_CONFIG_PASSPHRASE: passphrase,
    PULUMI_SKIP_UPDATE_CHECK: 'true',
    PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: 'true',
  };

  return {
    /** A worker's settings. */
    env: {
      LONGSHORE_PULUMI: join(bin, 'pulumi'),
      LONGSHORE_STACK_STATE_DIRS: state,
      LONGSHORE_STACK_INSTALL: 'false',
    },
    backend,
    /** For PULUMI_CONFIG_PASSPHRASE. */
    passphrase,
    files,
    project,
    world,
    /** The configuration that keeps a file of this name. */
    config: (name: string) => ({ path: join(world, name) }),
    read,
    /** Each `create`, `update` and `delete` of that file that has begun. */
    steps,
    creations: (name: string) => steps(name).filter((verb) => verb === 'create').length,
    /** Makes the next step on that file wait. */
    hold(name: string) {
      const [marker, before] = [join(world, `${name}.hold`), steps(name).length];
      writeFileSync(marker, '');
      return {
        reached: () => until(() => assert.ok(steps(name).length > before, `no step on ${name}`), PATIENCE_MS),
        release: () => rmSync(marker, { force: true }),
      };
    },
    /** Makes steps on that file fail, until the result is called. */
    fail(name: string, message: string) {
      writeFileSync(join(world, `${name}.fail`), message);
      return () => rmSync(join(world, `${name}.fail`));
    },
    hasStack: (stack: string) => existsSync(join(state, '.pulumi/stacks/site', `${stack}.json`)),
    /** The ids of the backend's locks on a stack. */
    locks(stack: string): string[] {
      const directory = join(state, '.pulumi/locks/organization/site', stack);
      const names = existsSync(directory) ? readdirSync(directory) : [];
      return names.filter((name) => name.endsWith('.json')).map((name) => name.slice(0, -'.json'.length));
    },
    cliEnv,
    /** Runs the bare CLI, and resolves to its output. */
    async cli(args: string[], cwd = project()): Promise<string> {
      const command = ['--non-interactive', ...args];
      return (await promisify(execFile)(join(bin, 'pulumi'), command, { cwd, env: cliEnv })).stdout;
    },
    close: () => scratch.remove(),
  };
}
