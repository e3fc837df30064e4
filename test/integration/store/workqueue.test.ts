import fc from 'fast-check';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { JobQueues, parseTicket, type PendingList } from '../../../worker/store/jobs.ts';
import type { HeldKey } from '../../../worker/store/workqueue/workqueue.ts';
import { capturedLog } from '../../support/captured-log.ts';
import {
  closeRedis,
  dequeue,
  finish,
  holdStream,
  openCluster,
  openRedis,
  putting,
  redis,
  type TestCluster,
} from '../../support/own-redis.ts';

beforeAll(() => openRedis());
afterAll(closeRedis);

const sweep = (cluster: TestCluster, worker?: string) =>
  cluster.workqueue.sweep({ lanes: [{ controller: 'c' }], worker, workers: [] }, { mode: 'active' });
const enqueue = (cluster: TestCluster, keys: string[], list: PendingList = 'fresh') =>
  cluster.workqueue.enqueue({ controller: 'c', keys: keys.map((key) => [key, 'test']), list });
const numbered = (namespace: string, count: number) =>
  Array.from({ length: count }, (_, i) => `${namespace}/${i}`);
const keysOf = ({ runs }) => runs.map(({ held }) => held.key);

test('whatever the order of enqueues, dequeues and deaths, a key runs alone and after its last enqueue', async () => {
  const keys = fc.constantFrom('a/1', 'a/2', 'a/3', 'b/with space', '/cluster-scoped');
  const step = fc.oneof(
    fc.record({ do: fc.constantFrom('fresh', 'backlog'), key: keys }),
    fc.record({
      do: fc.constantFrom('dequeue', 'finish', 'finish twice', 'fail', 'die', 'sweep'),
      pick: fc.nat(),
    }),
  );
  const property = fc.asyncProperty(fc.array(step, { maxLength: 60, size: 'max' }), async (steps: any[]) => {
    const { cluster } = await openCluster();
    const lane = `${cluster.base}lane:c:`;
    const running: HeldKey[] = [];
    const owed = new Set<string>();
    async function begin(room = {}) {
      for (const { held } of (await dequeue(cluster, room)).runs) {
        expect(running.map(({ key }) => key)).not.toContain(held.key);
        running.push(held);
        owed.delete(held.key);
      }
    }

    for (const { do: action, key, pick } of steps) {
      if (key) {
        owed.add(key);
        await enqueue(cluster, [key], action);
      } else if (action === 'sweep') {
        await sweep(cluster);
      } else if (action === 'dequeue') {
        await begin({ count: 1 + (pick % 3), backlogFirst: pick % 2, perNamespace: 1 + (pick % 5) });
      } else {
        const [held] = running.splice(pick % running.length, 1);
        if (!held) continue;
        if (action === 'fail' || action === 'die') owed.add(held.key);
        if (action === 'die') await redis.zadd(`${lane}locks`, 0, held.key);
        else await finish(cluster, [held], { delay: action === 'fail' ? 60_000 : undefined });
        if (action === 'finish twice') await finish(cluster, [held]);
      }
    }

    for (let round = 0; round < 4; round++) {
      await finish(cluster, running.splice(0));
      await redis.zunionstore(`${lane}delayed`, 1, `${lane}delayed`, 'WEIGHTS', 0);
      await sweep(cluster);
      await begin();
    }
    expect([...owed]).toEqual([]);
    expect(await redis.keys(`${lane}*`)).toEqual([]);
  });
  await fc.assert(property, { seed: 20, numRuns: 100 });
});

test('a key that is given back keeps its cause and its priority, unless it has changed meanwhile', async () => {
  const { cluster } = await openCluster();
  await cluster.workqueue.enqueue({
    controller: 'c',
    keys: [
      ['ns/a', 'resync'],
      ['ns/b', 'resync'],
    ],
    list: 'backlog',
  });
  await enqueue(cluster, ['ns/c']);
  const { runs } = await dequeue(cluster);
  await enqueue(cluster, ['ns/b']);
  for (const { held, cause } of runs) await finish(cluster, [held], { unrunCause: cause, interrupted: true });
  const again = (await dequeue(cluster)).runs.map(({ held, cause }) => `${held.key} ${cause}`);
  expect(again).toEqual(['ns/c test', 'ns/b test', 'ns/a resync']);
});

test('a key that is in a list twice is dequeued once', async () => {
  const { cluster } = await openCluster();
  await enqueue(cluster, ['ns/a'], 'backlog');
  await enqueue(cluster, ['ns/a']);
  await finish(cluster, [(await dequeue(cluster, { count: 1 })).runs[0]!.held]);
  await enqueue(cluster, ['ns/a'], 'backlog');
  expect(keysOf(await dequeue(cluster))).toEqual(['ns/a']);
});

test('a dequeue shares changes among namespaces, gives a resync its part, and keeps to the room', async () => {
  const { cluster } = await openCluster();
  await enqueue(cluster, numbered('old', 50), 'backlog');
  await enqueue(cluster, [...numbered('flood', 50), ...numbered('hung', 5), 'quiet/a', 'foreign/a']);
  const room = { count: 6, backlogFirst: 1, perNamespace: 4, running: new Map([['hung', 4]]) };
  const namespaces = ['old', 'flood', 'hung', 'quiet'];

  const first = await dequeue(cluster, room, { namespaces });
  expect(keysOf(first)).toEqual(['old/0', 'flood/0', 'flood/1', 'quiet/a', 'old/1', 'old/2']);
  expect(first).toMatchObject({ isAnyLeft: true, next: { list: 'fresh', namespaces: 2 } });
  const running = new Map(namespaces.map((namespace) => [namespace, 4]));
  const none = await dequeue(cluster, { ...room, running }, { namespaces });
  expect(none).toEqual({ runs: [], isDisputed: false, isAnyLeft: true, next: undefined });
});

test('namespaces without room, however many, do not hide the one behind them', async () => {
  const { cluster } = await openCluster();
  const hung = Array.from({ length: 100 }, (_, i) => `hung-${i}`);
  await enqueue(cluster, [...hung.map((namespace) => `${namespace}/a`), 'quiet/a']);
  const running = new Map(hung.map((namespace) => [namespace, 1]));
  expect(keysOf(await dequeue(cluster, { count: 1, perNamespace: 1, running }))).toEqual(['quiet/a']);
});

test('a key outlives any number of workers, and a holder that comes back cannot release its successor', async () => {
  const { cluster } = await openCluster();
  const lane = `${cluster.base}lane:c:`;
  await enqueue(cluster, ['ns/a']);
  const runs = [];
  for (let deaths = 0; deaths < 50; deaths++) {
    runs.push((await dequeue(cluster)).runs[0]!);
    if (deaths === 49) break;
    await redis.zadd(`${lane}locks`, 0, 'ns/a');
    await sweep(cluster);
    expect(await redis.zadd(`${lane}delayed`, 'XX', 'CH', 0, 'ns/a')).toBe(deaths >= 2 ? 1 : 0);
    await sweep(cluster);
  }
  expect(runs.findIndex(({ runsAlone }) => runsAlone)).toBe(2);
  const [first, last] = [runs[0]!.held, runs[49]!.held];
  expect(await finish(cluster, [first])).toMatchObject({ isAnyLeft: false });
  expect(await cluster.workqueue.renew([first, last])).toEqual(['lost', 'held']);
  await finish(cluster, [last]);
  expect((await dequeue(cluster)).runs).toMatchObject([{ cause: 'lost-lock', runsAlone: false }]);
});

test("only a run's own writes are dropped, whenever their events arrive", async () => {
  const event = fc.record({ version: fc.constantFrom('k:1', 'k:2', 'k:12', undefined), early: fc.boolean() });
  const property = fc.asyncProperty(fc.array(event, { maxLength: 4 }), async (events) => {
    const { cluster } = await openCluster();
    const mirror = await holdStream(cluster, 'first');
    await mirror.commit(putting('{}', '1'));
    const { held } = (await dequeue(cluster)).runs[0]!;
    async function deliver(early: boolean) {
      for (const { version } of events.filter((each) => each.early === early)) {
        const triggers = [{ controller: 'c', key: 'ns/a', cause: 'Thing', versions: version && [version] }];
        await mirror.commit({ entries: [], triggers, unmapped: [] });
      }
    }
    await deliver(true);
    await finish(cluster, [held], {
      expectations: [['things', '2']],
      ownWrites: ['k:1', 'k:2'],
    });
    await deliver(false);
    const foreign = events.some(({ version }) => version !== 'k:1' && version !== 'k:2');
    expect((await cluster.lanes.count(['c'])).lanes[0]!.due).toBe(foreign ? 1 : 0);
  });
  await fc.assert(property, { seed: 21, numRuns: 100 });
});

test('a ticket goes to an idle worker that listens, else into a job, and is repeated while keys wait', async () => {
  const { cluster } = await openCluster();
  const listener = redis.duplicate();
  onTestFinished(() => listener.disconnect());
  const heard: object[] = [];
  await listener.on('message', (_channel, text) => heard.push(parseTicket(text))).subscribe('alive');
  for (const inbox of ['alive', 'gone']) await dequeue(cluster, {}, { inbox });

  await enqueue(cluster, ['a/1']);
  await expect.poll(() => heard).toEqual([{ cluster: cluster.id, controller: 'c', list: 'fresh' }]);
  await enqueue(cluster, ['a/2']);
  expect(cluster.tickets).toEqual([]);
  await enqueue(cluster, ['b/1'], 'backlog');
  expect(cluster.tickets.splice(0)).toEqual([['c', 'backlog']]);

  expect(await sweep(cluster)).toMatchObject({ nextInMs: 3000, tickets: [] });
  expect(await sweep(cluster, 'worker')).toMatchObject({ tickets: [['c', 'fresh']] });
  expect(cluster.tickets.splice(0)).toEqual([['c', 'fresh']]);

  // A worker that leaves keys behind is not idle, or it would get the tickets that are meant for others.
  await dequeue(cluster, { count: 1 }, { inbox: 'alive' });
  await cluster.workqueue.sendTicket('c');
  expect(cluster.tickets.splice(0)).toEqual([['c', 'fresh']]);

  // Nor is one that has filled its last slot, though it was before.
  await dequeue(cluster, {}, { inbox: 'alive' });
  await dequeue(cluster, { capacity: 0, count: 0 }, { inbox: 'alive' });
  await enqueue(cluster, ['a/3']);
  expect(cluster.tickets).toEqual([['c', 'fresh']]);
});

test('a dequeue that finds only stale entries says that it has not seen all', async () => {
  const { cluster } = await openCluster();
  const promoted = Array.from({ length: 40 }, (_, i) => `ns-${i}/a`);
  await enqueue(cluster, [...promoted, 'last/a'], 'backlog');
  await enqueue(cluster, promoted);
  await dequeue(cluster, { count: 40 });
  expect(await dequeue(cluster, { count: 1 })).toMatchObject({ runs: [], next: { list: 'backlog' } });
});

test('a dequeue brings about a megabyte of objects, and leaves the rest to be read', async () => {
  const { cluster } = await openCluster();
  const mirror = await holdStream(cluster, 'first');
  const keys = numbered('ns', 4);
  const entries = keys.map((key) => ({ key, json: 'x'.repeat(600_000), indexed: [], unindexed: [] }));
  await mirror.commit({ entries, triggers: [], unmapped: [] });
  await mirror.finishList('10');
  await enqueue(cluster, keys);
  const { runs } = await dequeue(cluster, {}, { streams: ['things'] });
  expect(runs.map(({ objects: [json] }) => json && json.length)).toEqual([600_000, 600_000, 0, 0]);
});

test('a lane has one job for each list, and a cluster that is no longer wanted gets none', async () => {
  const jobs = new JobQueues(redis, 'jobs', capturedLog([]));
  for (const list of ['fresh', 'backlog', 'fresh'] as const) jobs.senderFor('a:b/c').send([['c', list]]);
  jobs.senderFor('removed', () => false).send([['c', 'fresh']]);
  await jobs.close();
  expect((await redis.lrange('jobs:queue:{c}:wait', 0, -1)).sort()).toEqual([
    'a%3Ab%2Fc.backlog',
    'a%3Ab%2Fc.fresh',
  ]);
});

test('a Redis that is out of memory lets runs end, and none begin', async () => {
  const { cluster } = await openCluster();
  await enqueue(cluster, ['ns/a', 'ns/b']);
  const { held } = (await dequeue(cluster, { count: 1 })).runs[0]!;
  await redis.config('SET', 'maxmemory', 1);
  const ending = { expectations: [], ownWrites: [], carried: 'state', enqueue: [] };
  const whileFull = dequeue(cluster, {}, { finished: [{ held, ending }] });
  expect((await whileFull.finally(() => redis.config('SET', 'maxmemory', 0))).runs).toEqual([]);
  expect((await cluster.lanes.count(['c'])).lanes).toMatchObject([{ running: 0, queued: 1 }]);
});

/** Runs a key once, and leaves it as the ending says. Without an ending it stays running. */
async function runKey(cluster: TestCluster, key: string, ending?: object) {
  await enqueue(cluster, [key]);
  const { held } = (await dequeue(cluster)).runs[0]!;
  if (ending) await finish(cluster, [held], ending);
  return held;
}

test('a relist runs the keys that are running or whose writes to its stream the mirror does not show', async () => {
  const { cluster } = await openCluster();
  await (await holdStream(cluster, 'first')).finishList('10');
  await runKey(cluster, 'a/shown', { expectations: [['things', '9']] });
  await runKey(cluster, 'a/unshown', { expectations: [['things', '11']] });
  await runKey(cluster, 'a/elsewhere', { expectations: [['others', '11']] });
  const running = await runKey(cluster, 'a/running');

  await cluster.workqueue.enqueueRecentWriters('c', 'things');
  expect(keysOf(await dequeue(cluster))).toEqual(['a/unshown']);
  await finish(cluster, [running]);
  expect(keysOf(await dequeue(cluster))).toEqual(['a/running']);
});

test('a resync forgets the writes that the mirror shows, and runs the keys that left a failure or state', async () => {
  const { cluster } = await openCluster();
  await (await holdStream(cluster, 'first')).finishList('10');
  await runKey(cluster, 'a/shown', { expectations: [['things', '9']] });
  await runKey(cluster, 'a/unshown', { expectations: [['things', '11']] });
  await runKey(cluster, 'a/failed', { failure: { count: 1, message: 'no' } });
  await runKey(cluster, 'a/carrying', { carried: 'state' });

  for await (const _ of cluster.workqueue.enqueueLeftovers('c', true));
  expect((await dequeue(cluster, { count: 0 })).next?.list).toBe('backlog');
  expect(keysOf(await dequeue(cluster)).sort()).toEqual(['a/carrying', 'a/failed']);
  expect((await cluster.lanes.describe('c')).expectations).toEqual([['things', '11']]);
});

test('a resync is due until its own number is finished, and again for another version', async () => {
  const { cluster } = await openCluster();
  const assignment = (await cluster.assignments.acquire('first', 'resync:c'))!;
  const due = (version: string, by = assignment) => cluster.workqueue.dueResync(by, 'c', version, 60_000);

  expect(await due('v1')).toBe('1');
  await cluster.workqueue.enqueue({ controller: 'c', keys: [], list: 'backlog', resync: true });
  await cluster.workqueue.finishResync(assignment, 'c', 'v1', '1');
  expect(await due('v1')).toBe('2');
  await cluster.workqueue.finishResync(assignment, 'c', 'v1', '2');
  expect(await due('v1')).toBeUndefined();
  expect(await due('v2')).toBe('3');
  await expect(due('v2', { ...assignment, token: 'second/1' })).rejects.toThrow('another watcher');
});

test('a change of mode ends every backoff once, and no other delay', async () => {
  const { cluster } = await openCluster();
  const run = async (keys: string[], ending: object) => {
    await enqueue(cluster, keys);
    const { runs } = await dequeue(cluster, { count: 2000, capacity: 2000, perNamespace: 2000 });
    await finish(
      cluster,
      runs.map(({ held }) => held),
      ending,
    );
  };
  const failure = { count: 9, message: 'no' };
  const after = async (mode: any) => {
    const request = { lanes: [{ controller: 'c' }], workers: [] };
    while ((await cluster.workqueue.sweep(request, { mode })).nextInMs === 0);
    const { lanes, wasActive } = await cluster.lanes.count(['c']);
    return [lanes[0]!.due, wasActive];
  };
  await run(['a/timer'], { delay: 60_000 });
  await run(['a/terminal'], { failure });
  await run(numbered('a', 700), { failure, delay: 60_000 });
  expect([await after('active'), await after('paused'), await after('observe')]).toEqual([
    [0, true],
    [0, true],
    [700, false],
  ]);
  await run([], { failure, delay: 60_000 });
  expect([await after('observe'), await after('paused'), await after('active')]).toEqual([
    [0, false],
    [0, false],
    [700, true],
  ]);
});
