// What is to be said of a fleet, in sentences.

import type { Summary } from '../../api/schemas/overview.ts';
import { count, plural } from './format.ts';

/** The most pressing comes first. The fleet is called healthy only if nothing else is true of it. */
export function statementsOf({ clusters, health, modes, counts, paused }: Summary): string[] {
  function share(some: number, one: string, many: string): string | false {
    if (some === 0) return false;
    if (clusters === 1) return `The cluster ${one}`;
    return `${some === clusters ? 'All' : `${count(some)} of`} ${plural(clusters, 'cluster')} ${some === 1 ? one : many}`;
  }
  const progressing = counts?.progressing ?? 0;
  const holding = paused?.clusters ?? 0;
  const statements = [
    health.unknown > 0 && `The health of ${plural(health.unknown, 'cluster')} is unknown`,
    share(health.unreachable + health.refused + health.degraded, 'needs attention', 'need attention'),
    holding > 0 && `Work is waiting in ${plural(holding, 'paused cluster')}`,
    share(health.syncing, 'is syncing', 'are syncing'),
    modes.paused > holding && share(modes.paused, 'is paused', 'are paused'),
    share(modes.observe, 'is only observed', 'are only observed'),
    progressing > 0 && `${plural(progressing, 'object')} ${progressing === 1 ? 'is' : 'are'} in progress`,
  ].filter((statement) => statement !== false);
  return statements.length > 0
    ? statements
    : [share(clusters, 'is healthy', 'are healthy') || 'There is no cluster'];
}
