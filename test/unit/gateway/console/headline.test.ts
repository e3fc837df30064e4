import { expect, it } from 'vitest';
import { statementsOf } from '../../../../worker/gateway/console/page/headline.ts';

const summary = ({ health = {}, modes = {}, progressing = 0, holding = 0 }): any => ({
  clusters: 2,
  health: { unknown: 0, unreachable: 0, refused: 0, degraded: 0, syncing: 0, ...health },
  modes: { paused: 0, observe: 0, ...modes },
  counts: { progressing },
  paused: { clusters: holding },
});

it.each([
  [{}, ['All 2 clusters are healthy']],
  [{ progressing: 3 }, ['3 objects are in progress']],
  [{ health: { syncing: 2 } }, ['All 2 clusters are syncing']],
  [{ modes: { observe: 1 } }, ['1 of 2 clusters is only observed']],
  [{ modes: { paused: 1 } }, ['1 of 2 clusters is paused']],
  [{ modes: { paused: 1 }, holding: 1 }, ['Work is waiting in 1 paused cluster']],
  [
    { health: { refused: 1 }, progressing: 1 },
    ['1 of 2 clusters needs attention', '1 object is in progress'],
  ],
])('says of a fleet with %j: %j', (state, statements) => {
  expect(statementsOf(summary(state))).toEqual(statements);
});
