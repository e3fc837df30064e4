import { LRUCache } from 'lru-cache';

/** Keeps answers for a while, and lets callers share one that is on its way. A failure is not kept. */
export class Answers<Value> {
  private readonly recent: LRUCache<string, Promise<Value>>;

  constructor(capacity: number) {
    this.recent = new LRUCache({ max: capacity });
  }

  get(key: string, lifetimeMs: (value: Value) => number, ask: () => Promise<Value>): Promise<Value> {
    const known = this.recent.get(key);
    if (known) return known;
    const answer = ask();
    this.recent.set(key, answer, { ttl: 0 });
    const isCurrent = (): boolean => this.recent.peek(key) === answer;
    answer.then(
      (value) => isCurrent() && this.recent.set(key, answer, { ttl: lifetimeMs(value) }),
      () => isCurrent() && this.recent.delete(key),
    );
    return answer;
  }
}
