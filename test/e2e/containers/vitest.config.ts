// `npm run test:e2e`.
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/e2e/containers/*.test.ts'],
    globalSetup: ['test/e2e/containers/setup.ts'],
    reporters: ['default', './test/support/summary-reporter.ts'],
    testTimeout: 900_000,
    hookTimeout: 600_000,
    maxWorkers: 2,
    expect: { poll: { timeout: 180_000, interval: 500 } },
  },
});
