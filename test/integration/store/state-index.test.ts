import { afterAll, beforeAll, expect, test } from 'vitest';
import { STATE_INDEX } from '../../../worker/store/constants.ts';
import { stateEntries } from '../../../worker/store/mirror/state-index.ts';
import {
  closeRedis,
  dequeue,
  finish,
  holdStream,
  openCluster,
  openRedis,
  SCHEMA,
  type TestCluster,
} from '../../support/own-redis.ts';

beforeAll(() => openRedis());
afterAll(closeRedis);

const numbered = (count: number) => Array.from({ length: count }, (_, i) => `ns/${1000 + i}`);
const enqueue = (cluster: TestCluster, keys: string[]) =>
  cluster.workqueue.enqueue({ controller: 'c', keys: keys.map((key) => [key, 'test']), list: 'fresh' });
const countOf = async (cluster: TestCluster) => (await cluster.lanes.count(['c'], [['things']])).lanes[0];

/** A synced mirror with one `Ready` condition for each key. */
async function mirrorOf(conditions: [key: string, ready: object][], indexes = [STATE_INDEX]) {
  const { cluster } = await openCluster();
  const writer = await holdStream(cluster, 'first');
  await writer.open({ ...SCHEMA, indexes });
  const entries = conditions.map(([key, ready]) => {
    const object: any = { metadata: {}, status: { conditions: [{ type: 'Ready', ...ready }] } };
    return { key, json: JSON.stringify(object), indexed: stateEntries(key, object), unindexed: [] };
  });
  await writer.commit({ entries, triggers: [], unmapped: [] });
  expect(await countOf(cluster)).toMatchObject({ knowsStates: false });
  await writer.finishList('1');
  return cluster;
}

async function everyKey(read: (cursor?: string) => Promise<any>): Promise<string[]> {
  const pages = [await read()];
  while (pages.at(-1).next) pages.push(await read(pages.at(-1).next));
  return pages.flatMap(({ items }) => items.map(({ key }) => key));
}

test.each([
  [900, ['other/1', 'other/2']],
  [1300, []],
])(
  'of %i objects that are not ready, those with a failing key are neither counted nor listed',
  async (size, others) => {
    const keys = numbered(size);
    const cluster = await mirrorOf(keys.map((key) => [key, { status: 'False' }]));
    const failing = [...keys.slice(3, 700), keys.at(-2)!, ...others];
    await enqueue(cluster, failing);
    const held = (await dequeue(cluster)).runs.map((run) => run.held);
    await finish(cluster, held, { failure: { count: 1, message: 'no' }, delay: 600_000 });

    const rest = keys.filter((key) => !failing.includes(key));
    expect(await countOf(cluster)).toMatchObject({
      failing: failing.length,
      notReady: rest.length,
      knowsStates: true,
    });
    expect(
      await everyKey((cursor) => cluster.lanes.inState('c', ['things'], 'not-ready', { limit: 50, cursor })),
    ).toEqual(rest);

    // The failing keys are delayed, which is not waiting.
    await enqueue(cluster, rest.slice(0, 7));
    const waiting = await everyKey((cursor) => cluster.lanes.waiting('c', { limit: 3, cursor }));
    expect(waiting.sort()).toEqual(rest.slice(0, 7));
  },
);

test('the longest progress is that of the earliest object, whatever its name', async () => {
  const since = (hours: number) => ({
    status: 'Unknown',
    lastTransitionTime: new Date(Date.now() - hours * 36e5).toISOString(),
  });
  const conditions: [string, object][] = [
    ['ns/a', since(1)],
    ['ns/b', since(5)],
    ['ns/c', { ...since(9), status: 'False' }],
  ];
  const { progressing, longestProgressMs } = await countOf(await mirrorOf(conditions));
  expect([progressing, Math.round(longestProgressMs / 36e5)]).toEqual([2, 5]);
  // A watcher of another version may not keep the index.
  expect(await countOf(await mirrorOf(conditions, []))).toMatchObject({ knowsStates: false });
});
