import { afterEach, beforeEach, expect, it, vi } from 'vitest';
import { Digests } from '../../../../worker/gateway/api/digests.ts';

const cluster = { id: 'east' };
let digests: Digests;
let outage: Error | undefined;
let reads: number;
const read = () => (outage ? Promise.reject(outage) : Promise.resolve(++reads));

beforeEach(() => {
  vi.useFakeTimers();
  [outage, reads] = [undefined, 0];
  digests = new Digests(() => (outage ? Promise.reject(outage) : Promise.resolve()));
});
afterEach(() => {
  digests.close();
  vi.useRealTimers();
});

it('shares a fresh read for a second, and renews it only when asked', async () => {
  expect(await Promise.all([1, 2].map(() => digests.fresh(cluster, 'health', read)))).toEqual([1, 1]);
  await vi.advanceTimersByTimeAsync(999);
  expect([await digests.fresh(cluster, 'health', read), digests.ageOf([cluster], 'health')]).toEqual([
    1, 999,
  ]);
  await vi.advanceTimersByTimeAsync(10_000);
  expect(await digests.fresh(cluster, 'health', read)).toBe(2);
});

it('keeps a digest up in the background, until nobody has asked for a minute', async () => {
  await digests.kept(cluster, 'health', read);
  await vi.advanceTimersByTimeAsync(5500);
  expect([await digests.kept(cluster, 'health', read), reads]).toEqual([6, 6]);
  await vi.advanceTimersByTimeAsync(61_000);
  const last = reads;
  await vi.advanceTimersByTimeAsync(600_000);
  expect(await digests.kept(cluster, 'health', read)).toBe(last + 1);
});

it('has a digest at hand after any idle time, at a slow pace', async () => {
  void digests.standBy(() => [cluster], 'health', read);
  for (const idleMs of [16_000, 70_000, 80_000, 600_000]) {
    await vi.advanceTimersByTimeAsync(idleMs);
    const before = reads;
    expect([await digests.kept(cluster, 'health', read), reads]).toEqual([before, before]);
  }
  await vi.advanceTimersByTimeAsync(90_000);
  const before = reads;
  await vi.advanceTimersByTimeAsync(150_000);
  expect(reads - before).toBe(10);
});

it('does not wait for a renewal, unless the digest is too old', async () => {
  let finish!: (value: number) => void;
  const slow = () => (reads === 0 ? read() : new Promise<number>((resolve) => (finish = resolve)));
  await digests.kept(cluster, 'health', slow);
  await vi.advanceTimersByTimeAsync(29_000);
  expect(await digests.kept(cluster, 'health', slow)).toBe(1);
  await vi.advanceTimersByTimeAsync(1000);
  const waiting = digests.kept(cluster, 'health', slow);
  await vi.advanceTimersByTimeAsync(0);
  finish(2);
  expect(await waiting).toBe(2);
});

it('reads again after a change, even if an earlier read is under way', async () => {
  void digests.fresh(cluster, 'health', () => new Promise(() => {}));
  digests.forget(cluster);
  expect(await digests.kept(cluster, 'health', read)).toBe(1);
  expect(await digests.kept({ ...cluster }, 'health', read)).toBe(2);
});

it('gives no digest from before an outage, or from before a renewal that failed', async () => {
  await digests.kept(cluster, 'health', read);
  outage = new Error('Redis is down');
  await expect(digests.kept(cluster, 'health', read)).rejects.toBe(outage);
  outage = undefined;
  expect(await digests.kept(cluster, 'health', read)).toBe(2);
  outage = new Error('Its shard is down');
  await vi.advanceTimersByTimeAsync(1000);
  outage = undefined;
  expect(await digests.kept(cluster, 'health', read)).toBe(3);
});
