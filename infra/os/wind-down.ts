// The grace periods of child programs that have been asked to stop. A process that is shutting down waits for them,
// since its exit would kill the programs.

const deadlines = new Set<{ at: number }>();
let lastEnd = -Infinity;

/** Starts a grace period of `ms`. Call the result when the program is gone. */
export function allowWindDown(ms: number): () => void {
  const deadline = { at: performance.now() + ms };
  deadlines.add(deadline);
  return () => {
    deadlines.delete(deadline);
    lastEnd = performance.now();
  };
}

/** When the last grace period ended or will end, by `performance.now()`. */
export function windDownEnd(): number {
  return Math.max(lastEnd, ...[...deadlines].map(({ at }) => at));
}
