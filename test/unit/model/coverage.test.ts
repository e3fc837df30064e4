import { expect, test } from 'vitest';
import { type Coverage, mismatchesIn } from '../../../worker/model/coverage.ts';

function covering({
  name = 'site',
  kinds = ['sites'],
  cluster = 'c',
  enabled = [name],
  namespaces = undefined as any,
} = {}): Coverage {
  return {
    controllers: [{ outline: { name }, version: String(kinds), kinds }],
    clusters: { [cluster]: { enabled, namespaces } },
  };
}

test.for<[string, Coverage[], RegExp]>([
  ['no watcher', [], /No watcher is running/],
  ['another cluster', [covering({ cluster: 'other' })], /--cluster-name/],
  ['another function', [covering({ name: 'other' })], /No watcher has the controller site/],
  ['a controller that is not enabled', [covering({ enabled: [] })], /--enable/],
  [
    'a version without one of its kinds',
    [covering({ kinds: ['pages'] })],
    /No watcher follows sites for site/,
  ],
  ['other namespaces', [covering({ namespaces: ['b', 'a'] })], /follow a, b, and a worker all namespaces/],
])('a worker finds %s', ([, watchers, problem]) => {
  expect(mismatchesIn('c', covering(), watchers)).toEqual([expect.stringMatching(problem)]);
});

test('a worker is content with what the watchers cover together, and with a version that follows more', () => {
  const watchers = [
    covering({ name: 'other', namespaces: ['b'] }),
    covering({ kinds: ['pages', 'sites'], namespaces: ['a'] }),
  ];
  expect(mismatchesIn('c', covering({ namespaces: ['b', 'a'] }), watchers)).toEqual([]);
  expect(mismatchesIn('c', covering({ enabled: [] }), [])).toEqual([]);
});

test('every watcher must have a deployed function, since it may hold a stream that the function shares', () => {
  const worker = covering();
  worker.controllers[0].deployedAs = 'website';
  expect(mismatchesIn('c', worker, [worker, worker])).toEqual([]);
  expect(mismatchesIn('c', worker, [worker, covering({ name: 'other' })])).toEqual([
    expect.stringContaining('has not loaded the function website'),
  ]);
});
