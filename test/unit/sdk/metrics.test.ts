import { ConfigMap, defineController, defineCounter, defineGauge, defineHistogram, Pod } from 'longshore';
import { expect, test } from 'vitest';
import { catalogOf } from '../../../worker/model/catalog.ts';
import { gaugeSeriesLimit, seriesLimit, SeriesTable } from '../../../worker/model/custom-metrics.ts';
import { sampleOf } from '../../../worker/model/samples.ts';
import { runOnce } from '../../../worker/testing/run-once.ts';

const help = 'Help';
const counter = defineCounter({ name: 'a_total', help, labels: ['a', 'b'] });
const histogram = defineHistogram({ name: 'a_seconds', help, labels: ['a'], buckets: [1, 2] });
const gauge = defineGauge({ name: 'a', help, for: ConfigMap, samples: () => [] });
const controller = (name: string, metrics, more = {}) =>
  defineController({ name, for: ConfigMap, metrics, reconcile() {}, ...more });
const owner = { cluster: 'c', controller: 'k' };

test.each([
  [defineCounter, { name: 'a-b_total' }, 'lower-case letters'],
  [defineCounter, { name: 'a' }, 'must end in _total'],
  [defineCounter, { name: 'longshore_a_total' }, '"longshore_" is taken'],
  [defineCounter, { name: 'a_total', help: ' ' }, 'help must be'],
  [defineCounter, { name: 'a_total', label: [] }, 'Did you mean "labels"?'],
  [defineCounter, { name: 'a_total', labels: ['cluster'] }, 'the label "cluster" is taken'],
  [defineCounter, { name: 'a_total', labels: ['a', 'a'] }, 'the label "a" is taken'],
  [defineCounter, { name: 'a_total', labels: ['__name__'] }, 'labels must be'],
  [defineHistogram, { name: 'a_total' }, 'and of nothing else'],
  [defineHistogram, { name: 'a', buckets: [1, 1] }, 'rising order'],
  [defineGauge, { name: 'a_count' }, 'must not end in'],
  [defineGauge, { name: 'up' }, '"up" is taken'],
  [defineGauge, { name: 'a', for: ConfigMap }, 'samples must be a function'],
])('a wrong definition is refused: %#', (define, options, message) => {
  expect(() => define({ help, ...options })).toThrow(message);
});

test('controllers may share a counter, but not a name or a gauge', () => {
  const load =
    (...all) =>
    () =>
      catalogOf(all.map((each) => ({ controller: each, version: '' })));
  expect(load(controller('x', [counter, gauge]), controller('y', [counter]))).not.toThrow();
  expect(load(controller('x', [counter]), controller('y', [{ ...counter }]))).toThrow('also defined by "x"');
  expect(load(controller('x', [gauge]), controller('y', [gauge]))).toThrow('each object twice');
  expect(load(controller('x', [gauge], { for: Pod, readsLive: [ConfigMap] }))).toThrow('in the mirror');
  expect(load(controller('x', [{ name: 'a' }]))).toThrow('must come from defineCounter');
});

test('runOnce takes a right sample and refuses a wrong one', async () => {
  const run = (metrics, ...args) =>
    runOnce(
      controller('x', metrics, { reconcile: (_, ctx) => ctx.record(...args) }),
      ConfigMap.of({ metadata: { name: 'a' } }),
    );
  await run([counter, gauge], counter, 1, { a: 1, b: undefined });
  await expect(run(undefined, counter, 1)).rejects.toThrow("add it to the controller's `metrics`");
  await expect(run([gauge], counter, 1)).rejects.toThrow("add it to the controller's `metrics`");
  await expect(run([gauge], gauge, 1)).rejects.toThrow('a gauge has only');
  await expect(run([counter], counter, -1)).rejects.toThrow('cannot fall');
  await expect(run([histogram], histogram, NaN)).rejects.toThrow('finite number, not NaN');
  await expect(run([counter], counter, 1, { cluster: 'other' })).rejects.toThrow('no label "cluster"');
  await expect(run([counter], counter, 1, { a: {} })).rejects.toThrow('for the label "a"');
});

test('label values make one series exactly if they are served alike', () => {
  const table = new SeriesTable(counter, owner);
  const long = 'x'.repeat(300);
  const distinct = [{ a: 'x,b:y', b: 'z' }, { a: 'x', b: 'y,b:z' }, { a: `${long}1` }, { a: `${long}2` }];
  const alike = [{ a: '\uD800' }, { a: '\uD801' }, { a: 1 }, { a: '1' }, {}, { b: '' }];
  for (const labels of [...distinct, ...alike]) table.add(sampleOf(counter, 1, labels), 100);
  expect(table.lines().map(({ value }) => value)).toEqual([1, 1, 1, 1, 2, 2, 2]);
  expect(table.lines()[2].labels.a).toHaveLength(256);
});

test("a histogram's buckets include their bounds, and each counts towards the limit", () => {
  const table = new SeriesTable(histogram, owner);
  const add = (value: number, a: string) => table.add(sampleOf(histogram, value, { a }), 9);
  expect([add(1, 'x'), add(1, 'y'), add(1.5, 'x'), add(3, 'x')]).toEqual([true, false, true, true]);
  expect(table.lines().map(({ metricName, labels, value }) => [metricName, labels.le, value])).toEqual([
    ['a_seconds_bucket', '1', 1],
    ['a_seconds_bucket', '2', 2],
    ['a_seconds_bucket', '+Inf', 3],
    ['a_seconds_sum', undefined, 5.5],
    ['a_seconds_count', undefined, 3],
  ]);
  expect([1, 10, 200, 5000].map(seriesLimit)).toEqual([10_000, 10_000, 500, 100]);
});

test('past its limit a gauge keeps its totals, under as many of its `keepLabels` as fit', () => {
  const options = { name: 'kept', help: 'Kept', labels: ['a', 'b', 'c'], for: ConfigMap, samples: () => [] };
  expect(() => defineGauge({ ...options, keepLabels: ['d'] })).toThrow('keepLabels must be');
  const kept = defineGauge({ ...options, keepLabels: ['c', 'a'] });
  const table = new SeriesTable(kept, owner);
  for (const [a, b] of ['p1', 'p2', 'p3', 'q4', 'r5']) {
    const sample = sampleOf(kept, Number(b), { a, b, c: 'x' });
    expect(table.add(sample, 1) || table.merge(sample, 1)).toBe(true);
  }
  expect(table.lines()).toEqual([
    { labels: { ...owner, a: 'p', b: '1', c: 'x' }, value: 1 },
    { labels: { ...owner, a: 'p', c: 'x' }, value: 5 },
    { labels: { ...owner, c: 'x' }, value: 9 },
  ]);
  expect([gaugeSeriesLimit(1, 1), gaugeSeriesLimit(200, 50), gaugeSeriesLimit(10, 10)]).toEqual([
    50_000, 1000, 10_000,
  ]);
});
