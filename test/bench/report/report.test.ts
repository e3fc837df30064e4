import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { metricTotal } from '../usage.ts';
import { fillPage } from './document.ts';
import { plot } from './plot.ts';
import { formatSpread, median, percentile } from './statistics.ts';
import { lossesTable, resultsTable } from './tables.ts';

const row = (series: Record<string, number[]>) => ({
  date: '2026-01-02',
  commit: 'abc1234',
  machine: '2 cores',
  versions: 'Node 20',
  rounds: 3,
  series,
});

const latency = row({
  'longshore.p50': [9, 8, 10],
  'peer.p50': [6, 7, 5],
  'longshore.p99': [40, 31, 20],
  'peer.p99': [20, 25, 15],
  'longshore.storedP50': [3],
  'peer.storedP50': [4],
  'client-node.storedP50': [5],
});

it('computes percentiles, medians and ranges in numeric order', () => {
  const values = Array.from({ length: 200 }, (_, index) => 200 - index);
  expect([0.5, 0.99, 1].map((share) => percentile(values, share))).toEqual([100, 198, 200]);
  expect([median([10, 9, 100]), median([1, 2, 10, 4]), median([])]).toEqual([10, 3, Number.NaN]);
  expect([formatSpread([1234.5, 0.12345, 9]), formatSpread([2, 2])]).toEqual(['9 (0.123–1,235)', '2']);
});

it('sums the series of one metric whose labels match', () => {
  const text = 'n{subresource="a",resource="b"} 1\nn{resource="a"} 2e1\nn_more{resource="a"} 4\nn 8\n';
  expect([metricTotal(text, 'n'), metricTotal(text, 'n', { resource: /^a$/ })]).toEqual([29, 20]);
});

it('judges a target by the medians, and not at all without the peer', () => {
  const table = resultsTable({ latency });
  expect(table).toContain('| 9 (8–10) | 6 (5–7) |  | At most 1.5× the peer | Met: 1.5× |');
  expect(table).toContain('| 31 (20–40) | 20 (15–25) |  | At most 1.5× the peer | **Missed**: 1.55× |');
  expect(table).toContain('| 3 † | 4 † | 5 † |');
  expect(resultsTable({ latency: row({ 'longshore.p50': [9] }) })).not.toMatch(/Met|Missed/);
});

it('lists every loss, also where the target is met', () => {
  const converge = row({ 'longshore.rate': [100], 'peer.rate': [200] });
  expect(lossesTable({ converge, latency }).split('\n').slice(2)).toEqual([
    '| Converging 5,000 new objects, a second | 2× | No |',
    '| Change sent to child written, p50, ms | 1.5× | No |',
    '| Change sent to child written, p99, ms | 1.55× | Yes |',
  ]);
});

it('has the page and the plot show the recorded results', () => {
  const read = (path: string) => readFileSync(new URL(path, import.meta.url), 'utf8');
  const results = JSON.parse(read('../results.json'));
  const page = read('../../../docs/reference/performance.md');
  const unpadded = (text: string) => text.replace(/ +/g, ' ').replace(/-{3,}/g, '---');
  expect(unpadded(page)).toBe(unpadded(fillPage(page, results)));
  expect(read('../../../docs/reference/performance.svg')).toBe(plot(results));
  expect(() => fillPage('# Performance', results)).toThrow('<!-- generated: results -->');
});
