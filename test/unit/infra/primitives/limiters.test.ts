import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { Semaphore, TokenBucket } from '../../../../infra/primitives/limiters.ts';

describe('Semaphore', () => {
  /** Queues one waiter for each name. The function that it returns gives those admitted so far, in order. */
  function queue(semaphore, names, signals = {}) {
    const admitted: string[] = [];
    for (const name of names) {
      semaphore.acquire(signals[name]).then(
        () => admitted.push(name),
        (error) => admitted.push(`${name}: ${error.message}`),
      );
    }
    return () => new Promise((resolve) => setImmediate(() => resolve([...admitted])));
  }

  test('gives free permits without a promise, and then admits one waiter for each release, in order', async () => {
    const semaphore = new Semaphore(2);
    expect([semaphore.acquire(), semaphore.acquire()]).toEqual([undefined, undefined]);
    const admitted = queue(semaphore, ['a', 'b']);
    expect(await admitted()).toEqual([]);
    semaphore.release();
    expect(semaphore.acquire(), 'a newcomer does not overtake').toBeInstanceOf(Promise);
    expect(await admitted()).toEqual(['a']);
    semaphore.release();
    expect(await admitted()).toEqual(['a', 'b']);
  });

  test('an aborted waiter leaves the queue and holds nothing', async () => {
    const semaphore = new Semaphore(1);
    const [early, late] = [new AbortController(), new AbortController()];
    void semaphore.acquire();
    const admitted = queue(semaphore, ['a', 'b', 'c'], { a: early.signal, b: late.signal });
    early.abort(new Error('gave up'));
    semaphore.release();
    late.abort(new Error('already admitted'));
    expect(await admitted()).toEqual(['a: gave up', 'b']);
  });

  test('urgent waiters go first, but leave every fourth turn to the others', async () => {
    const semaphore = new Semaphore(0);
    let order = '';
    const waits = 'abUUUUUUU'
      .split('')
      .map((name) => semaphore.acquire(undefined, name === 'U')!.then(() => (order += name)));
    semaphore.setLimit(Infinity);
    await Promise.all(waits);
    expect(order).toBe('UUUaUUUbU');
  });

  test('a signal that has already aborted takes no permit', () => {
    const semaphore = new Semaphore(1);
    expect(() => semaphore.acquire(AbortSignal.abort(new Error('gave up')))).toThrow('gave up');
    expect(semaphore.acquire()).toBeUndefined();
  });

  test('a higher limit admits at once, and a lower one holds as permits come back', async () => {
    const semaphore = new Semaphore(1);
    void semaphore.acquire();
    const admitted = queue(semaphore, ['a', 'b', 'c']);
    semaphore.setLimit(2.5);
    expect(await admitted()).toEqual(['a', 'b']);
    semaphore.setLimit(1);
    semaphore.release();
    semaphore.release();
    expect(await admitted()).toEqual(['a', 'b']);
    semaphore.release();
    expect(await admitted()).toEqual(['a', 'b', 'c']);
  });

  test('a forced permit counts against the limit', async () => {
    const semaphore = new Semaphore(1);
    void semaphore.acquire();
    semaphore.forceAcquire();
    const admitted = queue(semaphore, ['a']);
    semaphore.release();
    expect(await admitted()).toEqual([]);
    semaphore.release();
    expect(await admitted()).toEqual(['a']);
  });
});

describe('TokenBucket', () => {
  beforeEach(() => void vi.useFakeTimers({ toFake: ['performance'] }));
  afterEach(() => void vi.useRealTimers());
  const times = (count, take) => Array.from({ length: count }, take);

  test('allows a burst, then the rate, and saves up no more than a burst', () => {
    const bucket = new TokenBucket({ rate: 10, burst: 2 });
    expect(times(4, () => bucket.tryTake())).toEqual([true, true, false, false]);
    vi.advanceTimersByTime(100);
    expect(times(2, () => bucket.tryTake())).toEqual([true, false]);
    vi.advanceTimersByTime(60_000);
    bucket.refund();
    expect(times(3, () => bucket.tryTake())).toEqual([true, true, false]);
  });

  test('reservations queue up, and a refund shortens the next wait', () => {
    const bucket = new TokenBucket({ rate: 10, burst: 1 });
    expect(times(3, () => bucket.reserve())).toEqual([0, 100, 200]);
    bucket.refund();
    vi.advanceTimersByTime(50);
    expect(bucket.reserve()).toBe(150);
  });

  test('an infinite rate never waits, and a later limit starts with a full burst', () => {
    const bucket = new TokenBucket({ rate: Infinity, burst: 2 });
    expect(times(5, () => bucket.reserve())).toEqual([0, 0, 0, 0, 0]);
    bucket.setRate({ rate: 10, burst: 2 });
    expect(times(3, () => bucket.reserve())).toEqual([0, 0, 100]);
  });

  test('draining leaves no debt', () => {
    const bucket = new TokenBucket({ rate: 100, burst: 10 });
    expect([bucket.drain(4), bucket.drain(1000)]).toEqual([6, 0]);
    vi.advanceTimersByTime(30);
    expect(bucket.drain(0)).toBe(3);
  });
});
