// `longshore build` on real projects. test/e2e/chart installs its output, and converges with it.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from 'node:fs';
import { readdirSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire, isBuiltin } from 'node:module';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { helm, objectsIn, podOf } from '../../support/chart.ts';
import { runCli } from '../../support/cli-process.ts';

const root = realpathSync(mkdtempSync(join(tmpdir(), 'build-')));
afterAll(() => rmSync(root, { recursive: true }));

const SECRET = 'do-not-ship-this';
const controller = (name: string, imports = '') => `
  import { ConfigMap, defineController } from 'longshore';
  ${imports}
  export default defineController({ name: '${name}', for: ConfigMap, reconcile() {} });`;
const manifest = (fields: object = {}) => JSON.stringify({ version: '1.0.0', ...fields });

function projectOf(
  files: Record<string, string>,
  project = join(mkdtempSync(join(root, 'project-')), 'My Pages'),
) {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(project, path)), { recursive: true });
    writeFileSync(join(project, path), text);
  }
  return project;
}

const build = (cwd: string, ...flags: string[]) => runCli(['build', ...flags], { cwd });

describe('a project with dependencies', () => {
  const FILES = {
    'controller.ts': `\uFEFF${controller(
      'page',
      `import { ApiError } from 'longshore';\r
      import { count } from './lib/count';\r
      import legacy from './lib/legacy.cjs';
      import old from 'old';
      import 'ioredis';
      import shared from 'shared';
      import { linked } from 'linked';
      console.log(JSON.stringify([count(), old.text, old.shared, shared, linked, old.ApiError === ApiError, legacy === ApiError]));`,
    )}`,
    'other/controller.ts': controller(
      'other',
      `import { count } from '../lib/count.ts'; console.log(count());`,
    ),
    'lib/count.ts': 'let calls: number = 0; export const count = () => ++calls;',
    'lib/legacy.cjs': "require('node:fs'); module.exports = require('longshore').ApiError;",
    'workspace/package.json': manifest({ main: 'index.ts' }),
    'workspace/index.ts': "export const linked: string = 'linked';",
    'workspace/kubeconfig': SECRET,
    'node_modules/old/package.json': manifest({
      dependencies: { shared: '1' },
      optionalDependencies: { fast: '1', absent: '1' },
      peerDependencies: { longshore: '*' },
    }),
    'node_modules/old/index.js': `
      exports.text = require('fs').readFileSync(__dirname + '/data.txt', 'utf8');
      exports.shared = require(['sha', 'red'].join(''));
      exports.ApiError = require('longshore').ApiError;`,
    'node_modules/old/data.txt': 'data',
    'node_modules/old/.env': SECRET,
    'node_modules/old/node_modules/shared/package.json': manifest(),
    'node_modules/old/node_modules/shared/index.js': 'module.exports = 1;',
    'node_modules/shared/package.json': manifest({ version: '2.0.0', type: 'module', exports: './index.js' }),
    'node_modules/shared/index.js': 'export default 2;',
    'node_modules/ioredis/package.json': manifest(),
    'node_modules/ioredis/index.js': '',
    'node_modules/fast/package.json': manifest(),
    'node_modules/fast/build/fast.node': '',
    'node_modules/longshore/package.json': manifest(),
    'node_modules/longshore/index.js': "throw new Error('another copy');",
    '.env': SECRET,
  };
  const FLAGS = ['--functions', 'rbac,./controller.ts,./other/controller.ts', '--namespaces', 'shop'];
  const built = async (...flags: string[]) => {
    const project = projectOf(FILES);
    symlinkSync('../workspace', join(project, 'node_modules/linked'));
    const { stdout, stderr } = await build(project, ...FLAGS, ...flags);
    expect(stderr).toBe('');
    return { project, stdout, read: (path: string) => readFileSync(join(project, 'build', path), 'utf8') };
  };
  let first: Awaited<ReturnType<typeof built>>;
  /** Stands for the image's /app. */
  const app = join(root, 'app');

  beforeAll(async () => {
    mkdirSync(app);
    const umask = process.umask(0o077);
    first = await built('--image', 'registry.example.com:5000/team/pages').finally(() =>
      process.umask(umask),
    );
    for (const [, from, to] of first.read('Dockerfile').matchAll(/^COPY (\S+) (\S+)$/gm))
      execFileSync('cp', ['-Rl', join(first.project, 'build', from), join(app, to)]);
  });

  it('has every package that a role imports, also those that it loads on first use', () => {
    const own = join(app, 'node_modules/longshore');
    const chunks = join(own, 'dist/worker/chunks');
    const code = readdirSync(chunks)
      .map((name) => readFileSync(join(chunks, name), 'utf8'))
      .join('\n');
    const imports = code.matchAll(/(?:^import .*|^} )from "([^."][^"]*)"|\bimport\("([^."][^"]*)"\)/gm);
    const packages = [...imports].map(([, eager, lazy]) => /^(@[^/]+\/)?[^/]+/.exec(eager ?? lazy)![0]);
    const missing = [...new Set(packages)].filter(
      (name) => !isBuiltin(name) && !existsSync(join(own, 'node_modules', name)),
    );
    // The compilers are not needed there, and Longshore itself is one folder up.
    expect(missing.sort()).toEqual(['esbuild', 'longshore', 'tsx']);
  });

  it('prints a Helm command that runs one Deployment, whose functions load from the image alone', async () => {
    const [, image] = /docker build --push --tag (\S+) \.\/build\n/.exec(first.stdout)!;
    const [, flags] = /helm upgrade --install (my-pages .*) --wait/.exec(first.stdout)!;
    const args = flags.replaceAll(' ./', ` ${first.project.replaceAll(' ', '\0')}/`).split(' ');
    const objects = objectsIn(await helm(['template', ...args.map((word) => word.replaceAll('\0', ' '))]));
    const containers = objects
      .filter(({ kind }) => kind === 'Deployment')
      .map((each) => podOf(each).spec.containers[0]);
    expect(containers).toMatchObject([{ image, args: ['run'] }]);
    expect(image).toMatch(/^registry.example.com:5000\/team\/pages:\w{12}$/);

    const env = Object.fromEntries(containers[0].env.map(({ name, value }) => [name, value]));
    expect(env.WATCH_NAMESPACE).toBe('shop');
    const PATH = `${join(app, 'bin')}:${dirname(process.execPath)}`;
    const options = { cwd: app, env: { ...env, PATH }, encoding: 'utf8' } as const;
    const printed = execFileSync(join(app, 'bin/init'), ['longshore', 'manifests', 'crds'], options);
    expect(printed.split('\n', 2)).toEqual(['[1,"data",1,2,"linked",true,true]', '2']);
    expect(first.stdout).toContain('Left out the optional package fast');
  });

  it("gives Longshore and BullMQ one ioredis, which is not the project's", () => {
    const inLongshore = createRequire(join(app, 'node_modules/longshore/package.json'));
    const ioredis = inLongshore.resolve('ioredis');
    expect(createRequire(inLongshore.resolve('bullmq')).resolve('ioredis')).toBe(ioredis);
    expect(ioredis).not.toBe(join(app, 'node_modules/ioredis/index.js'));
  });

  it('ships no secret, and files that any user can read', () => {
    const search = `grep -rl ${SECRET} .; find . ! -perm -o=r`;
    expect(execFileSync('sh', ['-c', search], { cwd: join(first.project, 'build'), encoding: 'utf8' })).toBe(
      '',
    );
    expect(statSync(join(first.project, 'build/app/bin/init')).mode & 0o777).toBe(0o755);
  });

  it('has an init that passes on SIGTERM, and ends with the status of its command', async () => {
    const script =
      "process.on('SIGTERM', () => setTimeout(process.exit, 100, 7)); setTimeout(() => {}, 60000); console.log()";
    const init = spawn(join(app, 'bin/init'), [process.execPath, '-e', script]);
    await once(init.stdout, 'data');
    init.kill('SIGTERM');
    expect(await once(init, 'exit')).toEqual([7, null]);
  });

  it('is the same from another path, and gets a new tag and version when only a package changes', async () => {
    const { project, read } = await built('--image', 'registry.example.com:5000/team/pages');
    expect(read('.longshore-checksums')).toBe(first.read('.longshore-checksums'));

    projectOf(
      { 'node_modules/old/node_modules/shared/package.json': manifest({ version: '1.0.1' }) },
      project,
    );
    const { stdout } = await build(project, '--functions', './controller.ts,./other/controller.ts');
    expect(stdout).toContain('--set image.repository="$REGISTRY"/my-pages');
    expect(parse(read('values.yaml')).image.tag).not.toBe(parse(first.read('values.yaml')).image.tag);
    expect(read('app/functions/controller.mjs')).not.toBe(first.read('app/functions/controller.mjs'));
  });

  it.each(['values.yaml', 'chart/templates/mine.yaml'])(
    'leaves a folder alone once someone has written %s',
    async (path) => {
      const file = join(first.project, 'build', path);
      const before = existsSync(file) && first.read(path);
      writeFileSync(file, 'mine');
      const { stderr } = await build(first.project);
      expect([stderr, first.read(path)]).toEqual([
        expect.stringContaining(`${path} was added or changed`),
        'mine',
      ]);
      if (before) writeFileSync(file, before);
      else rmSync(file);
    },
  );
});

const importing = (line: string) => ({ 'controller.ts': controller('page', line) });

it.each<[Record<string, string>, string[], string]>([
  [{ 'other.ts': '' }, [], 'controller.ts. Name yours with --functions'],
  [importing(''), ['--out', '.'], 'controller.ts was added or changed by someone else'],
  [importing(''), ['--image', 'https://registry/Pages'], '--image (LONGSHORE_IMAGE) must be like'],
  [importing(''), ['--functions', 'stack,./controller.ts'], 'stack needs programs that this image lacks'],
  [importing("import 'missing';"), [], 'controller.ts:3: Could not resolve "missing"'],
  [
    importing('await import(process.argv[2]);'),
    [],
    'controller.ts:3: This "import" expression will not be bundled',
  ],
  [importing("console.log(new URL('a.html', import.meta.url));"), [], 'controller.ts uses import.meta'],
  [{ ...importing("import './addon.node';"), 'addon.node': '' }, [], 'addon.node has native code'],
  [
    {
      ...importing("import 'a';"),
      'node_modules/a/package.json': manifest({ dependencies: { b: '1' } }),
      'node_modules/a/index.js': '',
      'node_modules/b/package.json': manifest(),
      'node_modules/b/binding.gyp': '',
    },
    [],
    'the package a > b has native code',
  ],
  [
    { ...importing("import { readFileSync } from 'node:fs'; readFileSync('.env');"), '.env': '' },
    [],
    'would not load in the image',
  ],
])('refuses what would not work, and writes nothing (%#)', async (files, flags, cause) => {
  const project = projectOf(files);
  expect(await build(project, ...flags)).toMatchObject({ code: 1, stderr: expect.stringContaining(cause) });
  expect(existsSync(join(project, 'build'))).toBe(false);
});
