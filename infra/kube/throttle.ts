import { onAbort, sleep } from '../primitives/waiting.ts';

/** What one process may ask of one cluster. A watch counts until it is open. */
export interface Limits {
  /** Requests a second, or Infinity. */
  rate: number;
  /** Requests that may go at once after a quiet time. */
  burst: number;
  inFlight: number;
}

/** A single cluster has nobody to share with, and its API server has flow control of its own. */
export const DEFAULT_LIMITS: Limits = { rate: Infinity, burst: 400, inFlight: 100 };
export const FLEET_LIMITS: Limits = { ...DEFAULT_LIMITS, rate: 200 };

/** Holds one client's requests to its limits, and holds all of them back when the server asks. */
export class Throttle {
  readonly #closed: AbortSignal;
  readonly #waiting = new Set<() => void>();
  #limits: Limits;
  #inFlight = 0;
  /** Negative by the number of requests that wait for a token. */
  #tokens: number;
  #filledAt = performance.now();
  #heldUntil = 0;

  constructor(limits: Limits, closed: AbortSignal) {
    this.#limits = limits;
    this.#tokens = limits.burst;
    this.#closed = closed;
  }

  setLimits(limits: Limits): void {
    this.#limits = limits;
    this.#admitWaiting();
  }

  get isHeld(): boolean {
    return performance.now() < this.#heldUntil;
  }

  hold(ms: number): void {
    this.#heldUntil = Math.max(this.#heldUntil, performance.now() + ms);
  }

  /** Each waiter adds a little, so that they do not all come back in the same instant. */
  async waitOutHold(signal: AbortSignal | undefined): Promise<void> {
    await sleep(this.#heldUntil - performance.now() + Math.random() * 250, signal, this.#closed);
  }

  /** Takes a place, first come first served. Returns a promise only if it has to wait. */
  enter(signal: AbortSignal | undefined): Promise<void> | undefined {
    signal?.throwIfAborted();
    if (this.#inFlight < this.#limits.inFlight) {
      this.#inFlight++;
      return undefined;
    }
    return new Promise((resolve, reject) => {
      const admit = (): void => {
        stopListening();
        resolve();
      };
      const stopListening = onAbort(signal, (reason) => {
        this.#waiting.delete(admit);
        reject(reason);
      });
      this.#waiting.add(admit);
    });
  }

  /** Takes a token, for a request that has its place. Returns a promise only if it has to wait. */
  pay(signal: AbortSignal | undefined): Promise<void> | undefined {
    const { rate, burst } = this.#limits;
    if (rate === Infinity) return undefined;
    const now = performance.now();
    this.#tokens = Math.min(burst, this.#tokens + ((now - this.#filledAt) * rate) / 1000) - 1;
    this.#filledAt = now;
    if (this.#tokens >= 0) return undefined;
    return sleep((-this.#tokens * 1000) / rate, signal, this.#closed).catch((error: unknown) => {
      this.#tokens++;
      throw error;
    });
  }

  leave(): void {
    this.#inFlight--;
    this.#admitWaiting();
  }

  #admitWaiting(): void {
    for (const admit of this.#waiting) {
      if (this.#inFlight >= this.#limits.inFlight) return;
      this.#waiting.delete(admit);
      this.#inFlight++;
      admit();
    }
  }
}
