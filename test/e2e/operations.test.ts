// What an operator relies on, on one control plane. Each test has an installation of its own.
import { afterAll, beforeAll, describe } from 'vitest';
import { monitoringTests } from './operations/monitoring.ts';
import { layoutTests } from './operations/redis-layout.ts';
import { startWorld, stopWorld } from './operations/world.ts';

beforeAll(startWorld);
afterAll(stopWorld);

describe.concurrent('monitoring', monitoringTests);
describe.concurrent('the Redis layout', layoutTests);
