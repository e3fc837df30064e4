import { expect, test } from 'vitest';
import { whyIncomplete, withheldOf } from '../../../worker/gateway/api/withheld.ts';

const processes = { watchers: 1, workers: [] };

function verdict({ mode = 'observe', lane = {}, stream = {}, state = {}, ...rest }: any = {}): any {
  const lanes = [{ controller: 'note', due: 0, running: 0, delayed: 3, failing: 0, withheld: 2, ...lane }];
  const streams = [{ id: 'notes', synced: true, problem: '', ...stream }];
  const read = { lanes, streams, quota: {}, withheldRemote: 1, wasActive: false, ...state };
  return {
    registration: { mode },
    health: 'healthy',
    problem: null,
    state: state ? read : undefined,
    ...rest,
  };
}

test.each<[object, string | null]>([
  [{}, null],
  [{ health: 'degraded', problem: '1 object is not ready' }, null],
  [{ mode: 'active', lane: { due: 4 } }, null],
  [{ mode: 'active', lane: { controller: 'note.candidate', due: 4 } }, 'Some keys have yet to run'],
  [{ lane: { running: 1 } }, 'Some keys have yet to run'],
  [{ lane: { resyncing: true } }, 'Some keys have yet to run'],
  [{ lane: { failing: 1 } }, '1 key is failing'],
  [{ stream: { synced: false } }, 'The cluster is still being listed'],
  [{ stream: { problem: 'forbidden' } }, 'notes: forbidden'],
  [{ health: 'unreachable', problem: 'refused' }, 'refused'],
  [{ state: null }, 'Redis cannot be read'],
  [{ mode: 'paused' }, 'The cluster is paused, so nothing runs'],
])('the list of withheld writes with %j is incomplete for: %s', (fields, reason) => {
  expect(whyIncomplete(verdict(fields), processes)).toBe(reason);
});

test('a pause keeps what was withheld, unless the cluster is known to have been active', () => {
  const paused = (state: object | null) => withheldOf(verdict({ mode: 'paused', state }), processes)?.keys;
  expect([paused({}), paused(null), paused({ wasActive: true })]).toEqual([3, 0, undefined]);
});
