import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { type SlotLane, Slots } from '../../../worker/pool/slots.ts';
import type { Room } from '../../../worker/store/workqueue/workqueue.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const ids = (count: number, id: (i: number) => string) => Array.from({ length: count }, (_, i) => id(i));
const pass = (ms = 1) => vi.advanceTimersByTimeAsync(ms);

interface Key {
  /** `CLUSTER/NAMESPACE/NAME`. */
  id: string;
  /** How long its run takes. By default it hangs until `end` is called. */
  ms?: number;
  isPreemptible?: boolean;
}

/** Slots with one lane for each cluster, which hands out its keys in order, as far as the room allows. */
function slotsOf(limit: number, share = limit) {
  const slots = new Slots(limit);
  const lanes = new Map<string, Lane>();
  const seen = {
    started: [] as string[],
    ended: [] as string[],
    preempted: 0,
    most: 0,
    passedOn: [] as string[],
  };
  const running = new Map<string, () => void>();

  class Lane implements SlotLane {
    limit = share;
    hasFinished = false;
    list: 'fresh' | 'backlog' = 'fresh';
    keys: Key[] = [];
    rooms: Room[] = [];
    answer: Promise<unknown> = Promise.resolve();
    constructor(readonly cluster: string) {}

    async dequeue(room: Room) {
      this.rooms.push(room);
      this.hasFinished = false;
      await this.answer;
      const counts = new Map(room.running);
      const namespaceOf = ({ id }: Key) => id.split('/')[1]!;
      const fits = (key: Key) => (counts.get(namespaceOf(key)) ?? 0) < room.perNamespace;
      const tasks = [];
      for (let at; tasks.length < room.count && (at = this.keys.findIndex(fits)) >= 0;) {
        const key = this.keys.splice(at, 1)[0]!;
        counts.set(namespaceOf(key), (counts.get(namespaceOf(key)) ?? 0) + 1);
        tasks.push({ namespace: namespaceOf(key), ...this.taskOf(key) });
      }
      const namespaces = new Set(this.keys.filter(fits).map(namespaceOf)).size;
      return { tasks, next: namespaces > 0 ? { list: this.list, namespaces } : undefined };
    }

    async passOn() {
      seen.passedOn.push(this.cluster);
    }

    private taskOf(key: Key) {
      let timer: NodeJS.Timeout | undefined;
      const run = async () => {
        seen.started.push(key.id);
        if (key.ms) timer = setTimeout(() => (seen.ended.push(key.id), running.get(key.id)!()), key.ms);
        await new Promise<void>((end) => (seen.most = Math.max(seen.most, running.set(key.id, end).size)));
        running.delete(key.id);
        this.hasFinished = true;
      };
      const preempt = () => {
        seen.preempted++;
        clearTimeout(timer);
        this.keys.push(key);
        running.get(key.id)!();
      };
      const giveBack = () => void (this.keys.push(key), (this.hasFinished = true));
      return { run, giveBack, preempt: key.isPreemptible === false ? undefined : preempt };
    }
  }

  function laneOf(cluster: string) {
    if (!lanes.has(cluster)) lanes.set(cluster, new Lane(cluster));
    return lanes.get(cluster)!;
  }
  function add(all: string[], traits: Partial<Key> = {}) {
    const touched = new Set(all.map((id) => laneOf(id.split('/')[0]!)));
    for (const id of all) laneOf(id.split('/')[0]!).keys.push({ id, ...traits });
    for (const lane of touched) slots.notify(lane, lane.list);
    return pass();
  }
  const flood = (cluster: string, count: number) => add(ids(count, (i) => `${cluster}/ns-${i}/a`));
  const end = (count = 1) => ([...running.values()].slice(0, count).forEach((each) => each()), pass());
  const clusters = () => seen.started.map((id) => id.split('/')[0]).join('');
  /** As the sweeps do. */
  const repeatTickets = () => setInterval(() => lanes.forEach((lane) => slots.notify(lane, lane.list)), 3000);
  return { slots, seen, running, laneOf, add, flood, end, clusters, repeatTickets };
}

test('runs that finish together share a dequeue, which fills their slots and gives a resync every fourth', async () => {
  const { flood, end, laneOf } = slotsOf(6);
  await flood('a', 100);
  await end(5);
  await end(1);
  await pass(15);
  const asked = laneOf('a').rooms.map(({ count, backlogFirst }) => [count, backlogFirst]);
  expect(asked).toEqual([
    [6, 1],
    [5, 1],
    [1, 1],
  ]);
});

test('closed slots take no key, pass their tickets on, and wait until the last run is ended', async () => {
  const { slots, seen, flood, end, laneOf } = slotsOf(1);
  await flood('a', 3);
  let isClosed = false;
  void slots.close().then(() => (isClosed = true));
  await flood('b', 1);
  expect([seen.passedOn, isClosed]).toEqual([['a', 'b'], false]);
  await end();
  expect([seen.started.length, laneOf('a').hasFinished, isClosed]).toEqual([1, false, true]);
});

describe('a resync whose runs end at once', () => {
  async function pipelined() {
    const all = slotsOf(4);
    all.laneOf('a').list = 'backlog';
    await all.flood('a', 1000);
    await all.end(4);
    return all;
  }

  test('is dequeued in whole batches ahead of its slots, which still bound its runs', async () => {
    const { seen, end, laneOf } = await pipelined();
    for (let i = 0; i < 5; i++) await end(4);
    expect(laneOf('a').rooms.map(({ count }) => count)).toEqual([4, 64, 64]);
    expect([seen.started.length, seen.most]).toEqual([28, 4]);
  });

  test('gives its waiting keys back when runs turn out to take time', async () => {
    const { seen, laneOf } = await pipelined();
    await pass(100);
    expect([seen.started.length, laneOf('a').keys.length, laneOf('a').hasFinished]).toEqual([8, 992, false]);
  });

  test('is not dequeued ahead while other clusters’ resyncs wait for the slots', async () => {
    const { flood, end, laneOf } = slotsOf(4);
    for (const cluster of 'ab') laneOf(cluster).list = 'backlog';
    for (const cluster of 'ab') await flood(cluster, 1000);
    for (let i = 0; i < 4; i++) await end(4);
    const counts = ['a', 'b'].flatMap((cluster) => laneOf(cluster).rooms.map(({ count }) => count));
    expect(Math.max(...counts)).toBe(4);
  });

  test('keeps within the cluster’s share when a change comes', async () => {
    const { slots, seen, flood, end, laneOf } = slotsOf(16, 4);
    const lane = laneOf('a');
    lane.list = 'backlog';
    await flood('a', 1000);
    await end(4);
    slots.notify(lane, 'fresh');
    for (let i = 0; i < 3; i++) await end(4);
    expect(seen.most).toBe(4);
  });

  test('gives them back when the worker stops', async () => {
    const { slots, end, laneOf } = await pipelined();
    const closed = slots.close();
    await end(4);
    await closed;
    expect([laneOf('a').keys.length, laneOf('a').hasFinished, slots.idle]).toEqual([992, false, true]);
  });
});

describe('slots shared by clusters', () => {
  test('a flood has its share, and two leave room for a third cluster’s change', async () => {
    const { flood, clusters } = slotsOf(16, 8);
    for (const cluster of 'ab') await flood(cluster, 100);
    await flood('c', 1);
    expect(clusters()).toBe('aaaaaaaabbbbbbc');
  });

  test('clusters take turns, however many keys came first', async () => {
    const { flood, end, clusters } = slotsOf(1);
    for (const cluster of 'abc') await flood(cluster, 50);
    for (let i = 0; i < 8; i++) await end();
    expect(clusters()).toBe('aabcabcab');
  });

  test('changes go before other clusters’ resyncs, which still get every fourth turn', async () => {
    const { flood, end, clusters, laneOf } = slotsOf(1);
    for (const cluster of 'rst') laneOf(cluster).list = 'backlog';
    for (const cluster of 'rstc') await flood(cluster, 50);
    for (let i = 0; i < 8; i++) await end();
    expect(clusters()).toBe('rccsccctc');
  });

  test('a hung cluster stops at three times its share, and leaves every slot to the others', async () => {
    const { add, flood, clusters } = slotsOf(4, 2);
    await add(
      ids(100, (i) => `h/ns-${i}/a`),
      { isPreemptible: false },
    );
    await pass(10_000);
    for (const cluster of 'ab') await flood(cluster, 9);
    expect(clusters()).toBe('hhhhhhaabb');
  });

  test('a dequeue that Redis does not answer holds its slots for a second', async () => {
    const { flood, clusters, laneOf } = slotsOf(2);
    laneOf('a').answer = new Promise(() => {});
    for (const cluster of 'ab') await flood(cluster, 9);
    expect(clusters()).toBe('');
    await pass(1000);
    expect(clusters()).toBe('bb');
  });

  test('a full worker passes on the ticket of a change, and still takes its key once it has room', async () => {
    const { seen, flood, end, clusters } = slotsOf(1);
    for (const cluster of 'ab') await flood(cluster, 1);
    expect(seen.passedOn).toEqual(['b']);
    await end();
    expect(clusters()).toBe('ab');
  });

  test('a cluster that may run nothing passes its ticket on', async () => {
    const { slots, seen, flood, laneOf } = slotsOf(4);
    laneOf('a').limit = 0;
    await flood('a', 5);
    expect([seen.started, seen.passedOn, slots.idle]).toEqual([[], ['a'], true]);
  });
});

describe('runs that never end', () => {
  test.for([
    ['two namespaces', ids(32, (i) => `c/ns-${i % 2}/${i}`), 4, 3],
    ['40 namespaces', ids(80, (i) => `c/ns-${i % 40}/${i}`), 4, 3],
    ['40 clusters', ids(80, (i) => `c-${i % 40}/ns/${i}`), 2, 5],
    ['8 namespaces in each of 5 clusters', ids(40, (i) => `c-${i % 5}/ns-${i}/a`), 2, 5],
  ] as const)('in %s leave a bounded number running, and others proceed', async ([, hung, share, shares]) => {
    const { seen, add, repeatTickets } = slotsOf(4, share);
    repeatTickets();
    await add(hung);
    await pass(100_000);
    const fine = ids(10, (i) => `${hung[0].split('/')[0]}/fine/${i}`);
    await add(fine, { ms: 10 });
    await pass(10_000);
    expect(seen.ended).toEqual(fine);
    expect(seen.most).toBeLessThanOrEqual(shares * 4);
    // Each abandoned run may hold memory, so a namespace is tried ever more rarely.
    expect(seen.preempted).toBeLessThanOrEqual(3 * 40);
  });

  test('do not include long ones, which all end though there are too many to run at once', async () => {
    const { seen, add, repeatTickets } = slotsOf(4);
    repeatTickets();
    await add(
      ids(40, (i) => `c/ns-${i}/a`),
      { ms: 60_000 },
    );
    await pass(6 * 60_000);
    expect(seen.ended).toHaveLength(40);
  });

  test('are never cut short if they may not be preempted', async () => {
    const { seen, running, add } = slotsOf(4);
    await add(
      ids(40, (i) => `c/ns-${i}/a`),
      { isPreemptible: false },
    );
    await pass(60_000);
    expect([running.size, seen.preempted]).toEqual([12, 0]);
  });
});
