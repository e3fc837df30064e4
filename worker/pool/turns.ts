// Locks are renewed by a timer, which cannot fire while answers are being handled. Without a limit, all the answers that
// have arrived would be handled in one turn of the event loop, each with the work that its function does next.
import type { ObjectSource } from '../model/object-source.ts';
import type { Send } from '../reconcile/writer.ts';

/** How long runs may be resumed before timers and sockets are served again. */
const SLICE_MS = 20;
/** So many are resumed between two looks at the clock, and their next commands to Redis share a write. */
const GROUP = 4;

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

/** Passes an answer on in order of arrival, once the event loop has time for it. */
function inTurn<T>(answer: T): Promise<T> {
  return new Promise((resolve) => {
    if ((groups.at(-1)?.length ?? GROUP) === GROUP) {
      groups.push([]);
      setImmediate(resumeGroup);
    }
    groups.at(-1)!.push(() => resolve(answer));
  });
}

export function readingInTurn(source: ObjectSource): ObjectSource {
  return {
    get: (kind, key) => source.get(kind, key).then(inTurn),
    list: (query) => source.list(query).then(inTurn),
  };
}

export function sendingInTurn(send: Send): Send {
  return (request, current) => send(request, current).then(inTurn);
}
