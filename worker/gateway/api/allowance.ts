import { LRUCache } from 'lru-cache';

const MOST_SPENDERS = 10_000;

/** A token bucket for each of many spenders. */
export class Allowance {
  private readonly buckets = new LRUCache<string, { left: number; at: number }>({ max: MOST_SPENDERS });
  private readonly burst: number;
  private readonly perMs: number;

  constructor({ burst, perSecond }: { burst: number; perSecond: number }) {
    this.burst = burst;
    this.perMs = perSecond / 1000;
  }

  /** False, and nothing is spent, when nothing is left. */
  spend(spender: string): boolean {
    return this.add(spender, -1);
  }

  refund(spender: string): void {
    this.add(spender, 1);
  }

  private add(spender: string, amount: number): boolean {
    const at = performance.now();
    const bucket = this.buckets.get(spender) ?? { left: this.burst, at };
    const left = Math.min(this.burst, bucket.left + (at - bucket.at) * this.perMs) + amount;
    if (left < 0) return false;
    this.buckets.set(spender, { left, at }, { ttl: this.burst / this.perMs });
    return true;
  }
}
