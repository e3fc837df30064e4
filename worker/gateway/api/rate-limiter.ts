// A rate limit for each of many callers, in bounded memory.

import { LRUCache } from 'lru-cache';
import { type Rate, TokenBucket } from '../../../infra/primitives/limiters.ts';

const MAX_KEYS = 10_000;

/** A token bucket for each key. A bucket is forgotten once it would be full again. */
export class RateLimiter {
  private readonly buckets = new LRUCache<string, TokenBucket>({ max: MAX_KEYS });

  constructor(private readonly rate: Rate) {}

  /** Takes one of the key's tokens if it has any, and says whether it did. */
  tryTake(key: string): boolean {
    const bucket = this.buckets.get(key) ?? new TokenBucket(this.rate);
    if (!bucket.tryTake()) return false;
    this.buckets.set(key, bucket, { ttl: (this.rate.burst * 1000) / this.rate.rate });
    return true;
  }

  refund(key: string): void {
    this.buckets.get(key)?.refund();
  }
}
