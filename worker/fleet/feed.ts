import { isApiError } from '../../infra/kube/api-error.ts';
import type { Collection, KubeClient, Stored } from '../../infra/kube/types.ts';
import { backoff, onAbort, pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';

/** A hub restored from a backup leaves a watch silent, and only a list shows that. */
const RELIST_MS = 600_000;
const BRIEF_WATCH_MS = 1000;
/** A list that is asked for is made no sooner than this after the last one. */
const RELIST_PAUSE_MS = 2000;

/** What the parts of a live fleet share. */
export interface Following {
  hub: KubeClient;
  log: Logger;
  signal: AbortSignal;
  changed: () => void;
}

/** Undefined leaves the object out. `previous` is what the same object gave before. */
export type Read<T> = (object: Stored, previous: T | undefined) => T | undefined | Promise<T | undefined>;

/** Follows a collection of the hub, and keeps what `read` makes of each object. An outage changes nothing. */
export class Feed<T> {
  readonly collection: Collection;
  isListed = false;
  isForbidden = false;
  problem: string | undefined;
  /** When the last list began or the last change arrived, by `performance.now()`. */
  heardAt = 0;
  readonly #following: Following;
  readonly #read: Read<T>;
  #items = new Map<string, { version: string; value: T }>();
  #watching: { since: number; abort: AbortController } | undefined;

  constructor(following: Following, collection: Collection, read: Read<T>) {
    this.#following = following;
    this.collection = { ...collection, signal: following.signal };
    this.#read = read;
    void this.#follow();
  }

  get unready(): string | undefined {
    return this.isListed ? undefined : (this.problem ?? `reading ${this.#title}`);
  }

  values(): T[] {
    return [...this.#items.values()].map(({ value }) => value);
  }

  /** Gives up a watch that may have gone silent, and lists again. */
  relist(): void {
    if (this.#watching && performance.now() - this.#watching.since > RELIST_PAUSE_MS)
      this.#watching.abort.abort();
  }

  get #title(): string {
    const { type, namespace } = this.collection;
    return `the hub's ${type.plural}${namespace ? ` in ${namespace}` : ''}`;
  }

  async #follow(): Promise<void> {
    const { log, signal, changed } = this.#following;
    let failures = 0;
    while (!signal.aborted) {
      try {
        await this.#watch(await this.#list(), () => {
          if (this.problem) log.info(`Following ${this.#title} again`);
          [failures, this.problem, this.isForbidden] = [0, undefined, false];
        });
      } catch (error) {
        if (signal.aborted) return;
        if (!isApiError(error, 410)) {
          const problem = `cannot read ${this.#title}: ${messageOf(error)}`;
          if (!this.problem) log.warn({ problem }, 'The fleet stays as it was last known');
          [this.problem, this.isForbidden] = [problem, isApiError(error, 403)];
          changed();
        }
        await pause(backoff(++failures, 200, 5000), signal);
      }
    }
  }

  async #list(): Promise<string> {
    const items = new Map<string, { version: string; value: T }>();
    const startedAt = performance.now();
    let version = '';
    for await (const page of this.#following.hub.list(this.collection, 100)) {
      for (const object of page.items) await this.#put(items, object);
      version = page.resourceVersion;
    }
    this.#items = items;
    this.heardAt = startedAt;
    this.isListed = true;
    this.#following.changed();
    return version;
  }

  async #watch(from: string, onOpen: () => void): Promise<void> {
    const abort = new AbortController();
    const stopListening = onAbort(this.#following.signal, (reason) => abort.abort(reason));
    this.#watching = { since: performance.now(), abort };
    try {
      this.#following.signal.throwIfAborted();
      await this.#takeEvents(from, abort.signal, onOpen);
    } catch (error) {
      if (!abort.signal.aborted) throw error;
    } finally {
      stopListening();
    }
  }

  async #takeEvents(from: string, signal: AbortSignal, onOpen: () => void): Promise<void> {
    const { hub, changed } = this.#following;
    const relistAt = performance.now() + RELIST_MS;
    let version = from;
    while (performance.now() < relistAt) {
      const openedAt = performance.now();
      for await (const events of hub.watch({ ...this.collection, signal }, version, onOpen)) {
        const arrivedAt = performance.now();
        for (const { type, object } of events) {
          if (type === 'DELETED') this.#items.delete(object.metadata.uid);
          else if (type !== 'BOOKMARK') await this.#put(this.#items, object);
          version = object.metadata.resourceVersion;
        }
        if (events.every(({ type }) => type === 'BOOKMARK')) continue;
        this.heardAt = arrivedAt;
        changed();
      }
      if (performance.now() - openedAt < BRIEF_WATCH_MS) await pause(200, signal);
    }
  }

  async #put(items: Map<string, { version: string; value: T }>, object: Stored): Promise<void> {
    const { uid, resourceVersion: version } = object.metadata;
    const known = this.#items.get(uid);
    const value = known?.version === version ? known.value : await this.#read(object, known?.value);
    if (value === undefined) items.delete(uid);
    else items.set(uid, { version, value });
  }
}
