// `npm run test:elastic`, which main.ts starts.
import { defineConfig } from 'vitest/config';
import usual from '../../../vitest.config.ts';

export default defineConfig({
  ...usual,
  test: {
    ...usual.test,
    include: ['test/e2e/elastic/*.elastic.ts'],
    globalSetup: [],
    // A scenario goes on from the cluster that the one before has left.
    bail: 1,
    maxWorkers: 1,
    testTimeout: 1_200_000,
    expect: { poll: { timeout: 180_000, interval: 500 } },
  },
});
