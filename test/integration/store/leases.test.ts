import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { connectRedis, type RedisClient } from '../../../infra/redis/connection.ts';
import { readRedisSettings } from '../../../worker/manager/settings/redis.ts';
import { RESULT_OVERHEAD_BYTES } from '../../../worker/model/leases.ts';
import { FLEET_KEYSPACE, keyspaceOf } from '../../../worker/store/keyspace.ts';
import { sharedData } from '../../../worker/store/store.ts';
import { capturedLog } from '../../support/captured-log.ts';
import { dataIn } from '../../support/own-redis.ts';
import { startCluster } from '../../support/redis-topologies.ts';

// All of it runs on Redis Cluster, which refuses a script that strays from its slot.
let cluster: Awaited<ReturnType<typeof startCluster>>;
let redis: RedisClient;
beforeAll(async () => {
  cluster = await startCluster();
  redis = connectRedis(readRedisSettings({}, cluster.env)!, 'store', capturedLog([]));
  await once(redis, 'ready');
});
afterAll(async () => {
  redis.disconnect();
  await cluster.stop();
});

/** Leases whose epoch's first seconds have passed. A waiter is written `CLUSTER NAMESPACE/NAME`. */
async function open() {
  const prefix = randomBytes(4).toString('hex');
  const { leases, membership } = sharedData(redis, prefix);
  const { base } = keyspaceOf(redis, prefix, FLEET_KEYSPACE);
  const beat = () =>
    membership.beat({ role: 'worker', id: 'w', lifeMs: 3000, since: undefined, wakeUps: [] });
  const { epoch } = await beat();
  const skipWait = () => redis.hset(`${base}meta`, 'opensAt', 0);
  await skipWait();
  const waiterOf = (who: string) => ({ cluster: who.split(' ')[0]!, key: who.split(' ')[1]! });
  const heldBy = (who: string, names = ['c:lock']) => ({ id: who, epoch, names });
  const called = ({ calls }) => calls.map((call) => `${call.cluster} ${call.key}`);
  return {
    prefix,
    base,
    leases,
    beat,
    skipWait,
    heldBy,
    async ask(who: string, names = ['c:lock']) {
      const wanted = names.map((name) => ({ name, limit: 1 }));
      return (await leases.acquire({ id: who, waiter: waiterOf(who), mayWait: true, wanted }))[0].state;
    },
    release: async (who: string, names?: string[], result?) =>
      called(await leases.release(heldBy(who, names), result)),
    decline: async (who: string) =>
      called(await leases.endCalls([[{ ...waiterOf(who), lease: 'c:lock' }, false]])),
  };
}

test('clusters take turns, then their namespaces, and a key keeps its place when it asks again', async () => {
  const { ask, release } = await open();
  const waiters = ['a x/3', 'a x/2', 'a x/1', 'a x/0', 'a y/0', 'b x/0', 'b x/1', 'a x/3'];
  expect(await ask('a x/first')).toBe('held');
  for (const who of waiters) expect(await ask(who)).toBe('busy');
  const order: string[] = [];
  for (let [next] = await release('a x/first'); next; [next] = await release(next)) {
    order.push(next);
    expect(await ask(next)).toBe('held');
  }
  expect(order).toEqual(['a x/3', 'b x/0', 'a x/2', 'b x/1', 'a y/0', 'a x/1', 'a x/0']);
});

test('room is saved for the key that was called, until it declines', async () => {
  const { ask, release, decline } = await open();
  await ask('a /1');
  await ask('a /2');
  expect(await release('a /1')).toEqual(['a /2']);
  expect(await ask('a /3')).toBe('busy');
  expect(await decline('a /2')).toEqual(['a /3']);
  expect(await ask('a /3')).toBe('held');
});

test('a key that comes after its turn has passed on still gets in, and the other is next', async () => {
  const { base, ask, release } = await open();
  for (const who of ['a /1', 'a /slow', 'a /3', 'a /4']) await ask(who);
  expect(await release('a /1')).toEqual(['a /slow']);
  await redis.zadd(`${base}lease:c:lock:turns`, Date.now() - 1000, 'a /slow');
  expect([await ask('a /5'), await ask('a /slow'), await ask('a /3')]).toEqual(['busy', 'held', 'busy']);
  expect(await release('a /slow')).toEqual(['a /3']);
});

test('a called key is not counted on in a paused cluster, and one that was dropped stays so', async () => {
  const { prefix } = await open();
  const { base, workqueue, tickets } = dataIn(redis, prefix, FLEET_KEYSPACE);
  const lane = `${base}lane:c:keys`;
  const calls = ['x/waiting', 'x/dropped'].map((key) => ({ lease: 'c:lock', cluster: 'a', key }));
  await redis.hset(lane, 'x/waiting', 'delayed');
  expect([await workqueue.enqueueCalled(calls), tickets.splice(0)]).toMatchObject([
    [true, false],
    [['c', 'fresh']],
  ]);
  await redis.hset(lane, 'x/waiting', 'delayed');
  await redis.hset(`${base}meta`, 'paused', 1);
  expect([await workqueue.enqueueCalled(calls), tickets]).toEqual([[false, false], []]);
  expect(await redis.hgetall(lane)).toEqual({ 'x/waiting': expect.stringMatching(/^fresh \d+ turn$/) });
});

test('leases are taken all or none, and turns at two of them do not block each other', async () => {
  const { ask, release } = await open();
  await ask('a /y', ['c:y']);
  expect(await ask('a /1', ['c:x', 'c:y'])).toBe('busy');
  expect(await ask('a /x', ['c:x'])).toBe('held');
  expect(await ask('a /2', ['c:x', 'c:y'])).toBe('busy');
  expect([await release('a /x', ['c:x']), await release('a /y', ['c:y'])]).toEqual([['a /2'], ['a /1']]);
  expect(await ask('a /1', ['c:x', 'c:y'])).toBe('held');
});

test('a result calls every waiter, and the results that expire soonest make room for it', async () => {
  const { leases, ask, release } = await open();
  const maxBytes = 2 * (1000 + RESULT_OVERHEAD_BYTES);
  const result = (ttl: number) => ({ text: 'x'.repeat(1000), ttl, maxBytes });
  for (const who of ['a /1', 'a /2', 'b /3']) await ask(who, ['c:long']);
  expect((await release('a /1', ['c:long'], result(90_000))).sort()).toEqual(['a /2', 'b /3']);
  expect(await ask('a /2', ['c:long'])).toBe('ready');
  const names = ['c:long', 'c:short', 'other:one', 'c:newest', 'other:brief'];
  for (const name of names.slice(1)) {
    await ask('a /1', [name]);
    await release('a /1', [name], result(name === 'other:brief' ? 1 : 60_000));
  }
  const kept = () => Promise.all(names.map(async (name) => (await leases.readResult(name)) !== undefined));
  await expect.poll(kept).toEqual([true, false, true, true, false]);
});

test('after a failover that loses a holder, nobody is let in, and the holder hears of it', async () => {
  const { base, leases, beat, ask, heldBy, skipWait, release } = await open();
  await cluster.failOver(`${base}meta`, async () => expect(await ask('a /1')).toBe('held'));
  await expect.poll(() => ask('a /2').catch(String)).toBe('busy');
  expect(await leases.isHeld('a /1')).toBeUndefined();
  await beat();
  expect(await ask('a /2')).toBe('busy');
  expect((await leases.renew([heldBy('a /1')]))[0]).toEqual([false]);
  await skipWait();
  expect([await leases.isHeld('a /1'), await ask('a /2')]).toEqual([true, 'busy']);
  expect(await release('a /1', undefined, { text: 'late', ttl: 60_000, maxBytes: 9999 })).toEqual(['a /2']);
  expect([await leases.isHeld('a /1'), await ask('a /2')]).toEqual([false, 'held']);
});
