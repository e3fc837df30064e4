// Pages through lists that span lanes, either one lane after another (`pageOver`) or merged by rank (`worstOf`). A
// cursor only names a position among the lanes that the caller passes in, so one from another tenant opens nothing.

import { z } from 'zod';
import type { PublishedFindings, RankedKey, Ranking } from '../../store/findings/findings.ts';
import { isCursor, type Listing, type PageRequest } from '../../store/workqueue/lanes.ts';
import { HttpError } from './errors.ts';
import type { Lane } from './fleet-data.ts';

/** A lane's place in a list, which is ordered by tenant, cluster, controller, and the part of the lane if it has parts. */
export const placeOf = ({ member: { ref }, controller, part }: Lane & { part?: string }): string =>
  `${ref.tenant}\n${ref.name}\n${controller}${part ? `\n${part}` : ''}`;

/** One page of the lanes' items, lane by lane. Its cursor is a lane's place and the store's cursor within that lane. */
export async function pageOver<L extends Lane, Item>(
  lanes: L[],
  { limit, cursor }: PageRequest,
  read: (lane: L, request: PageRequest) => Promise<Listing<Item>>,
): Promise<{ items: (L & Item)[]; next: string | null }> {
  const [start, within] = cursor === undefined ? [''] : parseCursor(cursor);
  const ahead = lanes
    .filter((lane) => placeOf(lane) >= start)
    .sort((a, b) => (placeOf(a) < placeOf(b) ? -1 : 1));
  const items: (L & Item)[] = [];
  for (const lane of ahead) {
    if (items.length === limit) return { items, next: cursorOf(lane, '') };
    const page = await read(lane, {
      limit: limit - items.length,
      cursor: placeOf(lane) === start ? within : undefined,
    });
    items.push(...page.items.map((item) => ({ ...lane, ...item })));
    if (page.next) return { items, next: cursorOf(lane, page.next) };
  }
  return { items, next: null };
}

function cursorOf(lane: Lane, within: string): string {
  return `${Buffer.from(placeOf(lane)).toString('base64url')}.${within}`;
}

function badCursor(): HttpError {
  return new HttpError('invalid', 'Invalid query: the cursor is not the `next` of a page');
}

function parseCursor(cursor: string): [place: string, within?: string] {
  const [, place, within] = /^([\w-]+)\.(.*)$/.exec(cursor) ?? [];
  if (!place || (within && !isCursor(within))) throw badCursor();
  return [Buffer.from(place, 'base64url').toString(), within || undefined];
}

/** The rank, the lane's place and the key of the last subject on a page. */
const RankCursor = z.tuple([z.string().regex(/^\d+$/), z.string(), z.string()]);

/** A lane's subjects, and its place among the lanes. */
interface RankedLane {
  place: string;
  ranking: Ranking;
}

export function writeCursor(value: unknown): string {
  return Buffer.from(JSON.stringify(value)).toString('base64url');
}

export function readCursor<Value>(schema: z.ZodType<Value>, cursor: string): Value {
  try {
    return schema.parse(JSON.parse(Buffer.from(cursor, 'base64url').toString()));
  } catch {
    throw badCursor();
  }
}

/**
 * Of lanes whose first subjects are known, those that a page can draw on: the ones that earlier pages have begun, and
 * as many more as it has room.
 */
export function lanesForPage<L extends { place: string; head: RankedKey | undefined }>(
  lanes: L[],
  limit: number,
  cursor: string | undefined,
): L[] {
  const [rank, place] = cursor === undefined ? ['', ''] : readCursor(RankCursor, cursor);
  const startOf = (lane: L): string => `${lane.head!.rank}\t${lane.place}`;
  const sorted = lanes.filter(({ head }) => head).sort((a, b) => (startOf(a) < startOf(b) ? -1 : 1));
  const begun = sorted.filter((lane) => startOf(lane) <= `${rank}\t${place}`);
  return sorted.slice(0, begun.length + limit + 1);
}

/**
 * A page of the worst subjects of many lanes. Each lane is asked for its share of the page, and is asked again only
 * if that share is used up. So the cost is that of the lanes plus the page, and not of one times the other.
 */
export async function worstOf<L extends RankedLane>(
  lanes: L[],
  limit: number,
  cursor: string | undefined,
): Promise<{ items: { lane: L; published: PublishedFindings }[]; next: string | null }> {
  const [rank, place, key] = cursor === undefined ? ['', '', ''] : readCursor(RankCursor, cursor);
  const share = Math.ceil(limit / lanes.length) + 1;
  const heads = await Promise.all(
    lanes
      .toSorted((a, b) => (a.place < b.place ? -1 : 1))
      .map(async (lane) => {
        const from = lane.place === place ? { key } : lane.place < place ? 'last' : 'first';
        const ahead = await lane.ranking.after(rank, from, share);
        return { lane, ahead, hasMore: ahead.length === share };
      }),
  );

  // Taking one more than the page holds tells whether there is a next page.
  const taken: (RankedKey & { lane: L })[] = [];
  while (taken.length <= limit) {
    let worst: (typeof heads)[number] | undefined;
    for (const head of heads) {
      if (head.ahead[0] && (!worst || head.ahead[0].rank < worst.ahead[0]!.rank)) worst = head;
    }
    if (!worst) break;
    const entry = worst.ahead.shift()!;
    const room = limit + 1 - taken.push({ ...entry, lane: worst.lane });
    if (worst.ahead.length > 0 || !worst.hasMore || room === 0) continue;
    worst.ahead = await worst.lane.ranking.after(entry.rank, entry, room);
    worst.hasMore = false;
  }

  const page = taken.slice(0, limit);
  const last = taken.length > limit && page.at(-1);
  const found = await Promise.all(page.map((entry) => entry.lane.ranking.published(entry.key)));
  return {
    items: page.flatMap(({ lane }, i) => (found[i] ? { lane, published: found[i] } : [])),
    next: last ? writeCursor([last.rank, last.lane.place, last.key]) : null,
  };
}
