import { execFile } from 'node:child_process';
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, describe, expect, it } from 'vitest';
import { packageName } from '../../worker/cli/commands/init.ts';
import { runCli } from '../support/cli-process.ts';
import { readExamples } from '../support/doc-examples.ts';

const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));
const root = realpathSync(mkdtempSync(join(tmpdir(), 'init-')));
afterAll(() => rmSync(root, { recursive: true }));

/** Runs a program with npm kept offline. A failure shows all the output. */
async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  const env = { ...process.env, npm_config_offline: 'true', npm_config_update_notifier: 'false' };
  const { stdout } = await promisify(execFile)(program, args, { cwd, env }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

/** What `npm install` makes of the tarball, with links in place of the downloads, and so no dev dependency. */
async function installTarball(directory: string): Promise<string> {
  const home = join(directory, 'node_modules/longshore');
  mkdirSync(home, { recursive: true });
  const tarball = (await run(directory, 'npm', 'pack', '--silent', CHECKOUT)).trim();
  await run(directory, 'tar', '-xzf', tarball, '-C', home, '--strip-components=1');
  const { dependencies, bin } = JSON.parse(readFileSync(join(home, 'package.json'), 'utf8'));
  for (const name of Object.keys(dependencies)) {
    const link = join(directory, 'node_modules', name);
    mkdirSync(dirname(link), { recursive: true });
    symlinkSync(join(CHECKOUT, 'node_modules', name), link);
  }
  return join(home, bin.longshore);
}

describe('init', () => {
  it('scaffolds, from a packed copy, a project whose test passes at once', async () => {
    const main = await installTarball(join(root, 'packed'));
    expect(await run(root, process.execPath, main, 'init', 'My Pages!')).toContain("cd 'My Pages!'");
    const project = join(root, 'My Pages!');
    expect(JSON.parse(readFileSync(join(project, 'package.json'), 'utf8'))).toMatchObject({
      name: 'my-pages',
      dependencies: { longshore: `file:${root}/packed/node_modules/longshore` },
    });
    expect(await run(project, 'npm', 'test')).toMatch(/ pass 1\n. fail 0\n/);
  }, 180_000);

  it('replaces nothing, and writes nothing if it would have to', async () => {
    const project = join(root, 'taken');
    mkdirSync(project);
    writeFileSync(join(project, 'package.json'), 'mine');
    symlinkSync('nowhere', join(project, 'controller.ts'));
    const { code, stderr } = await runCli(['init', '.'], { cwd: project });
    expect([code, stderr]).toEqual([
      1,
      expect.stringContaining('it already has controller.ts, package.json.'),
    ]);
    expect((await runCli(['init', join(project, 'package.json')])).stderr).toContain('a file is in the way');
    expect(readdirSync(project)).toEqual(['controller.ts', 'package.json']);
    expect(readFileSync(join(project, 'package.json'), 'utf8')).toBe('mine');
  });

  it.each([
    ['.Café_Ops 2', 'cafe-ops-2'],
    ['日本語', 'operator'],
    ['longshore', 'longshore-operator'],
    ['http', 'http-operator'],
  ])('makes a package name of %j', (directory, name) => {
    expect(packageName(directory)).toBe(name);
  });

  it("keeps a package name within npm's limit", () => {
    expect(packageName('x'.repeat(255)).length).toBeLessThanOrEqual(214);
  });
});

describe('the tutorial', () => {
  const examplesOf = (page: string) => readExamples(new URL(`../../docs/${page}`, import.meta.url));

  it('starts from the scaffold, whose controller has a child and status in 15 lines', async () => {
    const scaffold = readFileSync(join(CHECKOUT, 'worker/cli/template/controller.ts'), 'utf8');
    expect((await examplesOf('tutorial.md'))[0]!.code).toBe(`// controller.ts\n${scaffold}`);
    expect(scaffold.trimEnd().split('\n').length).toBeLessThanOrEqual(15);
  });

  it('compiles and passes its tests, as do the scaffold and docs/testing.md', async () => {
    const project = join(root, 'pages');
    expect((await runCli(['init', project])).code).toBe(0);
    // One type check covers the scaffold's files too, under other names.
    const textOf = (name: string) => readFileSync(join(project, name), 'utf8');
    mkdirSync(join(project, 'scaffold'));
    for (const name of ['controller.ts', 'controller.test.ts'])
      writeFileSync(join(project, 'scaffold', name), textOf(name));
    for (const { name, code } of [
      ...(await examplesOf('tutorial.md')),
      ...(await examplesOf('testing.md')),
    ]) {
      writeFileSync(join(project, name), code);
    }
    await run(project, 'npm', 'run', 'typecheck');
    expect(await run(project, 'npm', 'test')).toMatch(/ pass 5\n. fail 0\n/);
  }, 180_000);
});
