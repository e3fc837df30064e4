// Runs vitest, with the project's runner and reporter, on a machine that has no way to get a program.
import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';

const ROOT = join(import.meta.dirname, '../..');
const IMPORTS = `
  import { afterAll, beforeAll, describe, test } from 'vitest';
  import { findPrograms } from '${ROOT}/infra/sandbox/programs.ts';
  import { findDebianProgram } from '${ROOT}/test/support/debian-programs.ts';`;
const FILES = {
  'vitest.config.mjs': `export default { cacheDir: 'vite', test: {
    runner: '${ROOT}/test/support/skipping-runner.ts',
    reporters: ['${ROOT}/test/support/summary-reporter.ts'],
    isolate: false,
    maxWorkers: 1,
  } };`,
  'some.test.js': `${IMPORTS}
    test('passes', () => {});
    test('renders', () => findPrograms(['helm']));
    test.skip('is left out', () => {});
    describe('the console', () => {
      let browser;
      beforeAll(async () => void (browser = await findDebianProgram('chromium')));
      afterAll(() => browser.close());
      test('opens', () => {});
    });`,
  'whole.test.js': `${IMPORTS} await findPrograms(['helm']); test('renders', () => {});`,
  'broken.test.js': `${IMPORTS} beforeAll(() => JSON.parse('{')); test('never runs', () => {});`,
};

let project: string;
beforeAll(() => {
  project = mkdtempSync(join(tmpdir(), 'skips-'));
  symlinkSync(join(ROOT, 'node_modules'), join(project, 'node_modules'));
  for (const [name, text] of Object.entries(FILES)) writeFileSync(join(project, name), text);
});
afterAll(() => rmSync(project, { recursive: true }));

function vitest(args: string[], env = {}) {
  return spawnSync(process.execPath, [join(ROOT, 'node_modules/vitest/vitest.mjs'), 'run', ...args], {
    cwd: project,
    env: { PATH: project, LONGSHORE_CACHE: project, ...env },
    encoding: 'utf8',
  });
}

test('what lacks a program is skipped, and named at the end with the reason', () => {
  const { status, stdout, stderr } = vitest(['some', 'whole']);
  expect(status, stderr).toBe(0);
  expect(stdout).toMatch(
    /^Skipped: chromium is not on PATH.* no apt-get\n {2}- some.test.js > the console$/m,
  );
  expect(stdout).toMatch(/^Skipped: These programs are missing.*\n {2}helm /m);
  expect(stdout).toContain('  - some.test.js > renders\n');
  expect(stdout).toContain('  - whole.test.js\n');
  expect(stdout).toContain('Skipped: no reason was given\n  - some.test.js > is left out\n');
  expect(stdout).toMatch(/\n1 passed, 0 failed\n$/);
});

test('in CI a skip fails the run, unless `-t` made it', () => {
  const { status, stdout } = vitest(['some', '-t', 'passes|renders'], { CI: 'true' });
  expect(stdout).toMatch(/fails in CI: [^]*> renders\n1 passed, 1 failed\n$/);
  expect(status).toBe(1);
});

test('any other error is a failure', () => {
  expect(vitest(['broken'])).toMatchObject({ status: 1, stdout: '0 passed, 1 failed\n' });
});
