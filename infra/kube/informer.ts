// An in-memory copy of a small collection, like client-go's informer with a transform. The copy changes only with a
// whole list or a watch event, so during an outage it stays as it was last known.
//
// A cluster that was restored from a backup accepts a watch from a version that it has not reached, and stays silent.
// So the informer resumes a broken watch only if the server still has the last change (history.ts). Otherwise it lists,
// as it does every ten minutes or so, and on request.

import { ConnectionError } from '../net/errors.ts';
import { messageOf } from '../telemetry/message.ts';
import { isApiError } from './errors.ts';
import { hasInHistory, isOutage, lastChangeOf } from './history.ts';
import { ListWatch, type ListWatchOptions, type RetryBounds } from './list-watch.ts';
import type { Collection, KubeClient, ListPage, Stored, WatchEvent } from './types.ts';
import { UnreadableEventError } from './watch-events.ts';

const RELIST_MS = 600_000;
/** A request for a list is ignored for this long after the last list. */
const MIN_RELIST_MS = 2000;
const PAGE_SIZE = 100;
/** The longest waits for an optional collection. A CRD tends to come just before its first object. */
const OPTIONAL_RETRY_MS = { missing: 20_000, forbidden: 60_000 };
const BACKOFF = { initialMs: 200, maxMs: 5000, maxAfterWatchMs: 400 };

/**
 * Makes of an object what is kept, once for each resourceVersion. Undefined leaves the object out. `previous` is what
 * the same object gave before.
 */
export type Transform<T> = (
  object: Stored,
  previous: T | undefined,
) => T | undefined | Promise<T | undefined>;

export interface InformerOptions<T> {
  client: KubeClient;
  /** Its signal stops the informer. */
  collection: ListWatchOptions['collection'];
  /** Names the collection in `unready` and in problems. */
  title: string;
  transform: Transform<T>;
  /** For a collection that many installations lack for good. It is then asked for less often. */
  isOptional?: boolean;
  /** Called after each list, each batch of changes and each error. */
  onChange(): void;
  /** Called with the first problem of an outage, and with undefined once a watch is open again. */
  onOutage(problem: string | undefined): void;
}

/** By uid, so that an object which is made anew under its old name has no `previous`. */
type InformerCache<T> = Map<string, { version: string; value: T }>;

/** It starts as it is made. */
export class Informer<T> {
  readonly collection: Collection;
  /** The last error, until a watch is open again. */
  problem: string | undefined;
  /** Whether the current outage is a 403. */
  isForbidden = false;
  /** Whether it is a 404, as for a kind whose CRD is not installed. */
  isMissing = false;
  /** When the last list began or the last change arrived, by `performance.now()`. */
  heardAt = 0;
  readonly #options: InformerOptions<T>;
  readonly #loop: ListWatch;
  #cache: InformerCache<T> = new Map();
  #version = '';
  #lastChange = '';
  #listedAt: number | undefined;

  constructor(options: InformerOptions<T>) {
    const { client, collection } = options;
    this.collection = collection;
    this.#options = options;
    this.#loop = new ListWatch(
      { client, collection, pageSize: PAGE_SIZE, backoff: BACKOFF },
      {
        resourceVersion: () => this.#version,
        prepare: async (isRestart) =>
          this.#msSinceList >= RELIST_MS ||
          (isRestart && !(await hasInHistory(client, collection, this.#lastChange))),
        replace: (pages) => this.#replace(pages),
        onOpen: () => this.#recovered(),
        onEvents: (events) => this.#apply(events),
        onError: (error) => this.#failed(error),
      },
    );
    void this.#loop.run();
  }

  /** Why there has been no whole list yet. Once there has, it is undefined for good. */
  get unready(): string | undefined {
    return this.#listedAt === undefined ? (this.problem ?? `reading ${this.#options.title}`) : undefined;
  }

  values(): T[] {
    return [...this.#cache.values()].map(({ value }) => value);
  }

  /** For a caller with reason to think that the watch has gone silent. */
  relist(): void {
    if (this.#msSinceList > MIN_RELIST_MS) this.#loop.relist();
  }

  get #msSinceList(): number {
    return this.#listedAt === undefined ? 0 : performance.now() - this.#listedAt;
  }

  async #replace(pages: AsyncIterable<ListPage>): Promise<void> {
    const cache: InformerCache<T> = new Map();
    const startedAt = performance.now();
    this.#lastChange = '';
    for await (const { items, resourceVersion } of pages) {
      for (const object of items) await this.#put(cache, object);
      this.#version = resourceVersion;
    }
    this.#cache = cache;
    this.heardAt = startedAt;
    this.#listedAt = performance.now();
    this.#options.onChange();
  }

  async #apply(events: WatchEvent[]): Promise<void> {
    const arrivedAt = performance.now();
    this.#lastChange = lastChangeOf(events, this.#lastChange);
    for (const { type, object } of events) {
      if (type === 'DELETED') this.#cache.delete(object.metadata.uid);
      else if (type !== 'BOOKMARK') await this.#put(this.#cache, object);
      this.#version = object.metadata.resourceVersion;
    }
    if (events.every(({ type }) => type === 'BOOKMARK')) return;
    this.heardAt = arrivedAt;
    this.#options.onChange();
  }

  async #put(cache: InformerCache<T>, object: Stored): Promise<void> {
    const { uid, resourceVersion: version } = object.metadata;
    const known = this.#cache.get(uid);
    const value =
      known?.version === version ? known.value : await this.#options.transform(object, known?.value);
    if (value === undefined) cache.delete(uid);
    else cache.set(uid, { version, value });
  }

  #failed(error: unknown): RetryBounds | undefined {
    // Any other error may come of an event, which a resumed watch would meet again.
    const wasCut = error instanceof ConnectionError && !(error instanceof UnreadableEventError);
    if (!wasCut && !isOutage(error)) this.#lastChange = '';
    // A version expires now and then, which is no outage.
    if (isApiError(error, 410)) return undefined;
    const problem = `cannot read ${this.#options.title}: ${messageOf(error)}`;
    if (!this.problem) this.#options.onOutage(problem);
    [this.problem, this.isForbidden, this.isMissing] = [
      problem,
      isApiError(error, 403),
      isApiError(error, 404),
    ];
    this.#options.onChange();
    if (!this.#options.isOptional || !(this.isMissing || this.isForbidden)) return undefined;
    return { maxMs: OPTIONAL_RETRY_MS[this.isMissing ? 'missing' : 'forbidden'] };
  }

  #recovered(): void {
    if (this.problem) this.#options.onOutage(undefined);
    [this.problem, this.isForbidden, this.isMissing] = [undefined, false, false];
  }
}
