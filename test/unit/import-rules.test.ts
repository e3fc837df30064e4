// The linter's rules on imports refuse what they should, and no folders import each other.
import { spawnSync } from 'node:child_process';
import {
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, it } from 'vitest';

const root = fileURLToPath(new URL('../..', import.meta.url));

const LAYERS = [
  ['cli'],
  ['tools'],
  ['testing'],
  ['manager'],
  ['watcher', 'pool', 'gateway'],
  ['reconcile', 'fleet', 'store', 'manifests'],
  ['model'],
  ['sdk'],
];
const depthOf = (folder: string) => LAYERS.findIndex((layer) => layer.includes(folder));

/** Every pair of folders in worker/, so that a new folder must be given a layer. */
const folders = readdirSync(join(root, 'worker'));
const layerCases = folders.flatMap((from) =>
  folders
    .filter((to) => to !== from)
    .map((to) => [
      `worker/${from}`,
      `../${to}/file.ts`,
      depthOf(to) > depthOf(from) ? 'allowed' : 'rejected',
    ]),
);

const cases = [
  ['functions/rbac', 'longshore', 'allowed'],
  ['functions/rbac', 'node:crypto', 'allowed'],
  ['functions/rbac', 'node:timers/promises', 'allowed'],
  ['functions/rbac', './names.ts', 'allowed'],
  ['functions/rbac/plan', '../names.ts', 'allowed'],
  ['functions/rbac', 'zod', 'rejected'],
  ['functions/rbac', 'longshore/package.json', 'rejected'],
  ['functions/rbac', '@kubernetes/client-node', 'rejected'],
  ['functions/rbac', '../cis/index.ts', 'rejected'],
  ['functions/rbac', '../../worker/sdk/index.ts', 'rejected'],
  ['functions/rbac/plan', '../../cis/index.ts', 'rejected'],
  ['functions/rbac/plan', 'ioredis', 'rejected'],
  ['functions/rbac', '../reports/index.ts', 'rejected'],
  ['functions/cis', '../reports/index.ts', 'allowed'],
  ['functions/cis', '../vulnerabilities/index.ts', 'rejected'],
  ['functions/cis', 'yaml', 'rejected'],
  ['functions/config-audit/checks', '../check.ts', 'allowed'],
  ['functions/config-audit/checks', '../../reports/index.ts', 'allowed'],
  ['functions/config-audit/checks', '../../cis/index.ts', 'rejected'],
  ['functions/reports', '../cis/index.ts', 'rejected'],
  ['worker/manager', '../../functions/rbac/index.ts', 'allowed'],
  ['worker/cli', '../../functions/rbac/index.ts', 'rejected'],
  ['worker/cli', '@kubernetes/client-node', 'rejected'],
  ['worker/pool', '../../infra/kube/client.ts', 'allowed'],
  ['worker/pool', '../../functions/rbac/index.ts', 'rejected'],
  ['worker/pool', '../../test/support/cluster.ts', 'rejected'],
  ['worker/sdk', '@kubernetes/client-node/dist/config.js', 'rejected'],
  ['infra/kube', '@kubernetes/client-node', 'allowed'],
  ['infra/kube', '../telemetry/log.ts', 'allowed'],
  ['infra/kube', '../../worker/sdk/index.ts', 'rejected'],
  ['infra/redis', '@kubernetes/client-node', 'rejected'],
  ['infra/redis', 'longshore', 'rejected'],
  ['infra/redis', '../../functions/rbac/index.ts', 'rejected'],
  ['infra/sandbox', '../kube/client.ts', 'rejected'],
  ['infra/sandbox', '../os/tether.ts', 'allowed'],
  ['infra/sandbox', '../primitives/waiting.ts', 'allowed'],
  ['test/unit', '../../functions/rbac/index.ts', 'allowed'],
  ...layerCases,
].map(([folder, specifier, verdict], index) => ({ folder, specifier, verdict, index }));

const forms = {
  value: (specifier: string) => `export { thing } from '${specifier}';`,
  type: (specifier: string) => `import type { Thing } from '${specifier}';`,
  dynamic: (specifier: string) => `await import('${specifier}');`,
};

let project: string;
let rejectedFiles: string[];

beforeAll(() => {
  project = mkdtempSync(join(tmpdir(), 'import-rules-'));
  copyFileSync(join(root, '.oxlintrc.json'), join(project, '.oxlintrc.json'));
  for (const { folder, specifier, index } of cases) {
    mkdirSync(join(project, folder), { recursive: true });
    for (const [form, source] of Object.entries(forms)) {
      writeFileSync(join(project, folder, `${form}-${index}.ts`), source(specifier));
    }
  }
  const oxlint = join(root, 'node_modules/.bin/oxlint');
  const { stdout } = spawnSync(oxlint, ['--format=json'], { cwd: project, encoding: 'utf8' });
  rejectedFiles = JSON.parse(stdout)
    .diagnostics.filter(({ code }: any) => code.includes('no-restricted-imports'))
    .map(({ filename }: any) => filename);
});

afterAll(() => rmSync(project, { recursive: true, force: true }));

it('rejects each import against the layers, in every form, and allows the rest', () => {
  const wrong = cases.flatMap(({ folder, specifier, verdict, index }) =>
    Object.keys(forms)
      .filter((form) => rejectedFiles.includes(`${folder}/${form}-${index}.ts`) !== (verdict === 'rejected'))
      .map((form) => `${folder}: a ${form} import of ${specifier} should be ${verdict}`),
  );
  expect(wrong).toEqual([]);
});

/** The folders that lead back to themselves through their siblings. The linter sees only cycles of files. */
function foldersInCycles(imports: string[][]) {
  const edges = new Map<string, Set<string>>();
  for (const pair of imports) {
    const [from, to] = pair.map((path) => path.split('/'));
    const depth = from.findIndex((name, i) => name !== to[i]) + 1;
    const [importer, imported] = [from, to].map((names) => names.slice(0, depth).join('/'));
    edges.set(importer, (edges.get(importer) ?? new Set()).add(imported));
  }
  return [...edges.keys()].filter((start) => {
    const reached = new Set(edges.get(start));
    for (const each of reached) for (const next of edges.get(each) ?? []) reached.add(next);
    return reached.has(start);
  });
}

it('has no cycle among folders', () => {
  const imports = ['functions', 'worker', 'infra']
    .flatMap((top) => readdirSync(join(root, top), { recursive: true }).map((path) => `${top}/${path}`))
    .filter((file) => /\.tsx?$/.test(file))
    .flatMap((file) =>
      [...readFileSync(join(root, file), 'utf8').matchAll(/(?:from |import\()'(\.[^']+)'/g)].map(
        ([, path]) => [file, join(dirname(file), path)],
      ),
    );
  expect(foldersInCycles(imports)).toEqual([]);
  expect(foldersInCycles([...imports, ['infra/net/new.ts', 'infra/kube/new.ts']])).toEqual(
    expect.arrayContaining(['infra/kube', 'infra/net']),
  );
});
