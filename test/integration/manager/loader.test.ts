// Loading users' modules, through the built command, since the loader's hooks need a process of their own.
import { execFile } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, describe, expect, it } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { runCli } from '../../support/cli-process.ts';

const { resolve } = createRequire(import.meta.url);
const root = mkdtempSync(join(tmpdir(), 'longshore-cli-'));
afterAll(() => rmSync(root, { recursive: true }));

/** A directory with these files, and with no package.json or node_modules above it. */
function project(files: Record<string, string>): string {
  const directory = mkdtempSync(join(root, 'project-'));
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), text);
  }
  return directory;
}

const documents = (text: string): any[] => parseAllDocuments(text).map((document) => document.toJS());
const IMPORT = "import { defineController, Namespace, Pod } from 'longshore';";
const controller = (name: string, more = '') =>
  `defineController({ name: '${name}', for: Pod, reconcile() {}, ${more} })`;

describe("a user's module", () => {
  const OTHER_COPY = {
    'node_modules/longshore/package.json': '{ "name": "longshore" }',
    'node_modules/longshore/index.js': 'throw new Error("the installed copy was loaded");',
  };

  it.each<[string, Record<string, string>]>([
    ['./a.js', { 'a.js': `\uFEFF${IMPORT}\r\nexport default [${controller('a')}];\r\n` }],
    ['a.mjs', { 'a.mjs': `${IMPORT} export default ${controller('a')};`, ...OTHER_COPY }],
    [
      'a.cjs',
      {
        'a.cjs': `const { defineController, Pod } = require('longshore'); module.exports = ${controller('a')};`,
      },
    ],
    [
      './my function',
      {
        'package.json': '{}',
        'my function/index.ts': "export { default } from './a.js';",
        'my function/a.ts': `${IMPORT} enum Size { One = 1 } export default ${controller('a', 'concurrency: Size.One')};`,
        ...OTHER_COPY,
      },
    ],
  ])('%s gets the running SDK', async (path, files) => {
    const { code, stdout, stderr } = await runCli(['manifests', 'rbac', '--functions', path], {
      cwd: project(files),
    });
    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    expect(stdout).toContain('- pods\n');
  });

  it.each<[string, string, RegExp]>([
    ['a.mjs', 'export const a = 1;', /"a.mjs": its default export must be a controller/],
    ['a.mjs', 'export default [];', /its default export must be a controller/],
    ['a.mjs', "export default { name: 'Bad Name', reconcile() {} };", /"a.mjs": .*name/],
    ['a.mjs', `${IMPORT} export default [${controller('a')}, ${controller('a')}];`, /"a" is also defined/],
    ['a.mjs', "\nthrow new Error('no token');", /"a.mjs": no token \(at .*a.mjs:2:7\)/],
    ['a.ts', '\n\nexport default {;', /a\.ts:3/],
  ])('%s with %j is refused', async (name, text, message) => {
    const { code, stderr } = await runCli(['manifests', 'crds', '--functions', name], {
      cwd: project({ [name]: text }),
    });
    expect(stderr).toMatch(message);
    expect(stderr).toMatch(/^error: --functions \(LONGSHORE_FUNCTIONS\) cannot load/);
    expect(code).toBe(1);
  });

  it('may build its schemas with a zod of its own', async () => {
    const spec = "z.object({ size: z.int().min(1).describe('How many') })";
    const cwd = project({
      'a.mjs': `import { defineResource } from 'longshore'; import { z } from '${resolve('zod')}';
        export default defineResource({ group: 'a.test', version: 'v1', kind: 'A', spec: ${spec} });`,
    });
    const { stdout } = await runCli(['manifests', 'crds', '--functions=a.mjs'], { cwd });
    const { properties } = documents(stdout)[0].spec.versions[0].schema.openAPIV3Schema.properties.spec;
    expect(properties.size).toMatchObject({ type: 'integer', minimum: 1, description: 'How many' });
  });

  it('sees the cleaned list of namespaces, for which its Roles are printed', async () => {
    const show = 'console.error(process.env.WATCH_NAMESPACE);';
    const cwd = project({ 'a.mjs': `${IMPORT} ${show} export default ${controller('a')};` });
    const args = ['manifests', 'rbac', '--functions=a.mjs', '--namespaces', ' on , default,'];
    const { stdout, stderr } = await runCli(args, {
      cwd,
      env: { POD_NAMESPACE: 'ops', WATCH_NAMESPACE: 'x' },
    });
    expect(stderr).toBe('default,on\n');
    expect(stdout).toContain('namespace: "on"');
    expect(documents(stdout).map(({ kind, metadata }) => `${kind} ${metadata.namespace}`)).toEqual([
      'ServiceAccount ops',
      'Role default',
      'RoleBinding default',
      'Role on',
      'RoleBinding on',
      'Role ops',
      'RoleBinding ops',
    ]);
  });

  it('has a version that follows its code and settings, and nothing else', async () => {
    // The build exports no loader, so this runs its source, beside which `longshore` has no compiled file.
    const sdk = new URL('../../../worker/sdk/index.ts', import.meta.url);
    const files = {
      'a.mjs': `${IMPORT.replace('longshore', sdk.href)}\nimport './lib/helper.mjs';\nexport default ${controller('a', 'settings: JSON.parse(process.env.SETTINGS)')};\n`,
      'lib/helper.mjs': "import '../a.mjs';\nexport const size = 1;\n",
    };
    const loader = new URL('../../../worker/manager/loader.ts', import.meta.url);
    const args = ['--import', resolve('tsx'), 'show.mjs'];
    const script = `const { loadFunctions } = await import('${loader}');
      console.log((await loadFunctions({ functions: ['a.mjs'] })).controllers[0].version);`;
    async function versionOf(changes: Record<string, string>, SETTINGS = '{"x":1,"y":2}') {
      const cwd = project({ ...files, ...changes, 'show.mjs': script });
      return (await promisify(execFile)(process.execPath, args, { cwd, env: { SETTINGS } })).stdout;
    }

    const version = await versionOf({});
    const resaved = { 'a.mjs': `\uFEFF${files['a.mjs'].replaceAll('\n', '\r\n')}`, 'unused.mjs': '' };
    expect(await versionOf(resaved, '{"y":2,"x":1}')).toBe(version);
    expect(await versionOf({ 'lib/helper.mjs': files['lib/helper.mjs'].replace('1', '2') })).not.toBe(
      version,
    );
    expect(await versionOf({}, '{"x":1,"y":3}')).not.toBe(version);
  });
});
