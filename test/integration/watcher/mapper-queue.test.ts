import { ConfigMap, defineController, on } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { MapperQueue } from '../../../worker/watcher/mapper-queue.ts';
import { capturedLog } from '../../support/captured-log.ts';
import { closeRedis, openCluster, openRedis, redis } from '../../support/own-redis.ts';
import { gate } from '../../support/sites.ts';

beforeAll(() => openRedis());
afterAll(closeRedis);

test('the objects that wait for a mapper are bounded in bytes over all streams, and a resync makes up for the rest', async () => {
  const { cluster, epoch } = await openCluster();
  const resyncs = async () => Number(await redis.hget(`${cluster.base}resync:c`, 'wanted'));
  const held = gate();
  let calls = 0;
  const source = on(ConfigMap, { map: () => (calls++, held.opened.then(() => [])) });
  const controller = defineController({ name: 'c', watches: [source], reconcile() {} });
  const deps: any = { runtime: { log: capturedLog([]) }, syncAfterEnqueue() {}, requestSync() {} };
  const member: any = { ...cluster, ref: {} };
  const queues = ['a', 'b'].map((id) => new MapperQueue(deps, member, controller, { id, epoch, token: '' }));
  const object: any = ConfigMap.of({ metadata: { name: 'large' } });
  const pushTen = () => {
    for (let i = 0; i < 10; i++) queues[i % 2]!.push([{ source, object, cause: 'test', bytes: 3e6 }], `${i}`);
  };
  expect(await resyncs()).toBe(0);
  pushTen();
  expect(calls).toBe(6);
  await expect.poll(resyncs).toBeGreaterThan(0);
  held.open();
  await expect.poll(() => queues.every(({ idle }) => idle)).toBe(true);
  pushTen();
  expect(calls).toBe(12);
  queues.forEach((queue) => queue.close());
});
