import { afterAll, beforeAll, expect, test } from 'vitest';
import { UnsyncedError } from '../../../worker/store/mirror/mirror.ts';
import { SupersededError } from '../../../worker/store/script.ts';
import {
  closeRedis,
  dequeue,
  holdStream,
  join,
  openCluster,
  openRedis,
  putting,
  redis,
  SCHEMA,
} from '../../support/own-redis.ts';

beforeAll(() => openRedis({ args: ['--enable-debug-command', 'yes'] }));
afterAll(closeRedis);

test('a watcher that lost its stream moves neither the mirror nor the checkpoint', async () => {
  const { cluster, epoch } = await openCluster();
  const stale = await holdStream(cluster, 'first');
  await expect(cluster.mirror.get(epoch, 'things', 'ns/a')).rejects.toThrow(UnsyncedError);
  await stale.finishList('10');
  await join(cluster, 'second');
  expect(await cluster.assignments.acquire('second', 'things')).toBeUndefined();

  await cluster.assignments.leave('first');
  const current = await holdStream(cluster, 'second');
  await expect(stale.commit(putting('"old"', '11'))).rejects.toThrow(SupersededError);
  await current.commit(putting('"new"', '12'));
  await expect(stale.finishList('11')).rejects.toThrow(SupersededError);
  expect(await cluster.mirror.get(epoch, 'things', 'ns/a')).toBe('"new"');
  expect(await redis.hget(`${cluster.base}stream:things`, 'checkpoint')).toBe('12');
});

test('a change of replication ID ends the epoch before any watcher has noticed', async () => {
  const { cluster, epoch } = await openCluster();
  const mirror = await holdStream(cluster, 'first');
  await mirror.finishList('10');
  await mirror.commit(putting('{}', '11'));
  await redis.call('DEBUG', 'CHANGE-REPL-ID');

  expect((await dequeue(cluster)).runs).toEqual([]);
  await expect(cluster.mirror.get(epoch, 'things', 'ns/a')).rejects.toThrow(SupersededError);
  const next = await join(cluster, 'first');
  await expect(cluster.mirror.get(next.epoch, 'things', 'ns/a')).rejects.toThrow(UnsyncedError);
  expect((await dequeue(cluster)).runs).toEqual([]);
});

/** The watcher `first` holds `things`, which has one object. */
async function syncedCluster() {
  const { cluster, epoch } = await openCluster();
  const mirror = await holdStream(cluster, 'first');
  await mirror.finishList('10');
  await mirror.commit(putting('{}', '11'));
  return {
    cluster,
    epoch,
    mirror,
    state: `${cluster.base}stream:things`,
    read: () => cluster.mirror.get(epoch, 'things', 'ns/a').catch(({ message }) => message),
    resyncs: async () => Number(await redis.hget(`${cluster.base}resync:c`, 'wanted')),
  };
}

test('a mirror that no watcher has is not read, is resumed if one returns soon, and else is removed', async () => {
  const { cluster, epoch, state, read, resyncs } = await syncedCluster();
  await join(cluster, 'second', 'others');
  expect([await read(), await resyncs()]).toEqual(['{}', 1]);

  await cluster.assignments.leave('first');
  await join(cluster, 'second', 'others');
  expect([await read(), await resyncs()]).toEqual([expect.stringContaining('no watcher follows it'), 2]);
  expect(await redis.hget(state, 'synced')).toBeNull();

  await join(cluster, 'first');
  expect((await holdStream(cluster, 'first')).checkpoint).toBe('11');
  expect([await read(), await resyncs(), await redis.hget(state, 'synced')]).toEqual(['{}', 3, epoch]);

  await cluster.assignments.leave('first');
  await join(cluster, 'second', 'others');
  await redis.hincrby(state, 'abandonedAt', -60_000);
  await join(cluster, 'second', 'others');
  expect(await redis.keys(`${cluster.base}*things`)).toEqual([]);
});

test('a mirror is read for a minute without any watcher, and then not until it has been listed again', async () => {
  const { cluster, read, resyncs } = await syncedCluster();
  await cluster.assignments.leave('first');
  expect(await read()).toBe('{}');
  await redis.hincrby(`${cluster.base}meta`, 'attendedAt', -60_000);
  expect(await read()).toBe('no watcher is running');
  await cluster.workqueue.enqueue({ controller: 'c', keys: [['ns/b', 'test']], list: 'fresh' });
  const { runs } = await dequeue(cluster, {}, { streams: ['things'] });
  expect(runs.at(-1)).toMatchObject({ held: { key: 'ns/b' }, objects: [0] });

  await join(cluster, 'second');
  const mirror = await holdStream(cluster, 'second');
  expect(await read()).toContain('after a time without a watcher');
  await mirror.finishList('12');
  expect([await read(), await resyncs()]).toEqual(['{}', 2]);
});

test('a mirror is read for a minute while its stream has a problem, and every key runs after a longer one', async () => {
  const { mirror, state, read, resyncs } = await syncedCluster();
  await mirror.reportProblem('brief');
  expect(await read()).toBe('{}');
  await mirror.reportProblem('');
  await mirror.reportProblem('failing');
  await redis.hincrby(state, 'problemAt', -60_000);
  await mirror.reportProblem('forbidden', true);
  expect([await read(), await resyncs()]).toEqual(['forbidden', 1]);
  await mirror.reportProblem('');
  expect([await read(), await resyncs()]).toEqual(['{}', 2]);
});

test('a scan is paged by bytes and by count, and passes over an index entry without an object', async () => {
  const { cluster, epoch } = await openCluster();
  const mirror = cluster.mirror.writer((await cluster.assignments.acquire('first', 'things'))!);
  await mirror.open({ ...SCHEMA, indexes: ['all'] });
  const sizes = [1_200_000, 400_000, 400_000, 400_000, 0, ...Array(600).fill(1)];
  const entries = sizes.map((size, i) => {
    const key = `ns/${1000 + i}`;
    return { key, json: 'x'.repeat(size), indexed: [`all=""${key}`], unindexed: [] };
  });
  await mirror.commit({ entries, triggers: [], unmapped: [] });
  await mirror.finishList('10');
  const pages: string[][] = [];
  for await (const page of cluster.mirror.scan(epoch, {
    stream: 'things',
    index: { name: 'all', value: '' },
  }))
    pages.push(page.map(({ key }) => key));
  expect(pages.map(({ length }) => length)).toEqual([1, 2, 499, 102]);
  expect(pages.flat()).toEqual(entries.filter(({ json }) => json).map(({ key }) => key));
});

test('a commit leaves the last of several changes to a key, however long its lists are', async () => {
  const { cluster, epoch } = await openCluster();
  const mirror = cluster.mirror.writer((await cluster.assignments.acquire('first', 'things'))!);
  await mirror.open({ ...SCHEMA, indexes: ['all'] });
  await mirror.finishList('10');
  const keys = Array.from({ length: 9000 }, (_, i) => `ns/${10_000 + i}`);
  const put = (key: string) => ({ key, json: key, indexed: [`all=""${key}`], unindexed: [] });
  const remove = (key: string) => ({ key, json: '', indexed: [], unindexed: [`all=""${key}`] });
  const commit = (entries) => mirror.commit({ entries, triggers: [], unmapped: [] });
  async function stored(): Promise<string[][]> {
    const found: string[][] = [[], []];
    for (const [i, index] of [undefined, { name: 'all', value: '' }].entries()) {
      for await (const page of cluster.mirror.scan(epoch, { stream: 'things', index, keysOnly: true }))
        found[i]!.push(...page.map(({ key }) => key));
    }
    return found;
  }

  await commit([...keys.map(put), put('ns/fleeting'), remove('ns/fleeting')]);
  expect(await stored()).toEqual([keys, keys]);
  await commit([...keys.map(remove), put(keys[0]!)]);
  expect(await stored()).toEqual([[keys[0]], [keys[0]]]);
  expect(await redis.hvals(`${cluster.base}objects:things`)).toEqual([keys[0]]);
});
