import { beforeEach, expect, test } from 'vitest';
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

test('a flood is bounded in each response and in memory, and does not bring back one that recurs', () => {
  warn(Array.from({ length: 100 }, (_, index) => `299 - "${index} ${'x'.repeat(2000)}"`).join(', '));
  expect([shown.length, shown[0]!.length]).toEqual([32, 'east: '.length + 1024]);
  for (let index = 0; index <= 10_000; index++) warn(`299 - "recurs", 299 - "flood ${index}"`);
  expect(shown.filter((line) => line === 'east: recurs')).toHaveLength(1);
  warn('299 - "flood 0"');
  expect(shown.at(-1)).toBe('east: flood 0');
});
