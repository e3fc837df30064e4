import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { logWarningsTo, warnOfHeader } from '../../../../infra/kube/warnings.ts';

let shown: string[];

beforeEach(() => {
  shown = [];
  logWarningsTo({ warn: ({ cluster, warning }: any) => shown.push(`${cluster}: ${warning}`) } as any);
});

const warn = (header: string, cluster = 'east', hideValues = false) =>
  warnOfHeader(header, cluster, 'GET /', hideValues);

test('each cluster has its own, and only the code 299 counts', () => {
  for (const cluster of ['east', 'west', 'east'])
    warn('110 cache "stale", 299 - "a\tb" "Sat, 25 Aug 2012", junk, 299 - "c"', cluster);
  expect(shown).toEqual(['east: a b', 'east: c', 'west: a b', 'west: c']);
});

test('one about a Secret is not quoted', () => {
  warn('299 - "hunter2 is weak"', 'east', true);
  expect(shown).toEqual([expect.stringMatching(/^east: The text is withheld/)]);
});

test('a flood is bounded for its cluster, and neither hides nor brings back the warnings of another', () => {
  warn('299 - "before"', 'quiet');
  warn(`299 - "${'x'.repeat(2000)}"`, 'loud');
  for (let index = 0; index <= 10_000; index++) warn(`299 - "flood ${index}"`, 'loud');
  expect([shown.length, shown[1]!.length]).toEqual([101, 'loud: '.length + 1024]);
  warn('299 - "before", 299 - "after"', 'quiet');
  expect(shown.slice(101)).toEqual(['quiet: after']);
});

test('one that was left out is shown later, and memory is bounded without bringing back one that recurs', () => {
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => void vi.useRealTimers());
  for (let index = 0; index <= 100; index++) warn(`299 - "${index}"`, 'slow');
  expect(shown.at(-1)).toBe('slow: 99');
  for (let index = 100; index <= 10_100; index++) {
    vi.advanceTimersByTime(61_000);
    warn(`299 - "1", 299 - "${index}"`, 'slow');
  }
  warn('299 - "0"', 'slow');
  expect([shown.length, shown[100], shown.at(-1)]).toEqual([10_102, 'slow: 100', 'slow: 0']);
});
