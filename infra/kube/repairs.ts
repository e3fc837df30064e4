// Ends a fight with another writer. If the very same write changes an object twice in a row, and is needed again
// within seconds, someone has undone it, and the second is a repair. A few repairs are made at once. After those each
// waits twice as long as the last, and a write that comes too soon is refused, which its caller reports as a failure.
//
// A different write starts the count again, so an object that really changes often is not slowed. The counts stay in
// this process's memory, because a write may hold a Secret's data.

import { digest } from '../primitives/digest.ts';

const FREE_REPAIRS = 10;
const FIRST_WAIT_MS = 1000;
const LONGEST_WAIT_MS = 60_000;
/** A write that has not been needed again for this long has held. */
const HELD_MS = 5000;
/** A repair that was refused and not tried again for this long is no longer needed. */
const FORGET_MS = 2 * LONGEST_WAIT_MS;
/** Writes are counted for at least this many of the latest objects. */
const MOST_OBJECTS = 5000;

export class ContestedError extends Error {
  override readonly name = 'ContestedError';

  /** The wait is not in the message, which would then differ at each attempt. */
  constructor(
    object: string,
    readonly retryAfterMs: number,
  ) {
    super(`Another writer keeps undoing the changes to ${object}, so it is repaired less and less often`);
  }
}

interface LastWrite {
  /** Undefined for the first write in a while, which is taken to be the same as the next. Most have no next. */
  digest: string | undefined;
  repairs: number;
  at: number;
  /** It was undone before it had held, and its repair had to wait. */
  isUndone?: boolean;
}

export interface GuardedWrite {
  /** Names the writer and the object. */
  key: string;
  /** Names the object in the error. */
  object: string;
  /** What the write asks for, without what differs at each attempt. */
  content: () => unknown;
}

export class RepairBackoff {
  #recent = new Map<string, LastWrite>();
  #older = new Map<string, LastWrite>();

  /** Throws `ContestedError` if the write must wait. Otherwise call the result once the write has changed the object. */
  admit({ key, object, content }: GuardedWrite): () => void {
    const known = this.#recent.get(key) ?? this.#older.get(key);
    const age = performance.now() - (known?.at ?? 0);
    const last = age < (known?.isUndone ? FORGET_MS : HELD_MS) ? known : undefined;
    const asked = last && digest(content());
    const repairs = last && (last.digest ?? asked) === asked ? last.repairs + 1 : 0;
    const waitMs = Math.min(FIRST_WAIT_MS * 2 ** (repairs - FREE_REPAIRS - 1), LONGEST_WAIT_MS) - age;
    if (last && repairs > FREE_REPAIRS && waitMs > 0) {
      last.isUndone = true;
      throw new ContestedError(object, Math.ceil(waitMs));
    }
    return () => {
      if (this.#recent.size >= MOST_OBJECTS) [this.#older, this.#recent] = [this.#recent, new Map()];
      this.#recent.set(key, { digest: asked, repairs, at: performance.now() });
    };
  }
}
