// The HTTP API of a fleet on one control plane. The suites run in order, and each builds on those before it.
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { gateTests } from './api/gate.ts';
import { tenantTests } from './api/tenant.ts';
import { api, body, EAST, fleet, root, startWorld } from './api/world.ts';

beforeAll(startWorld);
afterAll(() => fleet.stop());

describe('a tenant', tenantTests);
describe('the gate', gateTests);

it('lists and pauses clusters while Redis is down', async () => {
  await fleet.rig.redis.kill();
  await expect.poll(async () => (await body(root(`GET ${EAST}`))).health, { interval: 200 }).toBe('unknown');
  expect(await body(root(`POST ${EAST}/pause`))).toMatchObject({ mode: 'paused', counts: null });
  const { items, redisProblem } = await body(root('GET /clusters'));
  expect([items.length, redisProblem]).toEqual([3, expect.stringContaining('Redis')]);
  expect(await body(root('GET /summary'))).toMatchObject({ modes: { paused: 1 }, counts: null });
  for (const reply of [
    root('GET /failing'),
    root('GET /findings'),
    root('POST /requeue', { failing: true }),
  ]) {
    expect(await reply).toMatchObject({ status: 503, body: { error: expect.stringContaining('Redis') } });
  }
  await fleet.rig.redis.restart();
  await expect
    .poll(async () => (await body(root('GET /clusters'))).redisProblem, { interval: 200 })
    .toBeNull();
});

it('has held an answer of every operation to the OpenAPI document', async () => {
  expect((await body(root('GET /openapi.json'))).openapi).toBe('3.1.0');
  expect([...api.exercised].sort()).toEqual(
    api.operations.map(({ operation }) => operation.operationId).sort(),
  );
});
