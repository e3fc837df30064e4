import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { Build } from './build.ts';

const MAIN = fileURLToPath(new URL('main.ts', import.meta.url));
/** For a machine many times slower than a quiet one. */
const TIMEOUT_MS = 600_000;

async function chaos(flags: string) {
  const child = spawn(process.execPath, ['--import', 'tsx', MAIN, ...flags.split(' ')]);
  onTestFinished(() => void child.kill());
  const [stdout, stderr, [code]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'exit'),
  ]);
  return { code, output: stdout + stderr };
}

test(
  'the guarantees hold through every fault once',
  async () => {
    const { code, output } = await chaos('--seed 1');
    expect(output).toMatch(/^PASS$/m);
    expect(code).toBe(0);
  },
  TIMEOUT_MS,
);

// `--break lock` removes the fence too, and leads to the same finding.
test.for([
  ['fence', /^FAIL overlap: run \S+ began a write/m],
  ['sync', /^FAIL deletion: delete configmaps\//m],
] as const)('without the %s check, the checker fails', { timeout: TIMEOUT_MS }, async ([what, finding]) => {
  const flags = `--seed 1 --break ${what}`;
  const { code, output } = await chaos(flags);
  expect(output).toMatch(finding);
  expect(output).toContain(`Repeat: npm run chaos -- ${flags}`);
  expect(code).toBe(1);
  const logs = /^Logs: (.+)/m.exec(output)![1]!;
  expect(existsSync(`${logs}/logs/hub.audit.log`)).toBe(true);
  await rm(logs, { recursive: true });
});

test.for(['lock', 'observe'] as const)('the %s check can still be cut out of the build', async (what) => {
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-build-'));
  onTestFinished(() => scratch.remove());
  await expect(Build.copy(scratch.path, what)).resolves.toBeInstanceOf(Build);
});

test('an unknown fault is refused, with the names of the known ones', async () => {
  const { code, output } = await chaos('--only redis-failover');
  expect(output).toMatch(/"redis-failover" is no fault of the single topology. It has: watcher-kill, /);
  expect(code).toBe(2);
});
