import { setTimeout as delay } from 'node:timers/promises';

/**
 * Repeats `attempt` until it does not throw. Unlike `expect.poll`, it works in hooks and outside vitest. The pause is a
 * tenth of the time waited, from 100 to 500 ms, so that a long wait leaves the CPU to what it waits for.
 */
export async function until<T>(attempt: () => T | Promise<T>, timeout = 120_000): Promise<T> {
  const startedAt = performance.now();
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      const waited = performance.now() - startedAt;
      if (waited > timeout) throw error;
      await delay(Math.min(500, Math.max(100, waited / 10)));
    }
  }
}
