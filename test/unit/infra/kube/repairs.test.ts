import { expect, onTestFinished, test, vi } from 'vitest';
import { RepairBackoff } from '../../../../infra/kube/repairs.ts';

test('ten repairs are free, then waits double up to a minute, until the write differs or has held', () => {
  let now = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const repairs = new RepairBackoff();
  /** Makes a write as soon as it may, and gives how long it had to wait. */
  function write(content = 'same', key = 'a'): number {
    try {
      repairs.admit({ key, object: key, content: () => content })();
      return 0;
    } catch ({ retryAfterMs }: any) {
      now += retryAfterMs;
      return retryAfterMs + write(content, key);
    }
  }
  const seconds = (count: number) => Array.from({ length: count }, () => write() / 1000);
  const fight = [...Array(11).fill(0), 1, 2, 4, 8, 16, 32, 60, 60];

  expect(seconds(19)).toEqual(fight);
  for (let i = 0; i < 5000; i++) write('same', `other ${i}`);
  expect(seconds(1)).toEqual([60]);
  expect(write('different')).toBe(0);
  expect(seconds(19)).toEqual(fight);
  now += 5000;
  expect(seconds(19)).toEqual(fight);

  // A request that comes every 30 s is no fight, and costs no digest.
  const content = vi.fn(() => 'same');
  for (let i = 0; i < 30; i++) {
    now += 30_000;
    repairs.admit({ key: 'a', object: 'a', content })();
  }
  expect(content).not.toHaveBeenCalled();
});
