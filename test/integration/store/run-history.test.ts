import { afterAll, beforeAll, expect, test } from 'vitest';
import { KEPT_STEPS, LAYOUT_VERSION } from '../../../worker/store/constants.ts';
import { quantileOf, readActivity } from '../../../worker/store/history/activity.ts';
import { readRuns } from '../../../worker/store/history/run-history.ts';
import { type Keyspace, keyspaceOf } from '../../../worker/store/keyspace.ts';
import { beginRun, type Ending, finishRun } from '../../../worker/store/workqueue/key-runs.ts';
import { isCursor, readFailing } from '../../../worker/store/workqueue/lane-pages.ts';
import { mark } from '../../../worker/store/workqueue/lanes.ts';
import { closeRedis, newShard, openRedis, redis } from '../../support/own-redis.ts';

const RUNS_PER_KEY = 10;
const KEYS_PER_LANE = { changed: 1000, routine: 200 };

beforeAll(() => openRedis());
afterAll(closeRedis);

async function openShard() {
  const shard = newShard('cluster.');
  await redis.hset(`${shard.base}meta`, { layout: LAYOUT_VERSION, epoch: 'e', replication: '', opensAt: 0 });
  return shard;
}

const ENDING = { writes: [], echoes: [], memo: '', enqueue: [] };
const RECORD = {
  worker: 'w',
  waitedMs: 3,
  durationMs: 40,
  result: 'success',
  observed: false,
  writes: [],
  moreWrites: 0,
};
const keysOf = (prefix: string, count: number) =>
  Array.from({ length: count }, (_, i) => `ns/${prefix} é ${i}`);
const entry = (sort: any, trigger: string, likeness?: string) => ({
  history: { sort, likeness, record: { ...RECORD, trigger } },
});

async function run(shard: Keyspace, keys: string[], ending: Partial<Ending>) {
  let offers = await mark(shard, { controller: 'c', keys: keys.map((key) => [key, 'test']), list: 'fresh' });
  while (offers.length > 0) {
    const next = offers.map(async (offer) =>
      finishRun(shard, { ...offer, ...(await beginRun(shard, offer))! }, { ...ENDING, ...ending }),
    );
    offers = (await Promise.all(next)).flat();
  }
}

const triggersOf = async (shard: Keyspace, key: string) =>
  (await readRuns(shard, 'c', key)).runs.map(({ trigger }) => trigger);

test('a key keeps its newest runs, within a size, and like runs fold', async () => {
  const shard = await openShard();
  for (let i = 0; i < 15; i++) await run(shard, ['ns/a'], entry('changed', `change\n${i}`));
  for (let i = 0; i < 15; i++) await run(shard, ['ns/a'], entry('routine', 'resync', 'resync'));
  const { runs, state } = await readRuns(shard, 'c', 'ns/a');
  expect([state, runs.length]).toEqual(['idle', RUNS_PER_KEY]);
  expect(runs.slice(0, 2)).toMatchObject([
    { trigger: 'resync', repeats: 14 },
    { trigger: 'change\n14', repeats: 0 },
  ]);

  for (let i = 0; i < 5; i++) await run(shard, ['ns/a'], entry('changed', 'x'.repeat(3000)));
  expect(await triggersOf(shard, 'ns/a')).toHaveLength(2);
});

test('a large resync stays bounded, and pushes out neither a change nor a failure', async () => {
  const shard = await openShard();
  await run(shard, ['ns/changed'], entry('changed', 'change'));
  await run(shard, ['ns/failed'], entry('failed', 'failure'));
  await run(shard, ['ns/changed', ...keysOf('idle', 1000)], entry('routine', 'resync', 'resync'));
  expect(await redis.hlen(`${shard.base}lane:c:runs`)).toBe(KEYS_PER_LANE.routine + 2);
  expect(await triggersOf(shard, 'ns/changed')).toEqual(['resync', 'change']);

  await run(shard, keysOf('flood', 1500), entry('changed', 'change'));
  expect(await redis.hlen(`${shard.base}lane:c:runs`)).toBe(
    KEYS_PER_LANE.routine + KEYS_PER_LANE.changed + 1,
  );
  expect(await triggersOf(shard, 'ns/failed')).toEqual(['failure']);
});

test.for([
  [5, 2],
  [1300, 170],
])('%i failing keys are each listed once, in pages of %i', async ([count, limit]) => {
  const shard = await openShard();
  const keys = keysOf('bad', count!);
  await run(shard, keys, { failure: { count: 2, message: 'no' }, delay: 60_000 });
  const pages = [await readFailing(shard, 'c', { limit: limit! })];
  while (pages.at(-1)!.next)
    pages.push(await readFailing(shard, 'c', { limit: limit!, cursor: pages.at(-1)!.next }));
  expect(pages).toHaveLength(Math.ceil(count! / limit!));
  expect(pages.flatMap(({ items }) => items.map(({ key }) => key)).sort()).toEqual(keys.sort());
  const [first] = pages[0]!.items;
  expect([pages[0]!.total, first]).toMatchObject([count, { count: 2, message: 'no', retrying: true }]);
  expect(first!.nextRunAt).toBeGreaterThan(Date.now());
  expect(['', 'x', '1-a b', '99999999999999999999-'].filter(isCursor)).toEqual([]);
});

test('activity adds up, keeps an hour, and expires', async () => {
  const shard = await openShard();
  const list = `${shard.base}activity`;
  await redis.rpush(list, ...Array.from({ length: KEPT_STEPS }, (_, step) => `[${step},1]`));
  await run(shard, keysOf('a', 100), entry('changed', 'change'));
  const { steps, current } = await readActivity(shard);
  expect(steps.reduce((sum, { runs }) => sum + runs, 0)).toBe(100);
  expect([quantileOf(steps[0]!.took, 0.5), quantileOf([], 0.5)]).toEqual([37.5, undefined]);
  expect((await readActivity(shard, current + 2)).steps).toEqual([]);
  expect(await redis.llen(list)).toBe(KEPT_STEPS);
  expect(await redis.ttl(list)).toBeGreaterThan(0);
});

test('a run that ends after its cluster was cleared leaves nothing', async () => {
  const shard = keyspaceOf(redis, 'test', 'removed.0');
  const held = { controller: 'c', key: 'ns/a', token: 't', epoch: 'e' };
  await finishRun(shard, held, { ...ENDING, ...entry('changed', 'change'), interrupted: true });
  expect(await redis.keys(`${shard.base}*`)).toEqual([]);
});
