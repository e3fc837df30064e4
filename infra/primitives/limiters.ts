// The two limiters on which all others are built: a semaphore bounds how much goes on at once, and a token bucket
// bounds how often. Neither keeps a timer, so neither needs to be closed.

import { onAbort, type Signal } from './waiting.ts';

/** Urgent waiters may never stop coming, so after this many in a row one of the others has a turn. */
const MAX_OVERTAKES = 3;

/** Hands out permits, first come first served, and most to the urgent. Whoever gets one must `release` it exactly once. */
export class Semaphore {
  readonly #urgent = new Set<() => void>();
  readonly #others = new Set<() => void>();
  #limit: number;
  #held = 0;
  #overtakes = 0;

  /** A permit is free while fewer than `limit` are held. The limit may be a fraction, or Infinity. */
  constructor(limit: number) {
    this.#limit = limit;
  }

  /** A higher limit admits waiters at once. A lower one takes no permit back, and holds as permits are released. */
  setLimit(limit: number): void {
    this.#limit = limit;
    this.#admitWaiters();
  }

  /**
   * Takes a permit. It returns a promise only if it has to wait, so the usual case costs no turn of the event loop.
   * If the signal has aborted it throws the reason, or rejects with it while waiting, and no permit is held.
   */
  acquire(signal?: Signal, isUrgent = false): Promise<void> | undefined {
    signal?.throwIfAborted();
    if (this.#held < this.#limit) {
      this.#held++;
      return undefined;
    }
    const waiters = isUrgent ? this.#urgent : this.#others;
    return new Promise((resolve, reject) => {
      const admit = (): void => {
        stopListening();
        resolve();
      };
      const stopListening = onAbort(signal, (reason) => {
        waiters.delete(admit);
        reject(reason);
      });
      waiters.add(admit);
    });
  }

  /** Takes a permit even beyond the limit, for work that is already under way and cannot wait. */
  forceAcquire(): void {
    this.#held++;
  }

  release(): void {
    this.#held--;
    this.#admitWaiters();
  }

  #admitWaiters(): void {
    while (this.#held < this.#limit) {
      const isUrgentTurn =
        this.#urgent.size > 0 && (this.#others.size === 0 || this.#overtakes < MAX_OVERTAKES);
      this.#overtakes = isUrgentTurn && this.#others.size > 0 ? this.#overtakes + 1 : 0;
      const waiters = isUrgentTurn ? this.#urgent : this.#others;
      const [admit] = waiters;
      if (!admit) return;
      waiters.delete(admit);
      this.#held++;
      admit();
    }
  }
}

export interface Rate {
  /** Tokens added each second. */
  rate: number;
  /** The most tokens that the bucket holds. */
  burst: number;
}

/** A bucket that starts full and refills at a steady rate. Its three ways to take differ only when tokens are short. */
export class TokenBucket {
  #rate: Rate;
  /** Negative while reservations wait for their tokens. */
  #tokens: number;
  #filledAt = performance.now();

  constructor(rate: Rate) {
    this.#rate = rate;
    this.#tokens = rate.burst;
  }

  /** Keeps the tokens that are in the bucket, and the reservations. */
  setRate(rate: Rate): void {
    this.#rate = rate;
  }

  /** Takes a token if there is a whole one, and says whether it did. */
  tryTake(): boolean {
    if (this.#refill() < 1) return false;
    this.#tokens--;
    return true;
  }

  /** Takes a token, if need be one that is yet to come. Returns the milliseconds to wait before using it. */
  reserve(): number {
    if (this.#rate.rate === Infinity) return 0;
    this.#tokens = this.#refill() - 1;
    return Math.max(0, (-this.#tokens * 1000) / this.#rate.rate);
  }

  /** Takes `count` tokens, or as many as there are. Returns how many are left. */
  drain(count: number): number {
    return (this.#tokens = Math.max(0, this.#refill() - count));
  }

  /** Gives back a token that was taken or reserved and not used. */
  refund(): void {
    this.#tokens++;
  }

  #refill(): number {
    const { rate, burst } = this.#rate;
    const now = performance.now();
    const added = rate === Infinity ? rate : ((now - this.#filledAt) * rate) / 1000;
    this.#filledAt = now;
    return (this.#tokens = Math.min(burst, this.#tokens + added));
  }
}
