// Signals, the waits that they can end, and the delay between retries.

import { setTimeout as delay } from 'node:timers/promises';
import { ArraySet } from './array-set.ts';
import { memoized } from './memoized.ts';

/**
 * An `AbortController` and its signal in one, for work that is short and frequent. Node takes some 6 µs to make and
 * abort one of its own, which is a large part of such work.
 */
export class Cancellation {
  aborted = false;
  reason: unknown;
  private callbacks: Set<(reason: Error) => void> | undefined;
  private standard: AbortSignal | undefined;

  /** Only the first call counts. */
  abort(reason: unknown): void {
    if (this.aborted) return;
    this.aborted = true;
    this.reason = reason;
    this.callbacks?.forEach((call) => call(reason as Error));
  }

  throwIfAborted(): void {
    if (this.aborted) throw this.reason as Error;
  }

  /** Calls back on a later abort, until the returned function is called. */
  onAbort(callback: (reason: Error) => void): () => void {
    const callbacks = (this.callbacks ??= new Set()).add(callback);
    return () => void callbacks.delete(callback);
  }

  /** The same signal, for code that takes only the standard one. */
  toAbortSignal(): AbortSignal {
    if (this.standard) return this.standard;
    const controller = new AbortController();
    if (this.aborted) controller.abort(this.reason);
    else this.onAbort((reason) => controller.abort(reason));
    return (this.standard = controller.signal);
  }
}

export type Signal = AbortSignal | Cancellation;

/** All who wait for one signal share a listener, because Node warns of a leak at the eleventh. */
const followerOf = memoized((signal: AbortSignal): Cancellation => {
  const follower = new Cancellation();
  signal.addEventListener('abort', () => follower.abort(signal.reason), { once: true });
  return follower;
});

/** Calls back when the signal aborts, until the returned function is called. */
export function onAbort(signal: Signal | undefined, callback: (reason: Error) => void): () => void {
  if (!signal) return () => {};
  return (signal instanceof Cancellation ? signal : followerOf(signal)).onAbort(callback);
}

/** Stops waiting when a signal aborts. The work goes on, since others may be waiting for it too. */
export function unlessAborted<T>(work: Promise<T>, ...signals: (Signal | undefined)[]): Promise<T> {
  return new Promise((resolve, reject) => {
    const stops = signals.map((signal) => onAbort(signal, reject));
    void work.then(resolve, reject).finally(() => stops.forEach((stop) => stop()));
    for (const signal of signals) signal?.throwIfAborted();
  });
}

/** Rejects with the reason when a signal aborts. */
export async function sleep(ms: number, ...signals: (Signal | undefined)[]): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await unlessAborted(new Promise((resolve) => (timer = setTimeout(resolve, ms))), ...signals);
  } finally {
    clearTimeout(timer);
  }
}

/** Ends early, and without an error, when the signal aborts. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await delay(ms, undefined, { signal }).catch(() => {});
}

/** Doubles with each failure, and is spread over its upper half so that retries do not bunch. */
export function backoff(failures: number, initial: number, max: number): number {
  return Math.min(initial * 2 ** (failures - 1), max) * (0.5 + Math.random() / 2);
}

/** Whether the work settled within `ms`. It goes on either way. */
export async function settlesWithin(work: Promise<unknown>, ms: number): Promise<boolean> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<boolean>((resolve) => (timer = setTimeout(resolve, ms, false)));
  const settled = Promise.allSettled([work]).then(() => true);
  return Promise.race([settled, late]).finally(() => clearTimeout(timer));
}

/** Work that is under way, for a shutdown to wait for, like Go's `sync.WaitGroup`. */
export class WaitGroup {
  private readonly pending = new ArraySet<Promise<unknown>>();

  get isIdle(): boolean {
    return this.pending.size === 0;
  }

  /** The result settles as `work` does, once that no longer counts. The caller must handle its rejection. */
  add<T>(work: Promise<T>): Promise<T> {
    const counted = work.finally(() => this.pending.delete(counted));
    this.pending.add(counted);
    return counted;
  }

  /** Resolves once all work has settled, including what is added meanwhile. It never rejects. */
  async wait(): Promise<void> {
    while (!this.isIdle) await Promise.allSettled(this.pending);
  }
}
