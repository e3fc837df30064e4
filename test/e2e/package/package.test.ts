// Proves that the packed package is complete and works outside the checkout. It needs no registry: main.ts, which is
// `npm run check:package`, repeats these uses after each kind of real install.
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { isBuiltin } from 'node:module';
import { tmpdir } from 'node:os';
import { dirname, join, relative } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { CHECKOUT, Shell } from './shell.ts';
import { type Installation, useDev, useFunctions, useProjectTest, useTypes } from './uses.ts';

const IMPORT =
  /(?:^(?:import|export|\})[^'"\n]*\bfrom |^import |\b(?:import|requireLibrary|meta\.url\))\()['"]((?:@[\w-]+\/)?\w[\w.-]*)['"/]/gm;

const root = realpathSync(mkdtempSync(join(tmpdir(), 'package-')));
afterAll(() => rmSync(root, { recursive: true }));

const shell = new Shell(process.execPath, { npm_config_offline: 'true' });
const manifest = JSON.parse(readFileSync(join(CHECKOUT, 'package.json'), 'utf8'));
const home = join(root, 'node_modules/longshore');
const installation: Installation = { shell, home, cwd: root, program: join(home, manifest.bin.longshore) };

/** The files under a folder of the checkout, by their paths from its root. */
function filesIn(folder: string): string[] {
  return readdirSync(join(CHECKOUT, folder), { recursive: true, withFileTypes: true })
    .filter((entry) => !entry.isDirectory())
    .map((entry) => relative(CHECKOUT, join(entry.parentPath, entry.name)));
}

function link(name: string, project: string): void {
  const path = join(project, 'node_modules', name);
  mkdirSync(dirname(path), { recursive: true });
  symlinkSync(join(CHECKOUT, 'node_modules', name), path);
}

describe('the packed package', () => {
  let files: string[];

  // Unpacks the tarball as `npm install` would, and links its dependencies in place of downloading them.
  beforeAll(async () => {
    // `prepack` would rebuild the dist/ that other tests are running.
    const tarball = (await shell.run(root, 'npm', 'pack', '--silent', '--ignore-scripts', CHECKOUT)).trim();
    mkdirSync(home, { recursive: true });
    await shell.run(root, 'tar', '-xzf', tarball, '-C', home, '--strip-components=1');
    files = (await shell.run(root, 'tar', '-tzf', tarball)).match(/(?<=^package\/).+/gm)!;
    for (const name of Object.keys(manifest.dependencies)) link(name, root);
  });

  it('holds the licence, the manual, the chart and the template, and no other source', () => {
    const whole = ['docs', 'infra/deploy/chart', 'worker/tools/init/template'].flatMap(filesIn);
    expect(files.filter((file) => !file.startsWith('dist/')).sort()).toEqual(
      ['CHANGELOG.md', 'LICENSE', 'README.md', 'package.json', ...whole].sort(),
    );
  });

  it('holds every Lua file of the store, at the same path under dist/', () => {
    const sources = filesIn('worker').filter((file) => file.endsWith('.lua'));
    expect(sources).not.toEqual([]);
    expect(files.filter((file) => file.endsWith('.lua')).sort()).toEqual(
      sources.map((file) => `dist/${file}`).sort(),
    );
  });

  /** The packages that the code in dist/ loads. */
  function imported(): string[] {
    const texts = files
      .filter((file) => file.startsWith('dist/') && file.endsWith('.js') && !file.includes('/assets/'))
      .map((file) => readFileSync(join(home, file), 'utf8'));
    const names = texts.flatMap((text) => [...text.matchAll(IMPORT)].map(([, name]) => name!));
    return names.filter((name) => !isBuiltin(name));
  }

  /** The version of each package that is bundled, as the file of their licences names them. */
  function bundled(): Map<string, string> {
    const licences = readFileSync(join(home, 'dist/THIRD-PARTY-LICENSES'), 'utf8');
    return new Map(
      [...licences.matchAll(/^=== (\S+) (\S+) ===$/gm)].map(([, name, version]) => [name!, version!]),
    );
  }

  const bundledDependencies = () => [...bundled().keys()].filter((name) => name in manifest.dependencies);

  it('depends on exactly the version of each dependency that it bundles', () => {
    expect(bundledDependencies()).toContain('zod');
    for (const name of bundledDependencies()) expect(manifest.dependencies[name]).toBe(bundled().get(name));
  });

  it('loads or bundles each of its dependencies and nothing else', () => {
    const declared = Object.keys({ longshore: '', ...manifest.dependencies, ...manifest.peerDependencies });
    const used = new Set([...imported(), ...bundledDependencies()]);
    expect([...used].sort()).toEqual(declared.sort());
  });

  it('loads every bundled function', () => useFunctions(installation));

  it('runs `dev`, with its examples and the console', () =>
    useDev(installation, /RoleBinding web-staging\//));

  it('scaffolds a project whose test passes at once, and whose types all resolve', async () => {
    expect(await shell.run(root, installation.program, 'init', 'My Pages!')).toContain("cd 'My Pages!'");
    const project = join(root, 'My Pages!');
    expect(JSON.parse(readFileSync(join(project, 'package.json'), 'utf8'))).toMatchObject({
      name: 'my-pages',
      dependencies: { longshore: `file:${home}` },
    });
    await useProjectTest(installation, project);
    link('@types/node', project);
    await useTypes(installation, project);
  });
});

describe("npm's hooks", () => {
  /** Runs a script in a directory that has only these files, and resolves to the scripts that it went on to run. */
  async function stepsOf(script: string, ...present: string[]): Promise<string> {
    const directory = mkdtempSync(join(root, 'hooks-'));
    for (const name of present) writeFileSync(join(directory, name), '');
    await shell.run(directory, 'sh', '-c', `npm() { echo "$@" >>steps; }; ${manifest.scripts[script]}`);
    const steps = join(directory, 'steps');
    return existsSync(steps) ? readFileSync(steps, 'utf8').match(/\w+$/gm)!.join() : '';
  }

  it('build a clone that a git URL made, and leave a built checkout alone', async () => {
    expect(await stepsOf('prepare', 'tsconfig.json')).toBe('deps,build');
    expect(await stepsOf('prepare', 'tsconfig.json', 'dist')).toBe('');
  });

  it('pack no stale build', async () => {
    expect(await stepsOf('prepack', 'tsconfig.json', 'dist')).toBe('deps,build');
  });

  it('do nothing without the sources, as in an installed copy or early in the Dockerfile', async () => {
    expect([await stepsOf('prepare'), await stepsOf('prepack', 'dist')]).toEqual(['', '']);
  });
});

it('keeps download addresses out of the lock file, so that it works with any registry', () => {
  expect(readFileSync(join(CHECKOUT, 'package-lock.json'), 'utf8')).not.toContain('"resolved"');
});
