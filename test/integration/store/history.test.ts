import { afterAll, beforeAll, expect, test } from 'vitest';
import { KEPT_STEPS } from '../../../worker/store/constants.ts';
import { quantileOf } from '../../../worker/store/history/history.ts';
import { isCursor } from '../../../worker/store/workqueue/lanes.ts';
import type { RunEnding } from '../../../worker/store/workqueue/workqueue.ts';
import {
  closeRedis,
  dequeue,
  finish,
  newCluster,
  openCluster,
  openRedis,
  redis,
  type TestCluster,
} from '../../support/own-redis.ts';

const RUNS_PER_KEY = 10;
const KEYS_PER_LANE = { changed: 1000, routine: 200 };

beforeAll(() => openRedis());
afterAll(closeRedis);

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

async function run(cluster: TestCluster, keys: string[], ending: Partial<RunEnding>) {
  await cluster.workqueue.enqueue({ controller: 'c', keys: keys.map((key) => [key, 'test']), list: 'fresh' });
  const { runs } = await dequeue(cluster);
  await finish(
    cluster,
    runs.map(({ held }) => held),
    ending,
  );
}

const triggersOf = async (cluster: TestCluster, key: string) =>
  (await cluster.history.ofKey('c', key)).runs.map(({ trigger }) => trigger);

test('a key keeps its newest runs, within a size, and like runs fold', async () => {
  const { cluster } = await openCluster();
  for (let i = 0; i < 15; i++) await run(cluster, ['ns/a'], entry('changed', `change\n${i}`));
  for (let i = 0; i < 15; i++) await run(cluster, ['ns/a'], entry('routine', 'resync', 'resync'));
  const { runs, state } = await cluster.history.ofKey('c', 'ns/a');
  expect([state, runs.length]).toEqual(['idle', RUNS_PER_KEY]);
  expect(runs.slice(0, 2)).toMatchObject([
    { trigger: 'resync', repeats: 14 },
    { trigger: 'change\n14', repeats: 0 },
  ]);

  for (let i = 0; i < 5; i++) await run(cluster, ['ns/a'], entry('changed', 'x'.repeat(3000)));
  expect(await triggersOf(cluster, 'ns/a')).toHaveLength(2);
});

test('a large resync stays bounded, and pushes out neither a change nor a failure', async () => {
  const { cluster } = await openCluster();
  await run(cluster, ['ns/changed'], entry('changed', 'change'));
  await run(cluster, ['ns/failed'], entry('failed', 'failure'));
  await run(cluster, ['ns/changed', ...keysOf('idle', 1000)], entry('routine', 'resync', 'resync'));
  expect(await redis.hlen(`${cluster.base}lane:c:runs`)).toBe(KEYS_PER_LANE.routine + 2);
  expect(await triggersOf(cluster, 'ns/changed')).toEqual(['resync', 'change']);

  await run(cluster, keysOf('flood', 1500), entry('changed', 'change'));
  expect(await redis.hlen(`${cluster.base}lane:c:runs`)).toBe(
    KEYS_PER_LANE.routine + KEYS_PER_LANE.changed + 1,
  );
  expect(await triggersOf(cluster, 'ns/failed')).toEqual(['failure']);
});

test.for([
  [5, 2],
  [1300, 170],
])('%i failing keys are each listed once, in pages of %i', async ([count, limit]) => {
  const { cluster } = await openCluster();
  const keys = keysOf('bad', count!);
  await run(cluster, keys, { failure: { count: 2, message: 'no' }, delay: 60_000 });
  const pages = [await cluster.lanes.failing('c', { limit: limit! })];
  while (pages.at(-1)!.next)
    pages.push(await cluster.lanes.failing('c', { limit: limit!, cursor: pages.at(-1)!.next }));
  expect(pages).toHaveLength(Math.ceil(count! / limit!));
  expect(pages.flatMap(({ items }) => items.map(({ key }) => key)).sort()).toEqual(keys.sort());
  const [first] = pages[0]!.items;
  expect([pages[0]!.total, first]).toMatchObject([count, { count: 2, message: 'no', retrying: true }]);
  expect(first!.nextRunAt).toBeGreaterThan(Date.now());
  expect(['', 'x', '1-a b', '99999999999999999999-'].filter(isCursor)).toEqual([]);
});

test('a run without a sort counts in the activity, and leaves no entry', async () => {
  const { cluster } = await openCluster();
  await run(cluster, ['ns/a'], entry(undefined, 'resync'));
  expect(await triggersOf(cluster, 'ns/a')).toEqual([]);
  expect((await cluster.history.activity()).steps).toMatchObject([{ runs: 1 }]);
});

test('activity adds up, keeps an hour, and expires', async () => {
  const { cluster } = await openCluster();
  const list = `${cluster.base}activity`;
  await redis.rpush(list, ...Array.from({ length: KEPT_STEPS }, (_, step) => `[${step},1]`));
  await run(cluster, keysOf('a', 100), entry('changed', 'change'));
  const { steps, current } = await cluster.history.activity();
  expect(steps.reduce((sum, { runs }) => sum + runs, 0)).toBe(100);
  expect([quantileOf(steps[0]!.took, 0.5), quantileOf([], 0.5)]).toEqual([37.5, undefined]);
  expect((await cluster.history.activity(current + 2)).steps).toEqual([]);
  expect(await redis.llen(list)).toBe(KEPT_STEPS);
  expect(await redis.ttl(list)).toBeGreaterThan(0);
});

test('a run that ends after its cluster was cleared leaves nothing', async () => {
  const cluster = newCluster('removed.');
  const held = { controller: 'c', key: 'ns/a', token: 't', epoch: 'e' };
  await finish(cluster, [held], { ...entry('changed', 'change'), interrupted: true });
  expect(await redis.keys(`${cluster.base}*`)).toEqual([]);
});
