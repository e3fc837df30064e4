import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';
import { LongestFirst } from './test/support/longest-first.ts';

export default defineConfig({
  resolve: { alias: { longshore: fileURLToPath(new URL('worker/sdk/index.ts', import.meta.url)) } },
  test: {
    include: ['test/**/*.test.ts'],
    // `npm run test:e2e` runs these.
    exclude: ['test/e2e/containers/**', '**/node_modules/**'],
    globalSetup: ['test/support/fetch-programs.ts', 'test/support/compiled-functions.ts'],
    isolate: false,
    setupFiles: ['test/support/fresh-modules.ts'],
    runner: 'test/support/skipping-runner.ts',
    reporters: ['default', './test/support/summary-reporter.ts'],
    // Only a failure takes this long on a usual machine. Some are four times slower.
    testTimeout: 400_000,
    hookTimeout: 400_000,
    // A file keeps about two thirds of a core busy, and none while it waits out a lock. Three would leave cores idle.
    maxWorkers: 4,
    env: {
      // The tests stay on loopback, and each Node process would parse these certificates as it starts.
      NODE_EXTRA_CA_CERTS: '',
      // The API servers and etcd then use more memory and less CPU.
      GOGC: '400',
      // A spawned `longshore` ends before optimised code pays for itself.
      TEST_NODE_FLAGS: '--no-opt --min-semi-space-size=16 --single-threaded-gc',
    },
    sequence: { sequencer: LongestFirst },
    expect: { poll: { timeout: 120_000, interval: 100 } },
  },
});
