// Waits that an AbortSignal can end, and the delay between retries.

import { setTimeout as delay } from 'node:timers/promises';

const callbacksBySignal = new WeakMap<AbortSignal, Set<(reason: Error) => void>>();

/**
 * Calls back when the signal aborts, until the returned function is called. The callers share one listener, because
 * Node warns of a leak at the eleventh.
 */
export function onAbort(signal: AbortSignal | undefined, callback: (reason: Error) => void): () => void {
  if (!signal) return () => {};
  const callbacks = callbacksBySignal.get(signal) ?? listenTo(signal);
  callbacks.add(callback);
  return () => void callbacks.delete(callback);
}

function listenTo(signal: AbortSignal): Set<(reason: Error) => void> {
  const callbacks = new Set<(reason: Error) => void>();
  callbacksBySignal.set(signal, callbacks);
  signal.addEventListener('abort', () => callbacks.forEach((call) => call(signal.reason as Error)), {
    once: true,
  });
  return callbacks;
}

/** Stops waiting when a signal aborts. The work goes on, since others may be waiting for it too. */
export function unlessAborted<T>(work: Promise<T>, ...signals: (AbortSignal | undefined)[]): Promise<T> {
  return new Promise((resolve, reject) => {
    const stops = signals.map((signal) => onAbort(signal, reject));
    void work.then(resolve, reject).finally(() => stops.forEach((stop) => stop()));
    for (const signal of signals) signal?.throwIfAborted();
  });
}

/** Rejects with the reason when a signal aborts. */
export async function sleep(ms: number, ...signals: (AbortSignal | undefined)[]): Promise<void> {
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
  private readonly pending = new Set<Promise<unknown>>();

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
