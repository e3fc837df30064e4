import { onAbort, sleep } from './abort.ts';

/** Limits the requests that one client has under way, and holds all of them back when the server asks. */
export class Throttle {
  readonly #closed: AbortSignal;
  readonly #waiting = new Set<() => void>();
  #free: number;
  #heldUntil = 0;

  constructor(limit: number, closed: AbortSignal) {
    this.#free = limit;
    this.#closed = closed;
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
    if (this.#free > 0) {
      this.#free--;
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

  leave(): void {
    const [next] = this.#waiting;
    if (next) {
      this.#waiting.delete(next);
      next();
    } else {
      this.#free++;
    }
  }
}
