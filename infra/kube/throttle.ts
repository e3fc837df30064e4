// Client-side limits on the requests to one cluster: how many are in flight, how many go each second, and a hold on
// all of them after a 429 or a Retry-After.

import { type Rate, Semaphore, TokenBucket } from '../primitives/limiters.ts';
import { type Signal, sleep } from '../primitives/waiting.ts';

/** What one process may ask of one cluster. `rate` may be Infinity. A watch counts until it is open. */
export interface Limits extends Rate {
  inFlight: number;
}

/** A single cluster has nobody to share with, and its API server has flow control of its own. */
export const DEFAULT_LIMITS: Limits = { rate: Infinity, burst: 400, inFlight: 100 };
export const FLEET_LIMITS: Limits = { ...DEFAULT_LIMITS, rate: 200 };

/** Added at random to a wait that the server asked for, so that the waiters do not all return in the same instant. */
export const JITTER_MS = 250;

export class Throttle {
  private readonly inFlight = new Semaphore(0);
  private readonly tokens: TokenBucket;
  private heldUntil = 0;

  constructor(
    limits: Partial<Limits> | undefined,
    private readonly closed: AbortSignal,
  ) {
    this.tokens = new TokenBucket({ rate: 0, burst: limits?.burst ?? DEFAULT_LIMITS.burst });
    this.setLimits(limits);
  }

  /** A limit that is not given goes back to its default. */
  setLimits({ rate, burst, inFlight }: Partial<Limits> = {}): void {
    this.tokens.setRate({ rate: rate ?? DEFAULT_LIMITS.rate, burst: burst ?? DEFAULT_LIMITS.burst });
    this.inFlight.setLimit(inFlight ?? DEFAULT_LIMITS.inFlight);
  }

  /** Lets no request start for `ms`. */
  hold(ms: number): void {
    this.heldUntil = Math.max(this.heldUntil, performance.now() + ms);
  }

  /** Calls `send` once the limits allow it: in the same turn of the event loop if nothing has to be waited for. */
  async run<T>(signal: Signal | undefined, send: () => Promise<T>): Promise<T> {
    const queued = this.inFlight.acquire(signal);
    if (queued) await queued;
    try {
      this.closed.throwIfAborted();
      while (performance.now() < this.heldUntil)
        await sleep(this.heldUntil - performance.now() + Math.random() * JITTER_MS, signal, this.closed);
      const waitMs = this.tokens.reserve();
      if (waitMs > 0) {
        await sleep(waitMs, signal, this.closed).catch((error: unknown) => {
          this.tokens.refund();
          throw error;
        });
      }
      return await send();
    } finally {
      this.inFlight.release();
    }
  }
}
