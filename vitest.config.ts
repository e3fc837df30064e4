import { fileURLToPath } from 'node:url';
import { defineConfig } from 'vitest/config';
import { LongestFirst } from './test/support/longest-first.ts';

/** V8 then collects less often, and wakes no other thread for it. */
const LEAN_GC = ['--min-semi-space-size=16', '--single-threaded-gc'];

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
    // Files wait out locks, so it takes four to fill two cores. With more, processes overrun their time to stop.
    maxWorkers: 4,
    execArgv: LEAN_GC,
    env: {
      // The tests stay on loopback, and each Node process would parse these certificates as it starts.
      NODE_EXTRA_CA_CERTS: '',
      // The API servers and etcd then use more memory and less CPU.
      GOGC: '400',
      // The cores are full, so a Go program gains nothing from threads that spin in search of work.
      GOMAXPROCS: '1',
      // A spawned `longshore` ends before optimised code pays for itself.
      TEST_NODE_FLAGS: ['--no-opt', ...LEAN_GC].join(' '),
    },
    sequence: { sequencer: LongestFirst },
    expect: { poll: { timeout: 120_000, interval: 100 } },
  },
});
