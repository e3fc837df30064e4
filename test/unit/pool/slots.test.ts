import { afterEach, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { type ClusterLimit, Slots } from '../../../worker/pool/slots.ts';

test('slots hold their limit, favour express jobs without starving bulk, and give back what has not started', async () => {
  const slots = new Slots(1);
  const log: string[] = [];
  let endRun!: () => void;
  const submit = (id: string) =>
    slots.submit({
      id,
      cluster: 'c',
      namespace: id,
      express: id.startsWith('e'),
      run: () => new Promise((resolve) => void (log.push(id), (endRun = resolve))),
      giveBack: async () => void log.push(`back ${id}`),
    });
  const submitted = new Map(['b0', 'b1', 'b2', 'e1', 'e2', 'e3', 'e4', 'e5'].map((id) => [id, submit(id)]));
  while (log.length < 6) {
    const [count, done] = [log.length, submitted.get(log.at(-1)!)];
    endRun();
    await done;
    expect(log).toHaveLength(count + 1);
  }
  const closed = slots.close();
  endRun();
  await closed;
  expect(log).toEqual(['b0', 'e1', 'e2', 'e3', 'b1', 'e4', 'back e5', 'back b2']);
});

test('backlog runs leave a young express run the event loop, and start once it ends', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  vi.advanceTimersByTime(1000);
  const slots = new Slots(8);
  const ends = new Map<string, () => void>();
  for (const id of ['express', 'b1', 'b2', 'b3']) {
    const express = id === 'express';
    const run = () => new Promise<void>((resolve) => ends.set(id, resolve));
    void slots.submit({ id, cluster: 'c', namespace: '', express, backlog: !express, run, giveBack: run });
  }
  expect([...ends.keys()]).toEqual(['express', 'b1']);
  ends.get('express')!();
  await vi.advanceTimersByTimeAsync(0);
  expect([...ends.keys()]).toEqual(['express', 'b1', 'b2', 'b3']);
});

describe('slots shared by clusters', () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  function slotsOf(limit: number, limitOf: ClusterLimit) {
    const slots = new Slots(limit, limitOf);
    const running: { cluster: string; end(): void }[] = [];
    const started: string[] = [];
    /** Jobs that keep a place in the shared queue's window. */
    const blocking = new Set<string>();
    let count = 0;
    function submit(cluster: string, jobs: number, express = false) {
      for (let i = 0; i < jobs; i++) {
        const id = `${cluster} ${count++}`;
        const run = () =>
          new Promise<void>((end) => void (started.push(cluster), running.push({ cluster, end })));
        blocking.add(id);
        const task = {
          id,
          cluster,
          namespace: id,
          express,
          backlog: false,
          run,
          giveBack: run,
          resume: async () => {},
        };
        void slots.submit(task).then(() => blocking.delete(id));
      }
      return vi.advanceTimersByTimeAsync(0);
    }
    function end(cluster = running[0]!.cluster) {
      running
        .splice(
          running.findIndex((run) => run.cluster === cluster),
          1,
        )[0]!
        .end();
      return vi.advanceTimersByTimeAsync(0);
    }
    return { slots, started, blocking, submit, end };
  }

  test('a flood has its share, and does not stand in the queue’s way', async () => {
    const { started, blocking, submit } = slotsOf(4, () => 2);
    await submit('flood', 100);
    expect([started.length, blocking.size]).toEqual([2, 2]);
    await submit('quiet', 1);
    expect(started).toEqual(['flood', 'flood', 'quiet']);
  });

  test('two floods leave room for a third cluster’s change', async () => {
    const { started, submit } = slotsOf(16, () => 8);
    await submit('a', 100);
    await submit('b', 100);
    const flooding = started.length;
    await submit('quiet', 1, true);
    expect(started.slice(flooding)).toEqual(['quiet']);
  });

  test('clusters take turns, however many jobs came first', async () => {
    const { started, submit, end } = slotsOf(1, () => 1);
    for (const cluster of 'abc') await submit(cluster, 50);
    for (let i = 0; i < 8; i++) await end();
    expect(started.join('')).toBe('abcabcabc');
  });

  test('a hung cluster stops at three times its share, and leaves every slot to the others', async () => {
    const { started, submit } = slotsOf(4, () => 2);
    await submit('hung', 100);
    await vi.advanceTimersByTimeAsync(10_000);
    expect(started).toHaveLength(6);
    await Promise.all([submit('a', 9), submit('b', 9)]);
    expect(started.slice(6).join('')).toBe('aabb');
  });

  test('a flood starts one run at a time beside another cluster’s change, and for a while after', async () => {
    const { started, submit, end } = slotsOf(8, () => 4);
    await submit('flood', 100);
    await submit('quiet', 1, true);
    await vi.advanceTimersByTimeAsync(10);
    for (let i = 0; i < 4; i++) await end('flood');
    expect(started).toHaveLength(6);
    await end('quiet');
    expect(started).toHaveLength(6);
    await vi.advanceTimersByTimeAsync(20);
    expect(started).toHaveLength(9);

    await vi.advanceTimersByTimeAsync(3500);
    const before = started.length;
    for (let i = 0; i < 4; i++) await end('flood');
    expect(started).toHaveLength(before + 4);
  });

  test('a cluster that may run nothing parks a bounded number of jobs, which start when it may', async () => {
    let allowed = 0;
    const { slots, started, blocking, submit, end } = slotsOf(4, () => allowed);
    await submit('open', 1100);
    expect([started.length, blocking.size]).toEqual([0, 0]);
    allowed = 1;
    slots.dispatch();
    for (let i = 0; i < 1004; i++) await end();
    expect([started.length, slots.idle]).toEqual([1004, true]);
  });
});

describe('slots with runs that never end', () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  /** Tasks hang unless they are given a length. Like a key, one that is preempted or deferred comes back. */
  function slotsOf(limit: number, limitOf?: ClusterLimit) {
    const slots = new Slots(limit, limitOf);
    const seen = { running: 0, most: 0, preempted: [] as string[], ended: [] as string[] };
    function submit(id: string, { ms = Infinity, isPreemptible = true } = {}) {
      const [cluster, namespace] = id.split('/');
      const again = async () => void setTimeout(() => submit(id, { ms, isPreemptible }), 3000);
      let end!: () => void;
      let timer: NodeJS.Timeout | undefined;
      async function run() {
        seen.most = Math.max(seen.most, ++seen.running);
        if (ms < Infinity) timer = setTimeout(() => (seen.ended.push(id), end()), ms);
        await new Promise<void>((resolve) => (end = resolve));
        seen.running--;
      }
      const preempt = () => void (seen.preempted.push(id), clearTimeout(timer), end(), again());
      const rest = { express: true, backlog: false, defer: again, giveBack: again, resume: async () => {} };
      void slots.submit({
        id,
        cluster,
        namespace,
        run,
        preempt: isPreemptible ? preempt : undefined,
        ...rest,
      });
    }
    return { seen, submit };
  }
  const ids = (count: number, id: (i: number) => string) => Array.from({ length: count }, (_, i) => id(i));

  test.for([
    ['two namespaces', ids(32, (i) => `c/ns-${i % 2}/${i}`), undefined, 3],
    ['40 namespaces', ids(80, (i) => `c/ns-${i % 40}/${i}`), undefined, 3],
    ['40 clusters', ids(80, (i) => `c-${i % 40}/ns/${i}`), () => 2, 5],
    ['8 namespaces in each of 5 clusters', ids(40, (i) => `c-${i % 5}/ns-${i}/a`), () => 2, 5],
  ] as const)(
    'in %s leave a bounded number running, and others proceed',
    async ([, hung, limitOf, shares]) => {
      const { seen, submit } = slotsOf(4, limitOf);
      for (const id of hung) submit(id);
      await vi.advanceTimersByTimeAsync(100_000);
      const fine = ids(10, (i) => `${hung[0].split('/')[0]}/fine/${i}`);
      for (const id of fine) submit(id, { ms: 10 });
      await vi.advanceTimersByTimeAsync(10_000);
      expect(seen.ended).toEqual(fine);
      expect(seen.most).toBeLessThanOrEqual(shares * 4);
      // Each abandoned run may hold memory, so a namespace is tried ever more rarely.
      expect(seen.preempted.length).toBeLessThanOrEqual(3 * 40);
    },
  );

  test('do not include long ones, which all end though there are too many to run at once', async () => {
    const { seen, submit } = slotsOf(4);
    for (const id of ids(40, (i) => `c/ns-${i}/a`)) submit(id, { ms: 60_000 });
    await vi.advanceTimersByTimeAsync(6 * 60_000);
    expect(seen.ended).toHaveLength(40);
  });

  test('never cut short a run that may not be preempted', async () => {
    const { seen, submit } = slotsOf(4);
    for (const id of ids(40, (i) => `c/ns-${i}/a`)) submit(id, { isPreemptible: false });
    await vi.advanceTimersByTimeAsync(60_000);
    expect(seen).toMatchObject({ running: 12, preempted: [] });
  });
});
