import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createScratchDirectory } from '../../infra/os/scratch-directory.ts';
import { BREAKS, Build } from './build.ts';
import { chaos, TIMEOUT_MS } from './command.ts';

test(
  'the guarantees hold through every fault once',
  async () => {
    const { code, output } = await chaos('--seed 1');
    expect(output).toMatch(/^PASS$/m);
    expect(code).toBe(0);
  },
  TIMEOUT_MS,
);

test.for(Object.keys(BREAKS))('the %s check can still be cut out of the build', async (what) => {
  const scratch = await createScratchDirectory(join(tmpdir(), 'longshore-build-'));
  onTestFinished(() => scratch.remove());
  await expect(Build.copy(scratch.path, what)).resolves.toBeInstanceOf(Build);
});

test('an unknown fault is refused, with the names of the known ones', async () => {
  const { code, output } = await chaos('--only redis-failover');
  expect(output).toMatch(/"redis-failover" is no fault of the single topology. It has: watcher-kill, /);
  expect(code).toBe(2);
});
