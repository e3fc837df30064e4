// Proves that no change is lost and no stale write is sent when Redis is flushed, restarted, full or out of reach.
import { Redis } from 'ioredis';
import { ConfigMap, NotSyncedError } from 'longshore';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { readRedisSettings } from '../../worker/manager/settings/redis.ts';
import { Lock, LockKeeper, moment } from '../../worker/pool/locks.ts';
import { MirrorWriter } from '../../worker/store/mirror/mirror-writer.ts';
import { type Harness, startHarness } from '../support/harness.ts';
import { dataIn } from '../support/own-redis.ts';
import { aborted, gate, publish, sitesIn } from '../support/sites.ts';
import { startTcpProxy } from '../support/tcp-proxy.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness({ redis: { tcp: true } })));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

async function redisCommand(command: string, ...args: string[]) {
  const redis = new Redis(harness.redis.url);
  return (await redis.call(command, ...args).finally(() => redis.disconnect())) as any;
}

/** Manages ConfigMaps that the mirror holds and no Site owns. Each letter of `names` stands for one. */
function bulkIn(namespace: string) {
  const { admin } = harness;
  const each = (work: (name: string) => Promise<unknown>) => (names: string) =>
    Promise.all(names.split('').map((name) => work(`bulk-${name}`)));
  return {
    fill: (names: string, text: string) =>
      each((name) => admin.apply(ConfigMap.of({ metadata: { namespace, name }, data: { text } })))(names),
    remove: each((name) => admin.delete(ConfigMap, `${namespace}/${name}`)),
    mirrored: async () => {
      const [objects = 'none'] = await redisCommand('KEYS', `*:objects:configmaps*@${namespace}`);
      const keys: string[] = await redisCommand('HKEYS', objects);
      return keys
        .flatMap((key) => key.split('bulk-')[1] ?? [])
        .sort()
        .join('');
    },
  };
}

test('commits and reads of the mirror are bounded in bytes, in a list, a replay and a relist', async () => {
  const spies = [vi.spyOn(MirrorWriter.prototype, 'commit'), vi.spyOn(MirrorWriter.prototype, 'stored')];
  onTestFinished(() => spies.forEach((spy) => spy.mockRestore()));
  const { app, namespace } = await sitesIn(harness);
  const { fill, remove, mirrored } = bulkIn(namespace);
  await fill('abcdefghijkl', 'x'.repeat(300_000));
  async function catchUp(expected: string) {
    const watcher = await app.startWatcher();
    await expect.poll(mirrored).toBe(expected);
    await app.settled();
    await watcher.stop();
  }
  await catchUp('abcdefghijkl');
  // Each of these small events replaces a large object.
  await fill('abcd', '');
  await fill('m', '');
  await catchUp('abcdefghijklm');
  await fill('efgh', 'y'.repeat(300_000));
  await remove('ijkl');
  // A stream whose last list seems unfinished is listed again.
  await redisCommand(
    'HSET',
    (await redisCommand('KEYS', `*:stream:configmaps*@${namespace}`))[0],
    'listing',
    '1',
  );
  await catchUp('abcdefghm');

  const largest = (values: unknown[]) => Math.max(...values.map((value) => JSON.stringify(value).length));
  for (const size of [largest(spies[0]!.mock.calls), largest(spies[1]!.mock.settledResults)]) {
    expect(size).toBeGreaterThan(300_000);
    expect(size).toBeLessThan(2 ** 20);
  }
});

test('a stream that a full Redis stops is reported, and its deletions make room, even under a new watcher', async () => {
  const { app, put, text, namespace } = await sitesIn(harness);
  const { fill, remove, mirrored } = bulkIn(namespace);
  await fill('wxyz', 'x'.repeat(900_000));
  const { watcher } = await app.start();
  await redisCommand('CONFIG', 'SET', 'maxmemory', '1');
  onTestFinished(() => redisCommand('CONFIG', 'SET', 'maxmemory', '0'));
  // This object does not fit, and comes before the deletions both in the watch and in a list.
  await fill('a', 'x'.repeat(100_000));
  await expect.poll(() => app.metric('longshore_relists_total', { cause: 'stuck' })).toBeGreaterThan(0);
  await expect.poll(() => watcher.unready()).toBe('Redis is out of memory (following configmaps)');
  await expect.poll(() => app.metric('longshore_streams', { state: 'failing' })).toBe(1);
  await watcher.stop();
  expect(await mirrored()).toBe('wxyz');

  // The watcher's buffers have gone with its connection, so only the deletions can make room.
  const used = Number(/used_memory:(\d+)/.exec(await redisCommand('INFO', 'memory'))![1]);
  await redisCommand('CONFIG', 'SET', 'maxmemory', String(used - 1_500_000));
  await remove('wx');
  await fill('yz', '');
  await put('site', 'served');
  await app.startWatcher();
  await expect.poll(mirrored).toBe('ayz');
  await expect.poll(() => text('site')).toBe('served');
  await app.settled();
});

test.for([
  ['is flushed', () => redisCommand('FLUSHALL'), async () => {}],
  ['restarts empty', () => harness.redis.kill(), () => harness.redis.restart()],
  [
    'runs out of memory',
    () => redisCommand('CONFIG', 'SET', 'maxmemory', '1'),
    () => redisCommand('CONFIG', 'SET', 'maxmemory', '0'),
  ],
] as const)(
  'when Redis %s, changes made meanwhile are caught up and nothing else is written',
  async ([, fault, mend]) => {
    const { app, put, text, namespace } = await sitesIn(harness);
    await Promise.all([put('same', 'same'), put('changed'), put('orphaned', 'kept')]);
    const { watcher } = await app.start();
    const writes = (await app.writes()).length;

    await fault();
    await Promise.all([put('changed', 'new'), put('added', 'new')]);
    await harness.admin.delete(ConfigMap, `${namespace}/orphaned`);
    await expect
      .poll(() => watcher.unready() ?? app.logs.find(({ msg }) => msg.includes('new epoch')))
      .toBeDefined();
    await mend();

    await expect
      .poll(() => Promise.all(['changed', 'added', 'orphaned'].map((name) => text(name))))
      .toEqual(['new', 'new', 'kept']);
    await app.settled();
    expect((await app.writes()).slice(writes).filter(({ name }) => name === 'same')).toEqual([]);
  },
);

test('a run under way when Redis is flushed cannot read the empty mirror, and ends before the next begins', async () => {
  const flushed = gate();
  const steps: unknown[] = [];
  let holding = false;
  async function reconcile(site, ctx) {
    if (!holding) return void steps.push('ran');
    holding = false;
    steps.push('held');
    await flushed.opened;
    steps.push(await ctx.get(ConfigMap, 'any').catch((error) => error.constructor));
    if (!ctx.signal.aborted) await aborted(ctx.signal);
    steps.push(
      await ctx.create(ConfigMap.of({ metadata: { name: 'stale' } })).catch((error) => error.message),
    );
  }
  const { app, put, child } = await sitesIn(harness, { reconcile, standardStatus: false });
  await Promise.all([app.start(), app.startPool()]);
  holding = true;
  await put('a');
  await expect.poll(() => steps).toEqual(['held']);
  await redisCommand('FLUSHALL');
  flushed.open();
  await expect
    .poll(() => steps.slice(0, 4))
    .toEqual(['held', NotSyncedError, 'the lock on this key was lost', 'ran']);
  expect(await child('stale')).toBeUndefined();
});

test('a lock is renewed again while the reply to the last renewal is still on its way', async () => {
  const proxy = await startTcpProxy(harness.redis.port!);
  const redis = new Redis(Object.assign(new URL(harness.redis.url), { port: proxy.port }).href);
  await redis.ping();
  proxy.silence();
  const keeper = new LockKeeper();
  keeper.keep(
    new Lock(
      dataIn(redis, 'late', 'cluster').workqueue,
      { controller: 'c', key: '/k', token: 't', epoch: 'e' },
      moment(),
    ),
  );
  try {
    await expect.poll(() => redis.commandQueue.length).toBeGreaterThan(1);
  } finally {
    keeper.close();
    redis.disconnect();
    await proxy.stop();
  }
});

test('a run keeps its lock although handling a batch of replies takes longer than the lock lasts', async () => {
  async function reconcile(site, ctx) {
    const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
    await Promise.all(Array.from({ length: 64 }, () => ctx.get(ConfigMap, 'none').then(block)));
    return publish(site, ctx);
  }
  const { app, put, text } = await sitesIn(harness, { reconcile });
  await app.start();
  await put('a', 'written');
  await expect.poll(() => text('a')).toBe('written');
  expect(app.logs.filter(({ result }) => result === 'interrupted')).toEqual([]);
});

test('a worker cut off from Redis stops writing before another takes its key', async () => {
  const proxy = await startTcpProxy(harness.redis.port!);
  const steps: string[] = [];
  async function reconcile(site, ctx) {
    if (steps.push('began') > 1) return publish(site, ctx);
    await aborted(ctx.signal);
    steps.push(
      await ctx.create(ConfigMap.of({ metadata: { name: 'stale' } })).catch((error) => error.message),
    );
  }
  const { app, put, text, child } = await sitesIn(harness, { reconcile });
  const url = Object.assign(new URL(harness.redis.url), { port: proxy.port }).href;
  await app.startWatcher();
  const cutOff = await app.startPool({}, { redis: readRedisSettings({}, { ...app.env, REDIS_URL: url })! });
  await put('a', 'elsewhere');
  await expect.poll(() => steps).toEqual(['began']);
  proxy.silence();
  await app.startPool();
  await expect.poll(() => text('a')).toBe('elsewhere');
  expect(steps.slice(0, 3)).toEqual(['began', 'the lock on this key could not be renewed in time', 'began']);
  expect(await child('stale')).toBeUndefined();

  expect(cutOff.unready()).toMatch(/^Redis/);
  proxy.resume();
  await expect.poll(() => cutOff.unready()).toBeUndefined();
  await app.stop();
  await proxy.stop();
});

test('an outage of Redis is one line in the log, and neither a failed run nor a status', async () => {
  const killed = gate();
  let isHeld = false;
  async function reconcile(site, ctx) {
    isHeld = true;
    await killed.opened;
    return publish(site, ctx);
  }
  const { app, put, text, events } = await sitesIn(harness, { reconcile });
  const { watcher, pool } = await app.start();
  await put('a', 'held');
  await expect.poll(() => isHeld).toBe(true);
  app.logs.length = 0;
  await harness.redis.kill();
  killed.open();
  await put('b', 'meanwhile');
  await expect.poll(() => app.logs.map(({ msg }) => msg).join()).toContain('(following sites');
  await expect.poll(() => [watcher.unready(), pool.unready()]).toEqual(Array(2).fill('Redis is unreachable'));
  // The line comes with the first attempt to reconnect.
  await expect.poll(() => app.logs.some(({ level }) => level === 'warn')).toBe(true);
  const loud = app.logs.filter(({ level }) => level !== 'debug').map(({ msg }) => msg);
  await harness.redis.restart();
  expect(loud).toEqual(['Redis is unreachable; waiting for it']);
  await expect.poll(() => Promise.all([text('a'), text('b')])).toEqual(['held', 'meanwhile']);
  expect(await events()).toEqual([]);
});

test('roles that start while Redis is down wait for it, and can stop while it is down', async () => {
  const { app, put, text } = await sitesIn(harness);
  await harness.redis.kill();
  const roles = await Promise.all([app.startWatcher(), app.startPool()]);
  await put('a', 'patient');
  await expect
    .poll(() => roles.map((role) => role.unready()))
    .toEqual(Array(2).fill(expect.stringMatching(/^Redis/)));
  await harness.redis.restart();
  await expect.poll(() => text('a')).toBe('patient');
  await harness.redis.kill();
  await app.stop();
  await harness.redis.restart();
});
