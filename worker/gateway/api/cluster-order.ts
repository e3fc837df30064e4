// Sorts, filters and pages clusters by how they stand. It needs only their verdicts, so that a page of clusters is the
// only part of a fleet to be described in full.

import { z } from 'zod';
import { refText, type Registration } from '../../model/cluster.ts';
import { readCursor, writeCursor } from './paging.ts';
import type { ClustersQuery } from './requests.ts';
import type { Cluster } from './schemas/clusters.ts';

/** How a cluster stands. */
export type Verdict = Pick<Cluster, 'health' | 'problem' | 'counts'> & { registration: Registration };

/** A healthy cluster that is held back counts by its mode. */
const WORST_FIRST = [
  'unreachable',
  'refused',
  'degraded',
  'unknown',
  'syncing',
  'paused',
  'observe',
  'active',
];
const NAMES = new Intl.Collator('en', { numeric: true });

const Place = z.object({ rank: z.int(), troubled: z.int(), tenant: z.string(), name: z.string() });
type Place = z.infer<typeof Place>;

function placeOf({ registration: { ref, mode }, health, counts }: Verdict): Place {
  const rank = WORST_FIRST.indexOf(health === 'healthy' ? mode : health);
  return {
    rank,
    troubled: counts ? counts.failing + counts.notReady : 0,
    tenant: ref.tenant,
    name: ref.name,
  };
}

/** The collator takes `a01` and `a1` for one name, and a cursor must tell them apart. */
function compareNames(a: string, b: string): number {
  return a === b ? 0 : NAMES.compare(a, b) || (a < b ? -1 : 1);
}

function compare(a: Place, b: Place): number {
  return (
    a.rank - b.rank ||
    b.troubled - a.troubled ||
    compareNames(a.tenant, b.tenant) ||
    compareNames(a.name, b.name)
  );
}

export function worstFirst<Item extends Verdict>(verdicts: Item[]): Item[] {
  const placed = verdicts.map((verdict) => ({ verdict, place: placeOf(verdict) }));
  return placed.sort((a, b) => compare(a.place, b.place)).map(({ verdict }) => verdict);
}

function isWanted({ registration, health, problem }: Verdict, query: ClustersQuery): boolean {
  const { ref, labels, mode } = registration;
  if (health !== (query.health ?? health) || mode !== (query.mode ?? mode)) return false;
  if (!query.q) return true;
  const pairs = Object.entries(labels).map((pair) => pair.join('='));
  const modeWord = { active: 'active', paused: 'paused', observe: 'observe-only' }[mode];
  const text = [refText(ref), ...pairs, health, modeWord, problem].join(' ').toLowerCase();
  return query.q
    .toLowerCase()
    .split(/\s+/)
    .every((word) => text.includes(word));
}

/** Without a `limit` or a `cursor`, all that match are one page, in the order in which they came. */
export function pageOfClusters(
  verdicts: Verdict[],
  query: ClustersQuery,
): { page: Registration[]; total: number; next: string | null } {
  const { limit, cursor } = query;
  const wanted = verdicts.filter((verdict) => isWanted(verdict, query));
  const after = cursor === undefined ? undefined : readCursor(Place, cursor);
  const ahead = (limit || after ? worstFirst(wanted) : wanted).filter(
    (verdict) => !after || compare(placeOf(verdict), after) > 0,
  );
  const page = ahead.slice(0, limit);
  return {
    page: page.map(({ registration }) => registration),
    total: wanted.length,
    next: page.length < ahead.length ? writeCursor(placeOf(page.at(-1)!)) : null,
  };
}
