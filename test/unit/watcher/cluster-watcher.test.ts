import { expect, test } from 'vitest';
import { assignee } from '../../../worker/watcher/cluster-watcher.ts';

test('an assignment goes to a watcher that can do it and is fit, and a newcomer takes only its own share', () => {
  const ids = Array.from({ length: 90 }, (_, i) => `stream-${i}`);
  const all = Object.fromEntries(ids.map((id) => [id, true]));
  const assign = (watchers: object) => ids.map((id) => assignee(id, 'c', new Map(Object.entries(watchers))));
  const [two, three] = [assign({ a: all, b: all }), assign({ b: all, c: all, a: all })];
  expect(three.filter((watcher, i) => watcher !== 'c' && watcher !== two[i])).toEqual([]);
  for (const name of 'abc') expect(three.filter((watcher) => watcher === name).length).toBeGreaterThan(15);
  expect(
    assign({ a: { 'stream-0': false, 'stream-1': false }, b: { 'stream-0': true } }).slice(0, 3),
  ).toEqual(['b', 'a', undefined]);
});

test("a cluster's assignments all go to one watcher if any watcher asks for that", () => {
  const streams = { one: true, two: true, three: true };
  const watchers = new Map([
    ['a', streams],
    ['b', { ...streams, '*': true }],
  ]);
  const holdersIn = (cluster: string) =>
    [...new Set(Object.keys(streams).map((id) => assignee(id, cluster, watchers)))].join();
  expect(new Set(Array.from({ length: 40 }, (_, i) => holdersIn(`c${i}`)))).toEqual(new Set(['a', 'b']));
});
