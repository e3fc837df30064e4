import { setTimeout as delay } from 'node:timers/promises';

/** Ends early, and without an error, when the signal aborts. */
export async function pause(ms: number, signal?: AbortSignal): Promise<void> {
  await delay(ms, undefined, { signal }).catch(() => {});
}

/** Doubles with each failure, and is spread over its upper half so that retries do not bunch. */
export function backoff(failures: number, initial: number, max: number): number {
  return Math.min(initial * 2 ** (failures - 1), max) * (0.5 + Math.random() / 2);
}

/** Whether the work settled within `ms`. It goes on either way. */
export async function settlesWithin(work: Promise<unknown>, ms: number): Promise<boolean> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<boolean>((resolve) => (timer = setTimeout(resolve, ms, false)));
  const settled = Promise.allSettled([work]).then(() => true);
  return Promise.race([settled, late]).finally(() => clearTimeout(timer));
}
