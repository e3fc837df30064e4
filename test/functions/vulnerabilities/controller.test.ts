// Real Trivy, a real registry and one control plane. The suites run at once, each in namespaces of its own.
import { afterAll, beforeAll, describe, vi } from 'vitest';
import { coverageTests, secretTest } from './coverage.ts';
import { databaseTests } from './databases.ts';
import { failureTests } from './failures.ts';
import { reportTests } from './reports.ts';
import { sharingTests } from './sharing.ts';
import { startWorld, stopWorld } from './world.ts';

// Each test starts by waiting out a new installation's first lock lifetime.
vi.setConfig({ maxConcurrency: 10 });

beforeAll(startWorld);
afterAll(stopWorld);

describe.concurrent('vulnerabilities', () => {
  secretTest();
  sharingTests();
  coverageTests();
  reportTests();
  failureTests();
  databaseTests();
});
