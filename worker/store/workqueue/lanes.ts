// What a cluster's workqueue shows of itself, for the API, the metrics and the test sandbox. A lane is one controller's
// part of the workqueue. Nothing here changes when a key runs.
import type { KeyFailure } from '../../model/key.ts';
import type { Expectation, ShownWrites } from '../../model/writes.ts';
import type { Keyspace } from '../keyspace.ts';
import { pairs, script } from '../script.ts';
import { expectationsIn } from './workqueue.ts';

/** No controller can have this name. Its lane lists what keys of other clusters would write to this one. */
export const REMOTE_LANE = '*';

/** The cursor of Redis's scan, and the last key given from that batch. Its text is safe in a URL. */
const CURSOR = /^(\d{1,20})-([\w-]*)$/;

const LONG_STRIDE = 500;

export interface LaneCounts {
  /** Due, but held back: the cluster is paused or on hold, or its epoch has yet to open. */
  pending: number;
  /** Waiting for a worker. */
  queued: number;
  running: number;
  delayed: number;
  failing: number;
  /** Objects whose conditions say so, apart from those whose key is failing. */
  notReady: number;
  progressing: number;
  /** For how long the earliest of the objects in progress has been so. */
  longestProgressMs: number;
  /** False while a mirror of its objects is not synced, so that those three may be too low. */
  knowsStates: boolean;
  /** Pending and queued keys, delays that have ended and locks that have expired. */
  due: number;
  /** A pass over every key is wanted or under way. */
  resyncing: boolean;
  /** Workers run more than one version, so that pass has to wait until one is left. */
  mixedVersions: boolean;
  /** How long the next of the queued keys has been due. Zero if none is queued. */
  waitedMs: number;
  /** Writes have been withheld, so every key is to run again once the cluster is active. */
  observed: boolean;
  /** Keys that have withheld writes. */
  withheld: number;
}

export interface ClusterCounts {
  /** False until a watcher has begun an epoch. No key can run before that. */
  watched: boolean;
  heldMs: number;
  lanes: LaneCounts[];
  /** It is known to have been active when it was last not paused. */
  wasActive: boolean;
  /** Keys of other clusters that have writes withheld from this one. */
  withheldRemote: number;
}

/** A whole lane, read at once, which suits a sandbox and not a large cluster. */
export interface LaneDetails {
  /** Keys that are running, or waiting for a worker. */
  active: { key: string; running: boolean }[];
  /** Keys that wait for their backoff or their `requeueAfter`. */
  delayed: string[];
  failing: Omit<FailedKey, 'nextRunAt'>[];
  /** The writes of each key's last run. */
  expectations: Expectation[];
}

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

export type Listing<Item> = Omit<Page<Item>, 'total'>;

export interface FailedKey extends KeyFailure {
  key: string;
  /** False for a key that rests after a terminal error, until it changes or is requeued. */
  retrying: boolean;
  /** When its backoff ends, in epoch milliseconds. Undefined if it rests, or is due or running already. */
  nextRunAt: number | undefined;
}

/** A key, and whether it will run again without a change. */
export type ScheduledKey = Pick<FailedKey, 'key' | 'retrying' | 'nextRunAt'>;

export interface WaitingKey {
  key: string;
  /** In epoch milliseconds. */
  since: number;
  cause: string;
}

/** What the last run of a key would have written, had the cluster not been in observe mode. */
export interface ObservedKey extends ShownWrites {
  key: string;
  /** In epoch milliseconds. */
  at: number;
}

/** A key of another cluster, which is named as its tenant knows it. */
export interface RemoteKey {
  cluster: string;
  controller: string;
  key: string;
}

type Row = [key: string, value: string, isNotIdle: 0 | 1, dueAt: string];

const scripts = {
  count: script<[0 | 1, number, string[], 0 | 1, number]>('workqueue/count'),
  describe: script<[string[], string[], string[]]>('workqueue/describe'),
  page: script<[total: number, cursor: string, hasRest: 0 | 1, rows: Row[]]>('workqueue/page'),
  pageInState: script<Row[]>('workqueue/page-in-state'),
  showWithheld: script('workqueue/show-withheld'),
};

export function isCursor(text: string): boolean {
  return CURSOR.test(text) && BigInt(text.split('-', 1)[0]!) < 2n ** 64n;
}

const cursorAfter = (batch: string, key: string): string =>
  `${batch}-${Buffer.from(key).toString('base64url')}`;

function parseCursor(cursor = '0-'): [batch: string, after: string] {
  if (!isCursor(cursor)) throw new RangeError('The cursor is not one that a page gave');
  const [, batch = '', last = ''] = CURSOR.exec(cursor)!;
  return [batch, Buffer.from(last, 'base64url').toString()];
}

function scheduleOf([key, , isNotIdle, dueAt]: Row): ScheduledKey {
  return { key, retrying: isNotIdle === 1, nextRunAt: dueAt ? Number(dueAt) : undefined };
}

export class Lanes {
  constructor(private readonly keyspace: Keyspace) {}

  /** `streams` has, for each controller, those in which its objects are to be counted by state. */
  async count(controllers: string[], streams: string[][] = []): Promise<ClusterCounts> {
    const args = controllers.flatMap((controller, i) => [controller, streams[i]?.join(' ') ?? '']);
    const [watched, heldMs, lanes, wasActive, withheldRemote] = await scripts.count(this.keyspace, args);
    return {
      watched: watched === 1,
      heldMs,
      lanes: lanes.map((json) => JSON.parse(json) as LaneCounts),
      wasActive: wasActive === 1,
      withheldRemote,
    };
  }

  /** The versions with which the last resync was made, and which the workers run. */
  versions(controller: string): Promise<(string | null)[]> {
    return this.keyspace.redis.hmget(`${this.keyspace.base}resync:${controller}`, 'mappedBy', 'workers');
  }

  async describe(controller: string): Promise<LaneDetails> {
    const [keys, failures, lastWrites] = await scripts.describe(this.keyspace, controller);
    const states = new Map(pairs(keys));
    return {
      active: [...states]
        .filter(([, state]) => state !== 'delayed')
        .map(([key, state]) => ({ key, running: state.startsWith('running') })),
      delayed: [...states].filter(([, state]) => state === 'delayed').map(([key]) => key),
      failing: pairs(failures).map(([key, json]) => ({
        ...(JSON.parse(json) as KeyFailure),
        key,
        retrying: states.has(key),
      })),
      expectations: lastWrites.flatMap(expectationsIn),
    };
  }

  /** The keys whose last run failed. */
  async failing(controller: string, request: PageRequest): Promise<Page<FailedKey>> {
    const page = await this.page(controller, 'failures', request);
    const items = page.items.map((row) => ({ ...(JSON.parse(row[1]) as KeyFailure), ...scheduleOf(row) }));
    return { ...page, items };
  }

  /** The keys that are pending or queued. */
  async waiting(controller: string, request: PageRequest): Promise<Listing<WaitingKey>> {
    const { items, next } = await this.page(controller, 'states', request);
    const waiting = items.map(([key, state]) => {
      const [, since, cause = ''] = state.split(' ');
      return { key, since: Number(since), cause };
    });
    return { items: waiting, next };
  }

  /** The objects that `count` counts in a state, in the order of their keys. */
  async inState(
    controller: string,
    streams: string[],
    state: 'not-ready' | 'progressing',
    { limit, cursor }: PageRequest,
  ): Promise<Listing<ScheduledKey>> {
    const found: Row[] = [];
    let [, after] = parseCursor(cursor);
    // One more than the page holds tells whether there is a next page. Failing keys are passed over in longer strides.
    for (let size = limit + 1; found.length <= limit; size = Math.max(size, LONG_STRIDE)) {
      const all = await scripts.pageInState(this.keyspace, controller, streams.join(' '), state, after, size);
      const rows = all.sort(([a], [b]) => Buffer.compare(Buffer.from(a), Buffer.from(b))).slice(0, size);
      found.push(...rows.filter(([, failing]) => !failing));
      if (rows.length < size) break;
      [after] = rows.at(-1)!;
    }
    const items = found.slice(0, limit).map(scheduleOf);
    return { items, next: found.length > limit ? cursorAfter('0', items.at(-1)!.key) : undefined };
  }

  /** The keys that would change something if the cluster were active. */
  async observed(controller: string, request: PageRequest): Promise<Page<ObservedKey>> {
    const page = await this.page(controller, 'observed', request);
    const items = page.items.map(([key, text]) => {
      const space = text.indexOf(' ');
      return { ...(JSON.parse(text.slice(space + 1)) as ShownWrites), key, at: Number(text.slice(0, space)) };
    });
    return { ...page, items };
  }

  /** The keys of other clusters that would change something in this one if it were active. */
  async observedRemote(request: PageRequest): Promise<Page<ObservedKey & RemoteKey>> {
    const page = await this.observed(REMOTE_LANE, request);
    const items = page.items.map((item) => ({ ...item, ...(JSON.parse(item.key) as RemoteKey) }));
    return { ...page, items };
  }

  /** Lists what a key of another cluster would write to this one, or takes it off that list. */
  async showRemote(
    { cluster, controller, key }: RemoteKey,
    withheld: ShownWrites | undefined,
  ): Promise<void> {
    const name = JSON.stringify({ cluster, controller, key });
    await scripts.showWithheld(this.keyspace, REMOTE_LANE, name, withheld ? JSON.stringify(withheld) : '');
  }

  private async page(
    controller: string,
    hash: 'failures' | 'observed' | 'states',
    request: PageRequest,
  ): Promise<Page<Row>> {
    const page: Page<Row> = { items: [], total: 0, next: request.cursor ?? '0-' };
    do {
      const [batch, after] = parseCursor(page.next);
      const args = [controller, hash, batch, after, request.limit - page.items.length];
      const [total, nextBatch, hasRest, rows] = await scripts.page(this.keyspace, ...args);
      page.items.push(...rows);
      page.total = total;
      if (hasRest) page.next = cursorAfter(batch, rows.at(-1)?.[0] ?? after);
      else page.next = nextBatch === '0' ? undefined : `${nextBatch}-`;
    } while (page.next && page.items.length < request.limit);
    return page;
  }
}
