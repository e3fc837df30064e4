// Bounds the memory that one server's answers take together, however many of them are under way.

import { ConnectionError } from './errors.ts';

/** One answer's part of a budget. */
export interface BudgetShare {
  /** Sets its size. Throws if the budget has no room for that. */
  resize(bytes: number): void;
  /** Gives its bytes back for good. */
  release(): void;
}

export class ByteBudget {
  #used = 0;

  constructor(
    private readonly limit: number,
    private readonly server: () => string,
  ) {}

  share(): BudgetShare {
    let size = 0;
    let isReleased = false;
    return {
      resize: (bytes) => {
        if (isReleased) return;
        if (this.#used - size + bytes > this.limit) {
          const problem = `The answers under way from ${this.server()} are over ${this.limit / 2 ** 20} MiB together`;
          throw new ConnectionError('broken', problem);
        }
        this.#used += bytes - size;
        size = bytes;
      },
      release: () => {
        this.#used -= size;
        [size, isReleased] = [0, true];
      },
    };
  }
}
