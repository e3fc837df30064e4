import { afterAll, beforeAll } from 'vitest';
import { startHarness } from '../../support/harness.ts';
import { world } from './writes/world.ts';
import './writes/ownership.ts';
import './writes/fidelity.ts';
import './writes/secrets.ts';
import './writes/own-object.ts';
import './writes/skipping.ts';
import './writes/verbs.ts';
import './writes/official-client.ts';
import './writes/filters.ts';
import './writes/pruning.ts';

beforeAll(async () => void (world.harness = await startHarness()));
afterAll(() => world.harness.stop());
