// Keeps runs from starving the event loop. Locks are renewed by a timer, which cannot fire while answers are being
// handled. Without a limit, all the answers that have arrived would be handled in one turn of the event loop, each with
// the work that its function does next.

/** How long runs may be resumed before timers and sockets are served again. */
const SLICE_MS = 20;
/** So many are resumed between two looks at the clock, and their next commands to Redis share a write. */
const GROUP_SIZE = 4;

const groups: (() => void)[][] = [];
let sliceEndsAt: number | undefined;

/** Node finishes the promise callbacks of one immediate before it starts the next, so each sees the time spent. */
function resumeGroup(): void {
  if (sliceEndsAt === undefined) {
    sliceEndsAt = performance.now() + SLICE_MS;
    setImmediate(() => (sliceEndsAt = undefined));
  } else if (performance.now() > sliceEndsAt) {
    return void setImmediate(resumeGroup);
  }
  for (const resume of groups.shift()!) resume();
}

/** Passes an answer on to a run, in order of arrival, once the event loop has time for it. */
export function yielding<T>(answer: T): Promise<T> {
  return new Promise((resolve) => {
    if ((groups.at(-1)?.length ?? GROUP_SIZE) === GROUP_SIZE) {
      groups.push([]);
      setImmediate(resumeGroup);
    }
    groups.at(-1)!.push(() => resolve(answer));
  });
}
