import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { BatchDelay, FairSemaphore, FloodThrottle } from '../../../worker/watcher/throttles.ts';

describe('FairSemaphore', () => {
  beforeEach(() => void vi.useFakeTimers());
  afterEach(() => void vi.useRealTimers());

  function semaphoreWithWork() {
    const semaphore = new FairSemaphore({ permits: 2, idleMs: 100 }, { permits: 1, idleMs: 1000 });
    const begun = new Map<string, { end(): void; progress(): void }>();
    const ask = (name: string, signal = new AbortController().signal) =>
      semaphore.run(
        { share: name[0]!, isUrgent: () => name.endsWith('!'), signal },
        ({ progress }) => new Promise((end) => begun.set(name, { end, progress })),
      );
    const after = async (ms: number) => (await vi.advanceTimersByTimeAsync(ms), [...begun.keys()]);
    return { begun, ask, after };
  }

  test('bounds work in all and for each share, and work that hangs gives up its permit', async () => {
    const { begun, ask, after } = semaphoreWithWork();
    for (const name of ['a1', 'a2', 'b1', 'c1', 'd1']) void ask(name);
    expect(await after(60)).toEqual(['a1', 'b1']);
    begun.get('b1')!.progress();
    expect(await after(60)).toEqual(['a1', 'b1', 'c1']);
    begun.get('c1')!.end();
    expect(await after(0)).toEqual(['a1', 'b1', 'c1', 'd1']);
    expect(await after(800)).not.toContain('a2');
    expect(await after(100)).toContain('a2');
  });

  test('work that was only slow counts again, so that no more is let in beside it', async () => {
    const { begun, ask, after } = semaphoreWithWork();
    for (const name of ['a1', 'b1', 'c1', 'd1', 'e1']) void ask(name);
    expect(await after(110)).toEqual(['a1', 'b1', 'c1', 'd1']);
    begun.get('a1')!.progress();
    begun.get('c1')!.end();
    expect(await after(0)).not.toContain('e1');
    begun.get('a1')!.end();
    expect(await after(0)).toContain('e1');
  });

  test('urgent work goes before the work that waits, but within the limits', async () => {
    const { begun, ask, after } = semaphoreWithWork();
    for (const name of ['a1', 'b1', 'c1', 'd1!']) void ask(name);
    expect(await after(0)).toEqual(['a1', 'b1']);
    begun.get('a1')!.end();
    expect(await after(0)).toEqual(['a1', 'b1', 'd1!']);
  });

  test('work that is called off while it waits never begins, and takes no permit', async () => {
    const { begun, ask, after } = semaphoreWithWork();
    const abort = new AbortController();
    for (const name of ['a1', 'b1']) void ask(name);
    const calledOff = ask('c1', abort.signal).catch((reason) => reason);
    void ask('c2');
    await after(0);
    abort.abort('stopping');
    expect(await calledOff).toBe('stopping');
    begun.get('a1')!.end();
    expect(await after(0)).toEqual(['a1', 'b1', 'c2']);
  });
});

describe('FloodThrottle', () => {
  /** Each of two clusters commits a number of items, and resolves to the slices that they went in. */
  function twoClusters() {
    const throttle = new FloodThrottle();
    const committerOf =
      (cluster: object) =>
      async (count: number, signal = new AbortController().signal) => {
        const slices: number[][] = [];
        await throttle.run(
          cluster,
          [...Array(count).keys()],
          signal,
          async (slice) => void slices.push(slice),
        );
        return slices;
      };
    return { flood: committerOf({}), calm: committerOf({}) };
  }

  test('a flood goes in whole batches while no other cluster has changes', async () => {
    const { flood } = twoClusters();
    await flood(1);
    expect(await flood(900)).toHaveLength(1);
  });

  test('beside another cluster’s change, a flood goes in slices, in order, and the other does not', async () => {
    const { flood, calm } = twoClusters();
    await calm(1);
    await flood(1);
    const slices = await flood(900);
    expect(slices).toHaveLength(45);
    expect(slices.flat()).toEqual([...Array(900).keys()]);
    expect(await calm(100)).toHaveLength(1);
  });

  test('a stream that is stopped between slices ends with the reason', async () => {
    const { flood, calm } = twoClusters();
    await calm(1);
    await expect(flood(900, AbortSignal.abort(new Error('stopped')))).rejects.toThrow('stopped');
  });
});

test('a batch delay applies to the small batches of a busy stream only', ({ onTestFinished }) => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const delay = new BatchDelay();
  expect(delay.after(50)).toBe(0);
  vi.advanceTimersByTime(200);
  expect([delay.after(1), delay.after(100)]).toEqual([20, 0]);
  vi.advanceTimersByTime(2000);
  expect(delay.after(1)).toBe(0);
});
