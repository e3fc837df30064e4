import { z } from 'zod';
import type { PublishedFindings, RankedKey, Ranking } from '../../store/findings/findings.ts';
import { badCursor } from './lanes.ts';

/** A place in the fleet's order, which is by rank, lane and key. It is no way into another lane. */
const Cursor = z.tuple([z.string().regex(/^\d+$/), z.string(), z.string()]);

/** A lane's subjects, and its place among the lanes. */
export interface RankedLane {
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
 * A page of the worst subjects of many lanes. Each lane is asked for its share of the page, and only one that fills
 * its share for more, so the cost is that of the lanes plus the page, and not of one times the other.
 */
export async function worstOf<Lane extends RankedLane>(
  lanes: Lane[],
  limit: number,
  cursor: string | undefined,
): Promise<{ items: { lane: Lane; published: PublishedFindings }[]; next: string | null }> {
  const [rank, place, key] = cursor === undefined ? ['', '', ''] : readCursor(Cursor, cursor);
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

  // One more than the page tells whether there is a next.
  const taken: (RankedKey & { lane: Lane })[] = [];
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
