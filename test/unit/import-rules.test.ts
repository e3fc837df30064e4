import { spawnSync } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, expect, it } from 'vitest';

const root = fileURLToPath(new URL('../..', import.meta.url));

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
  ['worker/cli', '../../functions/rbac/index.ts', 'allowed'],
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
  ['test/unit', '../../functions/rbac/index.ts', 'allowed'],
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

it.each(cases)('$folder importing $specifier: $verdict', ({ folder, verdict, index }) => {
  const allForms = Object.keys(forms);
  const rejectedForms = allForms.filter((form) => rejectedFiles.includes(`${folder}/${form}-${index}.ts`));
  expect(rejectedForms).toEqual(verdict === 'rejected' ? allForms : []);
});
