import { LOCK_MS } from '../store/constants.ts';
import type { HeldKey, Workqueue } from '../store/workqueue/workqueue.ts';

const TICK_MS = 100;
export const RENEW_AFTER_MS = 400;
/** The lock ends here before it does in Redis, in case the two clocks run at different rates. */
const LOCAL_LIFE_MS = LOCK_MS - 100;

/** Both clocks: the monotonic one stands still while a machine is suspended, and the wall clock can be set back. */
export interface Moment {
  monotonic: number;
  wall: number;
}

export function moment(): Moment {
  return { monotonic: performance.now(), wall: Date.now() };
}

function ageOf({ monotonic, wall }: Moment): number {
  return Math.max(performance.now() - monotonic, Date.now() - wall);
}

/** A key's lock as its holder sees it. It counts from when Redis was asked, not from when Redis answered. */
export class Lock {
  confirmedAt: Moment;
  /** By `performance.now()`, when Redis was last asked for it. */
  askedAt: number;
  /** The run's leases, without which it may not write either. */
  readonly leases = new Set<{ confirmedAt: Moment }>();
  private readonly abort = new AbortController();
  readonly signal: AbortSignal = this.abort.signal;

  constructor(
    readonly workqueue: Workqueue,
    readonly held: HeldKey,
    askedAt: Moment,
  ) {
    this.confirmedAt = askedAt;
    this.askedAt = askedAt.monotonic;
  }

  get age(): number {
    return ageOf(this.confirmedAt);
  }

  get expired(): boolean {
    return this.age >= LOCAL_LIFE_MS;
  }

  /** Throws unless a write may start now. It reads the clock, since timers do not run in a stopped process. */
  check(): void {
    this.abortIfExpired();
    this.signal.throwIfAborted();
  }

  abortIfExpired(): void {
    if (this.expired) this.interrupt('the lock on this key could not be renewed in time');
    for (const { confirmedAt } of this.leases) {
      if (ageOf(confirmedAt) >= LOCAL_LIFE_MS) this.interrupt('a lease could not be renewed in time');
    }
  }

  interrupt(reason: string): void {
    if (!this.signal.aborted) this.abort.abort(new Error(reason));
  }
}

/**
 * Renews this worker's locks, one script for each cluster. A renewal does not wait for the answer to the last one,
 * which may be behind large reads on the connection. If it did, a lock would have to outlast two such delays.
 */
export class LockKeeper {
  private readonly locks = new Set<Lock>();
  private readonly timer = setInterval(() => this.tick(), TICK_MS);
  private closing: string | undefined;

  keep(lock: Lock): void {
    this.locks.add(lock);
    if (this.closing) lock.interrupt(this.closing);
  }

  forget(lock: Lock): void {
    this.locks.delete(lock);
  }

  /** Interrupts every run, also those whose lock is still on its way. */
  interruptAll(reason: string): void {
    this.closing = reason;
    for (const lock of this.locks) lock.interrupt(reason);
  }

  close(): void {
    clearInterval(this.timer);
  }

  private tick(): void {
    const due = new Map<Workqueue, Lock[]>();
    for (const lock of this.locks) {
      lock.abortIfExpired();
      if (performance.now() - lock.askedAt < RENEW_AFTER_MS || lock.expired) continue;
      if (!due.has(lock.workqueue)) due.set(lock.workqueue, []);
      due.get(lock.workqueue)!.push(lock);
    }
    for (const [workqueue, locks] of due) void this.renew(workqueue, locks);
  }

  private async renew(workqueue: Workqueue, locks: Lock[]): Promise<void> {
    const askedAt = moment();
    for (const lock of locks) lock.askedAt = askedAt.monotonic;
    const held = locks.map((lock) => lock.held);
    const kept = await workqueue.renew(held).catch(() => undefined);
    for (const [i, lock] of locks.entries()) {
      if (kept?.[i]) lock.confirmedAt = askedAt;
      else if (kept) lock.interrupt('the lock on this key was lost');
    }
  }
}
