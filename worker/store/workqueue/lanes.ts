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

export interface LaneCounts {
  /** Due, but held back: the cluster is paused or on hold, or its epoch has yet to open. */
  pending: number;
  /** Waiting for a worker. */
  queued: number;
  running: number;
  delayed: number;
  failing: number;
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

export interface FailedKey extends KeyFailure {
  key: string;
  /** False for a key that rests after a terminal error, until it changes or is requeued. */
  retrying: boolean;
  /** When its backoff ends, in epoch milliseconds. Undefined if it rests, or is due or running already. */
  nextRunAt: number | undefined;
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
  showWithheld: script('workqueue/show-withheld'),
};

export function isCursor(text: string): boolean {
  return CURSOR.test(text) && BigInt(text.split('-', 1)[0]!) < 2n ** 64n;
}

export class Lanes {
  constructor(private readonly keyspace: Keyspace) {}

  async count(controllers: string[]): Promise<ClusterCounts> {
    const [watched, heldMs, lanes, wasActive, withheldRemote] = await scripts.count(
      this.keyspace,
      controllers,
    );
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
    const items = page.items.map(([key, json, isNotIdle, dueAt]) => ({
      ...(JSON.parse(json) as KeyFailure),
      key,
      retrying: isNotIdle === 1,
      nextRunAt: dueAt ? Number(dueAt) : undefined,
    }));
    return { ...page, items };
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
    hash: 'failures' | 'observed',
    request: PageRequest,
  ): Promise<Page<Row>> {
    const page: Page<Row> = { items: [], total: 0, next: request.cursor ?? '0-' };
    if (!isCursor(page.next!)) throw new RangeError('The cursor is not one that a page gave');
    do {
      const [, batch = '', last = ''] = CURSOR.exec(page.next!)!;
      const after = Buffer.from(last, 'base64url').toString();
      const args = [controller, hash, batch, after, request.limit - page.items.length];
      const [total, nextBatch, hasRest, rows] = await scripts.page(this.keyspace, ...args);
      page.items.push(...rows);
      page.total = total;
      if (hasRest) page.next = `${batch}-${Buffer.from(rows.at(-1)?.[0] ?? after).toString('base64url')}`;
      else page.next = nextBatch === '0' ? undefined : `${nextBatch}-`;
    } while (page.next && page.items.length < request.limit);
    return page;
  }
}
