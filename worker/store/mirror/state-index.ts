// The mirror's index of the objects that are not ready or in progress. It is committed with the objects, so it follows
// deletions and is rebuilt with the mirror. An object that is ready has no entry. ../lua/state-index.lua reads it.
import type { Stored } from '../../../infra/kube/types.ts';
import { verdictsOf } from '../../model/object-state.ts';
import { STATE_INDEX } from '../constants.ts';
import { indexPrefix } from './mirror.ts';

/** Times have one length, so that their order as text is their order in time. */
const TIME_DIGITS = 15;

/** Files an object under `STATE CONTROLLER`, and while it is in progress also under `since CONTROLLER TIME`. */
export function stateEntries(key: string, object: Stored): string[] {
  return verdictsOf(object).flatMap(([controller, verdict]) => {
    if (!verdict || verdict.state === 'ready') return [];
    const values = [`${verdict.state} ${controller}`];
    if (verdict.state === 'progressing' && verdict.since)
      values.push(`since ${controller} ${String(verdict.since).padStart(TIME_DIGITS, '0')}`);
    return values.map((value) => indexPrefix(STATE_INDEX, value) + key);
  });
}
