// `npm run test:crash`: crash tests of the bundled functions, which are too slow for `npm test`.
import { defineConfig } from 'vitest/config';
import usual from '../../vitest.config.ts';

export default defineConfig({
  ...usual,
  test: { ...usual.test, include: ['test/crash/*.crash.ts'], testTimeout: 3_600_000, maxWorkers: 1 },
});
