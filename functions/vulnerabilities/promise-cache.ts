interface CacheEntry<T> {
  outcome: Promise<T>;
  expires: number;
}

/** Caches results and failures in this process, each for its own lifetime. Concurrent callers share one attempt. */
export class PromiseCache<T> {
  private readonly entries = new Map<string, CacheEntry<T>>();
  private readonly lifetimes: { success: number; failure: number };
  private readonly capacity: number;

  constructor(lifetimes: { success: number; failure: number }, capacity = 2000) {
    this.lifetimes = lifetimes;
    this.capacity = capacity;
  }

  get(key: string, attempt: () => Promise<T>): Promise<T> {
    const known = this.entries.get(key);
    if (known && known.expires > performance.now()) return known.outcome;
    const entry = { outcome: attempt(), expires: Infinity };
    entry.outcome.then(
      () => (entry.expires = performance.now() + this.lifetimes.success),
      () => (entry.expires = performance.now() + this.lifetimes.failure),
    );
    this.entries.delete(key);
    this.entries.set(key, entry);
    if (this.entries.size > this.capacity) this.entries.delete(this.entries.keys().next().value!);
    return entry.outcome;
  }
}
