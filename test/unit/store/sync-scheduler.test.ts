import { setTimeout } from 'node:timers/promises';
import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { SyncScheduler } from '../../../worker/store/sync-scheduler.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test('the periodic sync comes every 10 s to an active cluster and every 5 minutes to the rest, and a request does not wait for it', async () => {
  const synced: string[] = [];
  const scheduler = new SyncScheduler(async (id) => (synced.push(id) === 1 ? 70 : undefined));
  for (let i = 0; i < 200; i++) scheduler.add(`c${i}`);
  scheduler.syncWithin('c199', 30);
  await vi.advanceTimersByTimeAsync(110);
  expect(synced.splice(1)).toEqual(['c199']);
  async function syncedIn(ms: number) {
    synced.length = 1;
    for (let passed = 0; passed < ms; passed += 1000) {
      await vi.advanceTimersByTimeAsync(900);
      scheduler.periodicSync((id) => id === 'c7');
      await vi.advanceTimersByTimeAsync(100);
    }
    return synced.slice(1);
  }
  expect(new Set([...(await syncedIn(10_000)), 'c199']).size).toBe(200);
  expect(await syncedIn(280_000)).toEqual(Array(28).fill('c7'));
  expect(new Set(await syncedIn(40_000)).size).toBe(200);
});

test('a deadline that comes before the slowest periodic sync is kept', async () => {
  let syncs = 0;
  const scheduler = new SyncScheduler(async () => (++syncs === 1 ? 30_000 : undefined));
  scheduler.add('east');
  await scheduler.syncNow('east');
  await vi.advanceTimersByTimeAsync(30_010);
  expect(syncs).toBe(2);
});

test('a process that has been busy does not begin all the syncs that are owed at once, and a deadline does not wait for them', async () => {
  vi.useRealTimers();
  const synced: string[] = [];
  const scheduler = new SyncScheduler(async (id) => void synced.push(id));
  for (let i = 0; i < 1000; i++) scheduler.add(`c${i}`);
  scheduler.requestAll();
  scheduler.syncWithin('c999', 0);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
  await setTimeout(0);
  expect(synced.length).toBeLessThan(500);
  await expect.poll(() => new Set(synced).size).toBe(1000);
  expect(synced.indexOf('c999')).toBeLessThan(500);
});

test('clusters that are always due do not keep a requested one from its sync', async () => {
  vi.useRealTimers();
  const synced: string[] = [];
  const scheduler = new SyncScheduler(async (id) => {
    synced.push(id);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
    return 0;
  });
  for (let i = 0; i < 50; i++) scheduler.add(`c${i}`);
  scheduler.requestAll();
  await expect.poll(() => synced.length).toBeGreaterThan(100);
  scheduler.add('new');
  scheduler.request(['new']);
  await expect.poll(() => synced).toContain('new');
  await scheduler.close();
});
