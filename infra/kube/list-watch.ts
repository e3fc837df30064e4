// The list-and-watch loop, like `ListAndWatch` of client-go's reflector. It decides when to ask the API server, and a
// handler keeps the objects and the resourceVersion: in memory (`Informer`), in Redis, or not at all.
//
//   prepare ──> list, if one is needed ──> watch from the handler's version ──> prepare again
//
// An error at any step leads to `onError`, a backoff, and `prepare`. After a 410 the version is too old to resume
// from, so a list is needed until one has ended. A watch that lasted resets the backoff, and a brief one counts as a
// failure even if it ended in good order: a server that ends every watch at once must not be asked in a tight loop.

import { backoff, onAbort, pause } from '../primitives/waiting.ts';
import { isApiError } from './errors.ts';
import type { Collection, KubeClient, ListPage, WatchEvent } from './types.ts';

/** A watch that was open for no longer than this was brief. */
const BRIEF_WATCH_MS = 2000;

/** How long a watch that failed had been open. `unopened` is also for an error that came from no watch. */
export type WatchSpan = 'unopened' | 'brief' | 'lasting';

/** Bounds for the wait after one error. */
export interface RetryBounds {
  minMs?: number;
  /** In place of `ListWatchOptions.backoff.maxMs`. `minMs` wins over it. */
  maxMs?: number;
}

/** The loop calls one method at a time, and waits for it. What a method throws goes to `onError`. */
export interface ListWatchHandler {
  /** The version that the next watch starts from. With `''` it starts with an ADDED event for each object. */
  resourceVersion(): string;
  /** Called before each watch. `isRestart` holds at first and after an error. True asks for a list. */
  prepare?(isRestart: boolean): boolean | Promise<boolean>;
  /** Takes a whole list in place of what it had. No page is fetched before it asks. Without it, nothing is listed. */
  replace?(pages: AsyncIterable<ListPage>): Promise<void>;
  /** The server has accepted a watch. */
  onOpen?(): void;
  /** As the `onData` of `KubeClient.watch`. */
  onData?(bytes: number): Promise<void>;
  /** Takes a batch of events, bookmarks included. The watch is not read meanwhile. */
  onEvents(events: WatchEvent[]): void | Promise<void>;
  /** A watch is over, however it ended and even if it never opened. */
  onClose?(): void;
  /** Hears each error, unless the signal has aborted. It must not throw. `stop` ends the loop. */
  onError?(
    error: unknown,
    watch: WatchSpan,
  ): RetryBounds | 'stop' | void | Promise<RetryBounds | 'stop' | void>;
}

export interface ListWatchOptions {
  client: KubeClient;
  /** Its signal ends the loop. */
  collection: Collection & { signal: AbortSignal };
  pageSize?: number;
  /** `maxAfterWatchMs` is the longest pause after a brief watch that ended without an error. Default: `maxMs`. */
  backoff: { initialMs: number; maxMs: number; maxAfterWatchMs?: number };
}

export class ListWatch {
  readonly #options: ListWatchOptions;
  readonly #handler: ListWatchHandler;
  #failures = 0;
  #needsList = false;
  /** Of the watch that has just failed. */
  #span: WatchSpan = 'unopened';
  #watching: AbortController | undefined;

  constructor(options: ListWatchOptions, handler: ListWatchHandler) {
    this.#options = options;
    this.#handler = handler;
  }

  /** Resolves when the signal aborts, or `onError` says `stop`. */
  async run(): Promise<void> {
    const { client, collection, pageSize } = this.#options;
    let isRestart = true;
    while (!collection.signal.aborted) {
      this.#span = 'unopened';
      try {
        const wantsList = await this.#handler.prepare?.(isRestart);
        if (wantsList || this.#needsList) await this.#handler.replace?.(client.list(collection, pageSize));
        this.#needsList = isRestart = false;
        await this.#watch();
      } catch (error) {
        if (collection.signal.aborted) return;
        isRestart = true;
        if (isApiError(error, 410)) this.#needsList = true;
        const bounds = await this.#handler.onError?.(error, this.#span);
        if (bounds === 'stop') return;
        this.#failures++;
        await pause(Math.max(bounds?.minMs ?? 0, this.#backoffMs(bounds?.maxMs)), collection.signal);
      }
    }
  }

  /** Gives up the current watch, which may have gone silent, and lists again. A list under way is enough. */
  relist(): void {
    this.#needsList = true;
    this.#watching?.abort();
  }

  /** One watch, and the pause after it if it was brief. */
  async #watch(): Promise<void> {
    const { signal } = this.#options.collection;
    const { maxAfterWatchMs } = this.#options.backoff;
    signal.throwIfAborted();
    const watching = (this.#watching = new AbortController());
    const stopListening = onAbort(signal, (reason) => watching.abort(reason));
    try {
      await this.#takeEvents(watching.signal);
      if (this.#failures++ > 0) await pause(this.#backoffMs(maxAfterWatchMs), watching.signal);
    } catch (error) {
      if (!watching.signal.aborted) throw error;
    } finally {
      stopListening();
    }
  }

  async #takeEvents(signal: AbortSignal): Promise<void> {
    const { client, collection } = this.#options;
    const handler = this.#handler;
    let openedAt: number | undefined;
    const onOpen = (): void => {
      openedAt = performance.now();
      handler.onOpen?.();
    };
    const onData = handler.onData?.bind(handler);
    try {
      for await (const events of client.watch(
        { ...collection, signal },
        handler.resourceVersion(),
        onOpen,
        onData,
      ))
        await handler.onEvents(events);
    } finally {
      if (openedAt !== undefined)
        this.#span = performance.now() - openedAt > BRIEF_WATCH_MS ? 'lasting' : 'brief';
      if (this.#span === 'lasting') this.#failures = 0;
      handler.onClose?.();
    }
  }

  #backoffMs(maxMs = this.#options.backoff.maxMs): number {
    return backoff(this.#failures, this.#options.backoff.initialMs, maxMs);
  }
}
