// `npm run check:package` proves that Longshore works after each kind of install, on each given Node.
import assert from 'node:assert/strict';
import { mkdtempSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { Command, Option } from 'commander';
import { type ControlPlane, startControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { installGlobally, installLocally, makeSources } from './installs.ts';
import { Shell } from './shell.ts';
import { type Installation, useDev, useFunctions, useProjectTest, useRun, useTypes } from './uses.ts';

const WAYS = {
  'tarball-local': { source: 'tarball', install: installLocally },
  'tarball-global': { source: 'tarball', install: installGlobally },
  'git-local': { source: 'git', install: installLocally },
  'git-global': { source: 'git', install: installGlobally },
} as const;

const options = new Command('check:package')
  .option('--node <program...>', 'each Node to check on, with its npm beside it', [process.execPath])
  .addOption(
    new Option('--way <name...>', 'how to install').choices(Object.keys(WAYS)).default(Object.keys(WAYS)),
  )
  .parse()
  .opts<{ node: string[]; way: (keyof typeof WAYS)[] }>();

async function step<T>(title: string, action: () => Promise<T>): Promise<T> {
  const start = performance.now();
  const result = await action();
  console.log(`  ok  ${title} (${Math.round((performance.now() - start) / 1000)} s)`);
  return result;
}

async function use(installation: Installation, plane: ControlPlane): Promise<void> {
  const { shell, program, cwd } = installation;
  await step('every bundled function loads', () => useFunctions(installation));
  await step('longshore dev', () => useDev(installation, /RoleBinding web-staging\//));
  await step('longshore run', () => useRun(installation, plane));

  const project = join(cwd, 'pages');
  await step('a new project type-checks', async () => {
    await shell.run(cwd, program, 'init', project);
    await shell.run(project, 'npm', 'install');
    await shell.run(project, 'npm', 'run', 'typecheck');
    await useTypes(installation, project);
  });
  await step('it passes its test', () => useProjectTest(installation, project));
  await step('it stands alone', async () => {
    const tarball = (await shell.run(project, 'npm', 'pack', '--silent', './node_modules/longshore')).trim();
    for (const name of ['node_modules', 'package-lock.json'])
      rmSync(join(project, name), { recursive: true });
    await shell.run(project, 'npm', 'install', `./${tarball}`);
    const own = { ...installation, cwd: project, program: join(project, 'node_modules/.bin/longshore') };
    assert.ok(realpathSync(own.program).startsWith(project));
    await useDev(own, /ConfigMap default\/home/, '--functions=./controller.ts', '--examples=examples.yaml');
  });
}

const root = realpathSync(mkdtempSync(join(tmpdir(), 'package-')));
const plane = await startControlPlane({ controllerManager: false, ownerPermissions: false });
try {
  const sources = await step('npm pack in a new clone', () => makeSources(new Shell(), root));
  for (const node of options.node) {
    const shell = new Shell(resolve(node));
    const version = (await shell.run(root, resolve(node), '--version')).trim();
    const npm = (await shell.run(root, 'npm', '--version')).trim();
    for (const way of options.way) {
      console.log(`${way}, Node ${version}, npm ${npm}`);
      const { source, install } = WAYS[way];
      const directory = join(root, way);
      try {
        await use(await step('npm install', () => install(shell, directory, sources[source])), plane);
      } catch (error) {
        console.error(error);
        process.exitCode = 1;
      }
      rmSync(directory, { recursive: true, force: true });
    }
  }
} finally {
  await plane.stop();
  rmSync(root, { recursive: true, force: true });
}
