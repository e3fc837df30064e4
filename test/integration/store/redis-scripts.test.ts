import fc from 'fast-check';
import { ConfigMap, defineController, on } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import type { Keyspace } from '../../../worker/store/keyspace.ts';
import { attendRoster, claimDuty, leaveRoster } from '../../../worker/store/membership/duties.ts';
import { readObject, scanMirror, UnsyncedError } from '../../../worker/store/mirror/mirror-reads.ts';
import { MirrorWriter } from '../../../worker/store/mirror/mirror-writes.ts';
import { SupersededError } from '../../../worker/store/script.ts';
import {
  beginRun,
  finishRun,
  type HeldKey,
  renewLocks,
  returnTicket,
} from '../../../worker/store/workqueue/key-runs.ts';
import { countLanes, mark } from '../../../worker/store/workqueue/lanes.ts';
import { JobSender } from '../../../worker/store/workqueue/queues.ts';
import type { Ticket } from '../../../worker/store/workqueue/scheduling.ts';
import { sweepCluster } from '../../../worker/store/workqueue/sweeps.ts';
import { MapperQueue } from '../../../worker/watcher/mapper-queue.ts';
import { capturedLog } from '../../support/captured-log.ts';
import { closeRedis, newShard, openRedis, redis } from '../../support/own-redis.ts';
import { gate } from '../../support/sites.ts';

beforeAll(() => openRedis({ args: ['--enable-debug-command', 'yes'] }));
afterAll(closeRedis);

const attend = (shard: Keyspace, watcher: string, stream = 'things') =>
  attendRoster(shard, watcher, { abilities: { [stream]: true }, watchers: ['first', 'second'] });
const sweep = async (shard: Keyspace) =>
  (await sweepCluster(shard, { lanes: [{ controller: 'c' }], mode: 'active', workers: [] })).offers;

/** A cluster's data in a new epoch, with the wait that follows a loss cut out. */
async function openShard() {
  const shard = newShard('a {cluster} ');
  const { epoch } = await attend(shard, 'first');
  await redis.hset(`${shard.base}meta`, 'opensAt', 0);
  return { shard, epoch };
}

const ENDING = { writes: [], echoes: [], memo: '', enqueue: [] };
const SETUP = { shape: 'plain', indexes: [], controllers: { c: 'v1' } };

async function holdStream(shard: Keyspace, watcher: string) {
  const mirror = new MirrorWriter(shard, (await claimDuty(shard, watcher, 'things'))!);
  await mirror.open(SETUP);
  return mirror;
}

const putting = (json: string, checkpoint: string) => ({
  entries: [{ key: 'ns/a', json, file: [], unfile: [] }],
  triggers: [{ controller: 'c', key: 'ns/a', cause: 'Thing' }],
  unmapped: [],
  checkpoint,
});

test('whatever the order of marks, deliveries and deaths, a key runs alone and after its last mark', async () => {
  const keys = fc.constantFrom('a/1', 'a/2', 'b/with space', '/cluster-scoped');
  const step = fc.oneof(
    fc.record({ do: fc.constantFrom('fresh', 'backlog'), key: keys }),
    fc.record({
      do: fc.constantFrom(
        'deliver',
        'deliver twice',
        'lose job',
        'give back',
        'finish',
        'fail',
        'die',
        'sweep',
      ),
      pick: fc.nat(),
    }),
  );
  const property = fc.asyncProperty(fc.array(step, { maxLength: 60, size: 'max' }), async (steps: any[]) => {
    const { shard } = await openShard();
    const lane = `${shard.base}lane:c:`;
    const jobs: Ticket[] = [];
    const running: HeldKey[] = [];
    const owed = new Set<string>();
    const takeFrom = <T>(list: T[], pick: number) => list.splice(pick % list.length, 1)[0];
    async function deliver(job: Ticket) {
      const begun = await beginRun(shard, job);
      if (!begun) return;
      expect(running.map(({ key }) => key)).not.toContain(job.key);
      running.push({ controller: 'c', key: job.key, token: begun.token, epoch: begun.epoch });
      owed.delete(job.key);
    }
    async function passTime(...sets: string[]) {
      for (const set of sets) await redis.zunionstore(lane + set, 1, lane + set, 'WEIGHTS', 0);
      jobs.push(...(await sweep(shard)));
    }

    for (const { do: action, key, pick } of steps) {
      if (key) {
        owed.add(key);
        jobs.push(...(await mark(shard, { controller: 'c', keys: [[key, 'test']], list: action })));
      } else if (action === 'sweep') {
        await passTime('offered');
      } else if (['finish', 'fail', 'die'].includes(action)) {
        const held = takeFrom(running, pick);
        if (held && action !== 'finish') owed.add(held.key);
        if (held && action === 'die') await redis.zadd(`${lane}locks`, 0, held.key);
        else if (held) {
          const delay = action === 'fail' ? 60_000 : undefined;
          jobs.push(...(await finishRun(shard, held, { ...ENDING, delay })));
        }
      } else {
        const job = takeFrom(jobs, pick);
        if (job && action === 'deliver twice') jobs.push(job);
        if (job && action === 'give back') jobs.push(...(await returnTicket(shard, job)));
        else if (job && action !== 'lose job') await deliver(job);
      }
    }

    for (let round = 0; round < 4; round++) {
      for (const held of running.splice(0)) jobs.push(...(await finishRun(shard, held, ENDING)));
      await passTime('offered', 'delayed');
      for (const job of jobs.splice(0)) await deliver(job);
    }
    expect([...owed]).toEqual([]);
    expect((await countLanes(shard, ['c'])).lanes).toMatchObject([
      { due: 0, running: 0, delayed: 0, failing: 0 },
    ]);
    expect(await redis.exists(...['keys', 'load', 'again', 'deaths'].map((name) => lane + name))).toBe(0);
  });
  await fc.assert(property, { seed: 20, numRuns: 100 });
});

test('a key outlives any number of workers, and a holder that comes back cannot release its successor', async () => {
  const { shard, epoch } = await openShard();
  const lane = `${shard.base}lane:c:`;
  let [job] = await mark(shard, { controller: 'c', keys: [['ns/a', 'test']], list: 'fresh' });
  const holders: HeldKey[] = [];
  const alone: boolean[] = [];
  for (let deaths = 0; deaths < 50; deaths++) {
    alone.push(job!.alone);
    holders.push({ controller: 'c', key: 'ns/a', epoch, token: (await beginRun(shard, job!))!.token });
    if (deaths === 49) break;
    await redis.zadd(`${lane}locks`, 0, 'ns/a');
    [job] = await sweep(shard);
    expect(job === undefined).toBe(deaths >= 2);
    await redis.zadd(`${lane}delayed`, 'XX', 0, 'ns/a');
    job ??= (await sweep(shard))[0];
  }
  expect(alone.indexOf(true)).toBe(2);
  expect(await finishRun(shard, holders[0]!, ENDING)).toEqual([]);
  expect(await renewLocks(shard, [holders[0]!, holders[49]!])).toEqual([false, true]);
  expect(await finishRun(shard, holders[49]!, ENDING)).toMatchObject([{ key: 'ns/a', alone: false }]);
});

test("only a run's own writes are dropped, whenever their events arrive", async () => {
  const event = fc.record({ version: fc.constantFrom('k:1', 'k:2', 'k:12', undefined), early: fc.boolean() });
  const property = fc.asyncProperty(fc.array(event, { maxLength: 4 }), async (events) => {
    const { shard, epoch } = await openShard();
    const mirror = await holdStream(shard, 'first');
    const [job] = (await mirror.commit(putting('{}', '1'))).offers;
    const held = { controller: 'c', key: 'ns/a', epoch, token: (await beginRun(shard, job!))!.token };
    async function deliver(early: boolean) {
      for (const { version } of events.filter((each) => each.early === early)) {
        const triggers = [{ controller: 'c', key: 'ns/a', cause: 'Thing', versions: version && [version] }];
        await mirror.commit({ entries: [], triggers, unmapped: [] });
      }
    }
    await deliver(true);
    await finishRun(shard, held, { ...ENDING, writes: [['things', '2']], echoes: ['k:1', 'k:2'] });
    await deliver(false);
    const foreign = events.some(({ version }) => version !== 'k:1' && version !== 'k:2');
    expect((await countLanes(shard, ['c'])).lanes[0]!.due).toBe(foreign ? 1 : 0);
  });
  await fc.assert(property, { seed: 21, numRuns: 100 });
});

test('a watcher that lost its stream moves neither the mirror nor the checkpoint', async () => {
  const { shard, epoch } = await openShard();
  const stale = await holdStream(shard, 'first');
  await expect(readObject(shard, epoch, 'things', 'ns/a')).rejects.toThrow(UnsyncedError);
  await stale.finishList('10');
  await attend(shard, 'second');
  expect(await claimDuty(shard, 'second', 'things')).toBeUndefined();

  await leaveRoster(shard, 'first');
  const current = await holdStream(shard, 'second');
  await expect(stale.commit(putting('"old"', '11'))).rejects.toThrow(SupersededError);
  await current.commit(putting('"new"', '12'));
  await expect(stale.finishList('11')).rejects.toThrow(SupersededError);
  expect(await readObject(shard, epoch, 'things', 'ns/a')).toBe('"new"');
  expect(await redis.hget(`${shard.base}stream:things`, 'checkpoint')).toBe('12');
});

test('a change of replication ID ends the epoch before any watcher has noticed', async () => {
  const { shard, epoch } = await openShard();
  const mirror = await holdStream(shard, 'first');
  await mirror.finishList('10');
  const { offers } = await mirror.commit(putting('{}', '11'));
  await redis.call('DEBUG', 'CHANGE-REPL-ID');

  expect(await beginRun(shard, offers[0]!)).toBeUndefined();
  await expect(readObject(shard, epoch, 'things', 'ns/a')).rejects.toThrow(SupersededError);
  const next = await attend(shard, 'first');
  await expect(readObject(shard, next.epoch, 'things', 'ns/a')).rejects.toThrow(UnsyncedError);
  expect(await beginRun(shard, offers[0]!)).toBeUndefined();
});

/** The watcher `first` holds `things`, which has one object. */
async function syncedShard() {
  const { shard, epoch } = await openShard();
  const mirror = await holdStream(shard, 'first');
  await mirror.finishList('10');
  await mirror.commit(putting('{}', '11'));
  return {
    shard,
    epoch,
    mirror,
    state: `${shard.base}stream:things`,
    read: () => readObject(shard, epoch, 'things', 'ns/a').catch(({ message }) => message),
    resyncs: async () => Number(await redis.hget(`${shard.base}resync:c`, 'wanted')),
  };
}

test('a mirror that no watcher has is not read, is resumed if one returns soon, and else is removed', async () => {
  const { shard, epoch, state, read, resyncs } = await syncedShard();
  await attend(shard, 'second', 'others');
  expect([await read(), await resyncs()]).toEqual(['{}', 1]);

  await leaveRoster(shard, 'first');
  await attend(shard, 'second', 'others');
  expect([await read(), await resyncs()]).toEqual([expect.stringContaining('no watcher follows it'), 2]);
  expect(await redis.hget(state, 'synced')).toBeNull();

  await attend(shard, 'first');
  expect((await holdStream(shard, 'first')).checkpoint).toBe('11');
  expect([await read(), await resyncs(), await redis.hget(state, 'synced')]).toEqual(['{}', 3, epoch]);

  await leaveRoster(shard, 'first');
  await attend(shard, 'second', 'others');
  await redis.hincrby(state, 'abandonedAt', -60_000);
  await attend(shard, 'second', 'others');
  expect(await redis.keys(`${shard.base}*things`)).toEqual([]);
});

test('a mirror is read for a minute without any watcher, and then not until it has been listed again', async () => {
  const { shard, read, resyncs } = await syncedShard();
  await leaveRoster(shard, 'first');
  expect(await read()).toBe('{}');
  await redis.hincrby(`${shard.base}meta`, 'attendedAt', -60_000);
  expect(await read()).toBe('no watcher is running');
  const [job] = await mark(shard, { controller: 'c', keys: [['ns/b', 'test']], list: 'fresh' });
  expect((await beginRun(shard, job!, ['things']))!.objects.size).toBe(0);

  await attend(shard, 'second');
  const mirror = await holdStream(shard, 'second');
  expect(await read()).toContain('after a time without a watcher');
  await mirror.finishList('12');
  expect([await read(), await resyncs()]).toEqual(['{}', 2]);
  // A watcher of the last release leaves only its entry on the roster.
  await redis.hdel(`${shard.base}meta`, 'attendedAt');
  expect(await read()).toBe('{}');
});

test('a mirror is read for a minute while its stream has a problem, and every key runs after a longer one', async () => {
  const { mirror, state, read, resyncs } = await syncedShard();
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
  const { shard, epoch } = await openShard();
  const mirror = new MirrorWriter(shard, (await claimDuty(shard, 'first', 'things'))!);
  await mirror.open({ ...SETUP, indexes: ['all'] });
  const sizes = [1_200_000, 400_000, 400_000, 400_000, 0, ...Array(600).fill(1)];
  const entries = sizes.map((size, i) => {
    const key = `ns/${1000 + i}`;
    return { key, json: 'x'.repeat(size), file: [`all=""${key}`], unfile: [] };
  });
  await mirror.commit({ entries, triggers: [], unmapped: [] });
  await mirror.finishList('10');
  const pages: string[][] = [];
  for await (const page of scanMirror(shard, epoch, { stream: 'things', index: { name: 'all', value: '' } }))
    pages.push(page.map(({ key }) => key));
  expect(pages.map(({ length }) => length)).toEqual([1, 2, 499, 102]);
  expect(pages.flat()).toEqual(entries.filter(({ json }) => json).map(({ key }) => key));
});

test('the objects that wait for a mapper are bounded in bytes over all streams, and a resync makes up for the rest', async () => {
  const { shard, epoch, resyncs } = await syncedShard();
  const held = gate();
  let calls = 0;
  const source = on(ConfigMap, { map: () => (calls++, held.opened.then(() => [])) });
  const controller = defineController({ name: 'c', watches: [source], reconcile() {} });
  const post: any = { cluster: { keyspace: shard, ref: {} }, log: capturedLog([]), send() {}, stir() {} };
  const queues = ['a', 'b'].map((id) => new MapperQueue(post, controller, { id, epoch, token: '' }));
  const object: any = ConfigMap.of({ metadata: { name: 'large' } });
  const pushTen = () => {
    for (let i = 0; i < 10; i++) queues[i % 2]!.push([{ source, object, cause: 'test', bytes: 3e6 }], `${i}`);
  };
  pushTen();
  expect(calls).toBe(6);
  await expect.poll(resyncs).toBeGreaterThan(1);
  held.open();
  await expect.poll(() => queues.every(({ idle }) => idle)).toBe(true);
  pushTen();
  expect(calls).toBe(12);
  queues.forEach((queue) => queue.close());
});

test('tickets that fall due close together share a sweep, and an ending delay does not wait for it', async () => {
  const { shard } = await openShard();
  await mark(shard, { controller: 'c', list: 'fresh', keys: [['ns/a', 'Thing']] });
  const nextWith = async (set: string) => {
    const [seconds, micros] = await redis.time();
    await redis.zadd(
      `${shard.base}lane:c:${set}`,
      seconds! * 1000 + Math.floor(micros! / 1000) + 200,
      'ns/a',
    );
    return sweepCluster(shard, { lanes: [{ controller: 'c' }], mode: 'active', workers: [] });
  };
  // On a slow machine the 200 ms may have passed, and the next repeat is later still.
  expect((await nextWith('offered')).nextInMs).toBeGreaterThanOrEqual(250);
  const { nextInMs, offers } = await nextWith('delayed');
  expect(offers.length > 0 || nextInMs! <= 200).toBe(true);
});

test('repeated offers add nothing while their jobs wait, and bring back one that is lost', async () => {
  const queue = 'resent:queue:{c.bulk}';
  const offers = ['t1', 't2'].map((ticket): Ticket => ({
    controller: 'c',
    queue: 'bulk',
    ticket,
    key: `ns/${ticket}`,
    backlog: false,
    alone: false,
  }));
  const resend = async () => {
    const sender = new JobSender(redis, 'resent', capturedLog([]));
    sender.resend('cluster', offers);
    await sender.close();
    return {
      waiting: (await redis.lrange(`${queue}:wait`, 0, -1)).sort(),
      events: await redis.xlen(`${queue}:events`),
    };
  };
  const first = await resend();
  expect(first.waiting).toEqual(['t1', 't2']);
  expect(await resend()).toEqual(first);

  await redis.multi().del(`${queue}:t2`).lrem(`${queue}:wait`, 0, 't2').exec();
  expect((await resend()).waiting).toEqual(['t1', 't2']);
});
