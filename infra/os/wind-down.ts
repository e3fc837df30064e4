// Programs that were asked to stop and have time to do so. A stopping process must not exit under them.
const deadlines = new Set<{ at: number }>();
let lastEnd = -Infinity;

/** Call the result when the program is gone. */
export function allowWindDown(ms: number): () => void {
  const deadline = { at: performance.now() + ms };
  deadlines.add(deadline);
  return () => {
    deadlines.delete(deadline);
    lastEnd = performance.now();
  };
}

/** When the last of them ended or has to, by `performance.now()`. */
export function windDownEnd(): number {
  return Math.max(lastEnd, ...[...deadlines].map(({ at }) => at));
}
