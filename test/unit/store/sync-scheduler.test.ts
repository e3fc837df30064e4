import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { SyncScheduler } from '../../../worker/store/sync-scheduler.ts';

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

test('the periodic sync reaches each of 200 clusters within 10 s, and one that is requested does not wait for it', async () => {
  const synced: string[] = [];
  const scheduler = new SyncScheduler(async (id) => (synced.push(id) === 1 ? 70 : undefined));
  for (let i = 0; i < 200; i++) scheduler.add(`c${i}`);
  scheduler.syncWithin('c199', 30);
  await vi.advanceTimersByTimeAsync(100);
  expect(synced.splice(1)).toEqual(['c199']);
  for (let ms = 0; ms < 10_000; ms += 150) {
    scheduler.periodicSync(150);
    await vi.advanceTimersByTimeAsync(150);
  }
  expect([synced.length - 1, new Set(synced).size]).toEqual([200, 200]);
});
