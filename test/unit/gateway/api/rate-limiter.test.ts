import { afterEach, expect, it, vi } from 'vitest';
import { RateLimiter } from '../../../../worker/gateway/api/rate-limiter.ts';

afterEach(() => void vi.useRealTimers());

it("refills each key's rate limit with time, apart from the others", () => {
  vi.useFakeTimers();
  const limiter = new RateLimiter({ burst: 2, rate: 1 });
  expect(['a', 'a', 'a', 'b'].map((who) => limiter.tryTake(who))).toEqual([true, true, false, true]);
  vi.advanceTimersByTime(1100);
  expect([limiter.tryTake('a'), limiter.tryTake('a')]).toEqual([true, false]);
});
