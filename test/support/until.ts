import { setTimeout as delay } from 'node:timers/promises';

/** Repeats `attempt` until it does not throw. Unlike `expect.poll`, it works in hooks and outside vitest. */
export async function until<T>(attempt: () => T | Promise<T>, timeout = 120_000): Promise<T> {
  const deadline = performance.now() + timeout;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await delay(100);
    }
  }
}
