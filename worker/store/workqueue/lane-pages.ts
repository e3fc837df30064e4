import type { ShownWrites } from '../history/run-history.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';
import type { Failure } from './key-runs.ts';

/** Where a listing goes on. Its text is safe in a URL. */
const CURSOR = /^(\d{1,20})-([\w-]*)$/;

export interface PageRequest {
  limit: number;
  /** The `next` of the page before. */
  cursor?: string | undefined;
}

/** An entry that is there throughout a listing is on at least one page. */
export interface Page<Item> {
  items: Item[];
  /** In the whole lane. */
  total: number;
  /** Undefined on the last page. */
  next: string | undefined;
}

export interface FailingKey extends Failure {
  key: string;
  /** False for a key that rests until it changes or is requeued. */
  retrying: boolean;
  /** When its backoff ends, in epoch milliseconds. Undefined if it rests, or is due or running already. */
  nextRunAt: number | undefined;
}

/** What the last run of a key in an observe-only cluster would have written. */
export interface ObservedKey extends ShownWrites {
  key: string;
  /** In epoch milliseconds. */
  at: number;
}

export function isCursor(text: string): boolean {
  return CURSOR.test(text) && BigInt(text.split('-', 1)[0]!) < 2n ** 64n;
}

type Row = [key: string, value: string, active: 0 | 1, dueAt: string];

// HSCAN cannot stop at a count, so its batch is sorted, and a page may begin and end within it.
const scan = script<[total: number, cursor: string, rest: 0 | 1, rows: Row[]]>('workqueue/page');

async function readPage(
  shard: Keyspace,
  controller: string,
  hash: string,
  request: PageRequest,
): Promise<Page<Row>> {
  const page: Page<Row> = { items: [], total: 0, next: request.cursor ?? '0-' };
  if (!isCursor(page.next!)) throw new RangeError('The cursor is not one that a page gave');
  do {
    const [, batch = '', last = ''] = CURSOR.exec(page.next!)!;
    const after = Buffer.from(last, 'base64url').toString();
    const room = request.limit - page.items.length;
    const [total, nextBatch, hasRest, rows] = await scan(shard, controller, hash, batch, after, room);
    page.items.push(...rows);
    page.total = total;
    if (hasRest) page.next = `${batch}-${Buffer.from(rows.at(-1)?.[0] ?? after).toString('base64url')}`;
    else page.next = nextBatch === '0' ? undefined : `${nextBatch}-`;
  } while (page.next && page.items.length < request.limit);
  return page;
}

/** The keys of a lane whose last run failed. */
export async function readFailing(
  shard: Keyspace,
  controller: string,
  request: PageRequest,
): Promise<Page<FailingKey>> {
  const page = await readPage(shard, controller, 'failures', request);
  const items = page.items.map(([key, json, active, dueAt]) => ({
    ...(JSON.parse(json) as Failure),
    key,
    retrying: active === 1,
    nextRunAt: dueAt ? Number(dueAt) : undefined,
  }));
  return { ...page, items };
}

/** The keys of a lane that would change something if their cluster were active. */
export async function readObserved(
  shard: Keyspace,
  controller: string,
  request: PageRequest,
): Promise<Page<ObservedKey>> {
  const page = await readPage(shard, controller, 'observed', request);
  const items = page.items.map(([key, text]) => {
    const space = text.indexOf(' ');
    return { ...(JSON.parse(text.slice(space + 1)) as ShownWrites), key, at: Number(text.slice(0, space)) };
  });
  return { ...page, items };
}

/** No controller can have this name. Its `observed` holds what keys of other clusters would write here. */
export const VISITORS = '*';

/** A key of another cluster, which is named as its tenant knows it. */
export interface Visitor {
  cluster: string;
  controller: string;
  key: string;
}

const show = script<null>('workqueue/show-withheld');

/** Lists what a key of another cluster would write to this one, or takes it off the list. */
export async function showVisit(
  shard: Keyspace,
  visitor: Visitor,
  shown: ShownWrites | undefined,
): Promise<void> {
  const { cluster, controller, key } = visitor;
  await show(
    shard,
    VISITORS,
    JSON.stringify({ cluster, controller, key }),
    shown ? JSON.stringify(shown) : '',
  );
}

/** The keys of other clusters that would change something in this one if it were active. */
export async function readObservedVisits(
  shard: Keyspace,
  request: PageRequest,
): Promise<Page<ObservedKey & Visitor>> {
  const page = await readObserved(shard, VISITORS, request);
  return { ...page, items: page.items.map((item) => ({ ...item, ...(JSON.parse(item.key) as Visitor) })) };
}
