// `npm run test:slow`: the tests for which CI has no time.
import { defineConfig } from 'vitest/config';
import usual from '../../vitest.config.ts';

export default defineConfig({
  ...usual,
  test: { ...usual.test, include: ['test/slow/*.slow.ts'], testTimeout: 3_600_000, maxWorkers: 1 },
});
