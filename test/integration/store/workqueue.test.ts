import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { JobQueues, type Ticket, type TicketReply } from '../../../worker/store/jobs.ts';
import type { HeldKey } from '../../../worker/store/workqueue/workqueue.ts';
import { capturedLog } from '../../support/captured-log.ts';
import {
  closeRedis,
  ENDING,
  holdStream,
  openCluster,
  openRedis,
  putting,
  redis,
  type TestCluster,
} from '../../support/own-redis.ts';

beforeAll(() => openRedis());
afterAll(closeRedis);

const sweep = (cluster: TestCluster) =>
  cluster.workqueue.sweep({ lanes: [{ controller: 'c' }], workers: [] }, { mode: 'active' });

test('whatever the order of enqueues, deliveries and deaths, a key runs alone and after its last enqueue', async () => {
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
    const { cluster } = await openCluster();
    const lane = `${cluster.base}lane:c:`;
    const jobs = cluster.tickets;
    const running: HeldKey[] = [];
    const owed = new Set<string>();
    const takeFrom = <T>(list: T[], pick: number) => list.splice(pick % list.length, 1)[0];
    async function deliver(job: Ticket) {
      const begun = await cluster.workqueue.begin(job);
      if (!begun) return;
      expect(running.map(({ key }) => key)).not.toContain(job.key);
      running.push(begun.held);
      owed.delete(job.key);
    }
    async function passTime(...sets: string[]) {
      for (const set of sets) await redis.zunionstore(lane + set, 1, lane + set, 'WEIGHTS', 0);
      await sweep(cluster);
    }

    for (const { do: action, key, pick } of steps) {
      if (key) {
        owed.add(key);
        await cluster.workqueue.enqueue({ controller: 'c', keys: [[key, 'test']], list: action });
      } else if (action === 'sweep') {
        await passTime('offered');
      } else if (['finish', 'fail', 'die'].includes(action)) {
        const held = takeFrom(running, pick);
        if (held && action !== 'finish') owed.add(held.key);
        if (held && action === 'die') await redis.zadd(`${lane}locks`, 0, held.key);
        else if (held) {
          const delay = action === 'fail' ? 60_000 : undefined;
          await cluster.workqueue.finish(held, { ...ENDING, delay });
        }
      } else {
        const job = takeFrom(jobs, pick);
        if (job && action === 'deliver twice') jobs.push(job);
        if (job && action === 'give back') await cluster.workqueue.returnTicket(job);
        else if (job && action !== 'lose job') await deliver(job);
      }
    }

    for (let round = 0; round < 4; round++) {
      for (const held of running.splice(0)) await cluster.workqueue.finish(held, ENDING);
      await passTime('offered', 'delayed');
      for (const job of jobs.splice(0)) await deliver(job);
    }
    expect([...owed]).toEqual([]);
    expect((await cluster.lanes.count(['c'])).lanes).toMatchObject([
      { due: 0, running: 0, delayed: 0, failing: 0 },
    ]);
    expect(await redis.exists(...['keys', 'load', 'again', 'deaths'].map((name) => lane + name))).toBe(0);
  });
  await fc.assert(property, { seed: 20, numRuns: 100 });
});

test('a key outlives any number of workers, and a holder that comes back cannot release its successor', async () => {
  const { cluster } = await openCluster();
  const lane = `${cluster.base}lane:c:`;
  await cluster.workqueue.enqueue({ controller: 'c', keys: [['ns/a', 'test']], list: 'fresh' });
  let job: Ticket | undefined = cluster.tickets.pop();
  const holders: HeldKey[] = [];
  const alone: boolean[] = [];
  for (let deaths = 0; deaths < 50; deaths++) {
    alone.push(job!.alone);
    holders.push((await cluster.workqueue.begin(job!))!.held);
    if (deaths === 49) break;
    await redis.zadd(`${lane}locks`, 0, 'ns/a');
    await sweep(cluster);
    job = cluster.tickets.pop();
    expect(job === undefined).toBe(deaths >= 2);
    await redis.zadd(`${lane}delayed`, 'XX', 0, 'ns/a');
    if (!job) await sweep(cluster);
    job ??= cluster.tickets.pop();
  }
  expect(alone.indexOf(true)).toBe(2);
  await cluster.workqueue.finish(holders[0]!, ENDING);
  expect(cluster.tickets).toEqual([]);
  expect(await cluster.workqueue.renew([holders[0]!, holders[49]!])).toEqual([false, true]);
  await cluster.workqueue.finish(holders[49]!, ENDING);
  expect(cluster.tickets).toMatchObject([{ key: 'ns/a', alone: false }]);
});

test("only a run's own writes are dropped, whenever their events arrive", async () => {
  const event = fc.record({ version: fc.constantFrom('k:1', 'k:2', 'k:12', undefined), early: fc.boolean() });
  const property = fc.asyncProperty(fc.array(event, { maxLength: 4 }), async (events) => {
    const { cluster } = await openCluster();
    const mirror = await holdStream(cluster, 'first');
    await mirror.commit(putting('{}', '1'));
    const [job] = cluster.tickets;
    const held = (await cluster.workqueue.begin(job!))!.held;
    async function deliver(early: boolean) {
      for (const { version } of events.filter((each) => each.early === early)) {
        const triggers = [{ controller: 'c', key: 'ns/a', cause: 'Thing', versions: version && [version] }];
        await mirror.commit({ entries: [], triggers, unmapped: [] });
      }
    }
    await deliver(true);
    await cluster.workqueue.finish(held, {
      ...ENDING,
      expectations: [['things', '2']],
      ownWrites: ['k:1', 'k:2'],
    });
    await deliver(false);
    const foreign = events.some(({ version }) => version !== 'k:1' && version !== 'k:2');
    expect((await cluster.lanes.count(['c'])).lanes[0]!.due).toBe(foreign ? 1 : 0);
  });
  await fc.assert(property, { seed: 21, numRuns: 100 });
});

test('tickets that fall due close together share a sweep, and an ending delay does not wait for it', async () => {
  const { cluster } = await openCluster();
  await cluster.workqueue.enqueue({ controller: 'c', list: 'fresh', keys: [['ns/a', 'Thing']] });
  const nextWith = async (set: string) => {
    const [seconds, micros] = await redis.time();
    await redis.zadd(
      `${cluster.base}lane:c:${set}`,
      seconds! * 1000 + Math.floor(micros! / 1000) + 200,
      'ns/a',
    );
    cluster.tickets.length = 0;
    return sweep(cluster);
  };
  // On a slow machine the 200 ms may have passed, and the next repeat is later still.
  expect((await nextWith('offered')).nextInMs).toBeGreaterThanOrEqual(250);
  const { nextInMs } = await nextWith('delayed');
  expect(cluster.tickets.length > 0 || nextInMs! <= 200).toBe(true);
});

test('repeated tickets add nothing while their jobs wait, and bring back one that is lost', async () => {
  const queue = 'resent:queue:{c.bulk}';
  const tickets = ['t1', 't2'].map((id): TicketReply => ['c', 'bulk', id, `ns/${id}`, 0, 0]);
  const resend = async () => {
    const jobs = new JobQueues(redis, 'resent', capturedLog([]));
    jobs.senderFor('cluster').resend(tickets);
    await jobs.close();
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

test('a cluster that is no longer wanted gets no jobs', async () => {
  const jobs = new JobQueues(redis, 'removed', capturedLog([]));
  let isWanted = true;
  const sender = jobs.senderFor('cluster', () => isWanted);
  sender.send([['c', 'bulk', 'early', 'ns/a', 0, 0]]);
  isWanted = false;
  sender.send([['c', 'bulk', 'late', 'ns/b', 0, 0]]);
  await jobs.close();
  expect(await redis.lrange('removed:queue:{c.bulk}:wait', 0, -1)).toEqual(['early']);
});

/** Runs a key once, and leaves it as the ending says. Without an ending it stays running. */
async function runKey(cluster: TestCluster, key: string, ending?: object) {
  await cluster.workqueue.enqueue({ controller: 'c', keys: [[key, 'Thing']], list: 'fresh' });
  const { held } = (await cluster.workqueue.begin(cluster.tickets.pop()!))!;
  if (ending) await cluster.workqueue.finish(held, { ...ENDING, ...ending });
  return held;
}

const ticketedKeys = (cluster: TestCluster) => cluster.tickets.map(({ key }) => key).sort();

test('a relist runs the keys that are running or whose writes to its stream the mirror does not show', async () => {
  const { cluster } = await openCluster();
  await (await holdStream(cluster, 'first')).finishList('10');
  await runKey(cluster, 'a/shown', { expectations: [['things', '9']] });
  await runKey(cluster, 'a/unshown', { expectations: [['things', '11']] });
  await runKey(cluster, 'a/elsewhere', { expectations: [['others', '11']] });
  const running = await runKey(cluster, 'a/running');

  await cluster.workqueue.enqueueRecentWriters('c', 'things');
  expect(ticketedKeys(cluster)).toEqual(['a/unshown']);
  await cluster.workqueue.finish(running, ENDING);
  expect(ticketedKeys(cluster)).toEqual(['a/running', 'a/unshown']);
});

test('a resync forgets the writes that the mirror shows, and runs the keys that left a failure or state', async () => {
  const { cluster } = await openCluster();
  await (await holdStream(cluster, 'first')).finishList('10');
  await runKey(cluster, 'a/shown', { expectations: [['things', '9']] });
  await runKey(cluster, 'a/unshown', { expectations: [['things', '11']] });
  await runKey(cluster, 'a/failed', { failure: { count: 1, message: 'no' } });
  await runKey(cluster, 'a/carrying', { carried: 'state' });

  for await (const _ of cluster.workqueue.enqueueLeftovers('c', true));
  expect(ticketedKeys(cluster)).toEqual(['a/carrying', 'a/failed']);
  expect(cluster.tickets.every(({ backlog }) => backlog)).toBe(true);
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
