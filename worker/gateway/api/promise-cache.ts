// A cache of asynchronous reads. Callers share a read that is in flight, its result is kept for a while, and a
// failure is not kept.

import { LRUCache } from 'lru-cache';

export class PromiseCache<Value> {
  private readonly entries: LRUCache<string, Promise<Value>>;

  /** `ttlOf` gives the milliseconds for which a result is kept, counted from its arrival. */
  constructor(
    capacity: number,
    private readonly ttlOf: (value: Value) => number,
  ) {
    this.entries = new LRUCache({ max: capacity });
  }

  get(key: string, read: () => Promise<Value>): Promise<Value> {
    const cached = this.entries.get(key);
    if (cached) return cached;
    const result = read();
    this.entries.set(key, result, { ttl: 0 });
    const isCurrent = (): boolean => this.entries.peek(key) === result;
    result.then(
      (value) => isCurrent() && this.entries.set(key, result, { ttl: this.ttlOf(value) }),
      () => isCurrent() && this.entries.delete(key),
    );
    return result;
  }
}
