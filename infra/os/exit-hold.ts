// Keeps the process alive for short work that must not be cut off halfway.

const SIGNALS = ['SIGINT', 'SIGTERM'] as const;

/** Each piece of work, with the signal that its owner gave. */
const holds = new Map<Promise<unknown>, AbortSignal>();
let interrupted = new AbortController();

/**
 * Runs `work`, and puts off until its end a SIGINT or SIGTERM that would kill the process. Its signal aborts then, or
 * with `closed`, so that it can leave out what it has not begun.
 */
export async function holdingExit<T>(
  closed: AbortSignal,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const working = Promise.resolve(AbortSignal.any([closed, interrupted.signal])).then(work);
  if (holds.size === 0) for (const name of SIGNALS) process.prependListener(name, putOff);
  holds.set(working, closed);
  try {
    return await working;
  } finally {
    holds.delete(working);
    if (holds.size === 0) {
      for (const name of SIGNALS) process.off(name, putOff);
      if (interrupted.signal.aborted) process.kill(process.pid, interrupted.signal.reason as NodeJS.Signals);
      interrupted = new AbortController();
    }
  }
}

/** Resolves once no work holds the exit, or none that was begun with `closed`. */
export async function holdsEnded(closed?: AbortSignal): Promise<void> {
  for (const [working, owner] of holds) if (!closed || owner === closed) await working.catch(() => {});
}

/** A process with a handler of its own stops in its own way. */
function putOff(name: NodeJS.Signals): void {
  if (process.listenerCount(name) === 1) interrupted.abort(name);
}
