import { useLayoutEffect } from 'preact/hooks';
import { type ApiError, call } from './api.ts';
import { Observable, useValue } from './observable.ts';
import { type Params, withQuery } from './route.ts';
import { session } from './session.ts';

const EVERY_MS = 3000;
/** Answers that no view shows are kept, so that going back shows one at once. */
const MOST_KEPT = 50;

/** Neither data nor error before the first answer. Both, while old data outlasts an outage. */
export interface Reading<T> {
  data?: T;
  readAt?: number;
  error?: ApiError;
}

/** One address of the API, read again and again while it is shown. */
class Feed extends Observable<Reading<unknown>> {
  /** Each component that shows it, with how often that one wants it read. */
  readonly readers = new Set<{ every: number }>();
  private timer: ReturnType<typeof setTimeout> | undefined;
  private latest = 0;

  constructor(private readonly path: string) {
    super({});
  }

  async refresh(): Promise<void> {
    clearTimeout(this.timer);
    if (this.readers.size === 0 || document.hidden || feeds.get(this.path) !== this) return;
    const turn = ++this.latest;
    const reading = await call('GET', this.path).then(
      (data) => ({ data, readAt: Date.now() }),
      (error: ApiError) => ({ ...(error.isPassing && this.value), error }),
    );
    // A slow answer must not replace one that was asked for later.
    if (turn !== this.latest) return;
    this.set(reading);
    forgetOldest();
    const wanted = [...this.readers].map(({ every }) => every);
    if (wanted.length === 0) return;
    this.timer = setTimeout(() => void this.refresh(), 'error' in reading ? EVERY_MS : Math.min(...wanted));
  }
}

const feeds = new Map<string, Feed>();

export function refreshAll(): void {
  for (const feed of feeds.values()) void feed.refresh();
}

function forgetOldest(): void {
  for (const [address, { readers }] of feeds) {
    if (readers.size === 0 && feeds.size > MOST_KEPT) feeds.delete(address);
  }
}

document.addEventListener('visibilitychange', refreshAll);
session.subscribe(() => feeds.clear());

/** Follows an address of the API. Components that name the same one share its requests. */
export function usePoll<T>(path: string, query: Params = {}, every = EVERY_MS): Reading<T> {
  const address = withQuery(path, query);
  const feed = feeds.get(address) ?? new Feed(address);
  feeds.set(address, feed);
  useLayoutEffect(() => {
    const reader = { every };
    if (feed.readers.add(reader).size === 1) void feed.refresh();
    return () => void feed.readers.delete(reader);
  }, [feed, every]);
  return useValue(feed) as Reading<T>;
}
