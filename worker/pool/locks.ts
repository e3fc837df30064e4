// What a run must hold in order to write: the lock on its key, and any leases that its function has taken. Both expire
// in Redis unless they are renewed, and both expire here a little sooner, by this process's own clocks. So a worker that
// is cut off or frozen has stopped writing before Redis gives its key or lease to another.
import { ArraySet } from '../../infra/primitives/array-set.ts';
import { Cancellation, type Signal, WaitGroup } from '../../infra/primitives/waiting.ts';
import { RedisUnreachableError } from '../../infra/redis/outage-log.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { NewResult } from '../model/leases.ts';
import { uniqueToken } from '../model/token.ts';
import type { LeaseStore } from '../reconcile/run-resources.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import { LOCK_MS } from '../store/constants.ts';
import type { HeldLeases, LeaseCall, LeaseUpkeep, LeaseWaiter } from '../store/leases/leases.ts';
import type { Store } from '../store/store.ts';
import type { HeldKey, Workqueue } from '../store/workqueue/workqueue.ts';
import type { Sweeper } from './sweeper.ts';

const TICK_MS = 100;
const RENEW_AFTER_MS = 400;
/** The lock ends here before it does in Redis, in case the two clocks run at different rates. */
const LOCAL_LIFE_MS = LOCK_MS - 100;
/** By then a ticket that was lost on its way is due to be sent again. */
const TICKET_MS = 1000;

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
  /** By `performance.now()`, when Redis was last asked for it. */
  askedAt: number;
  /** The run's leases, without which it may not write either. */
  readonly leases = new Set<{ confirmedAt: Moment }>();
  private readonly abort = new Cancellation();
  readonly signal: Signal = this.abort;

  constructor(
    readonly workqueue: Workqueue,
    readonly held: HeldKey,
    public confirmedAt: Moment,
  ) {
    this.askedAt = confirmedAt.monotonic;
  }

  get expired(): boolean {
    return ageOf(this.confirmedAt) >= LOCAL_LIFE_MS;
  }

  /**
   * Throws unless a write may start now, and gives the milliseconds for which that holds without a renewal. It reads the
   * clock, since timers do not run in a stopped process.
   */
  check(): number {
    this.abortIfExpired();
    this.signal.throwIfAborted();
    let oldestMs = ageOf(this.confirmedAt);
    for (const { confirmedAt } of this.leases) oldestMs = Math.max(oldestMs, ageOf(confirmedAt));
    return LOCAL_LIFE_MS - oldestMs;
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
  private readonly locks = new ArraySet<Lock>();
  private timer: NodeJS.Timeout | undefined;
  private closing: string | undefined;

  get size(): number {
    return this.locks.size;
  }

  keep(lock: Lock): void {
    this.timer ??= setInterval(() => this.tick(), TICK_MS);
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
    this.timer = undefined;
  }

  private tick(): void {
    if (this.locks.size === 0) return this.close();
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
    for (const [i, renewal] of (await workqueue.renew(held).catch(() => [])).entries()) {
      const lock = locks[i]!;
      if (renewal === 'lost') lock.interrupt('the lock on this key was lost');
      else lock.confirmedAt = askedAt;
      if (renewal === 'overruled')
        lock.interrupt("another process has heard that the cluster's mode changed");
    }
  }
}

/** Leases as their holder sees them. Like the key's lock, they count from when Redis was asked. */
interface LeaseHold extends HeldLeases {
  lock: Lock;
  confirmedAt: Moment;
}

function unsynced(error: unknown): never {
  throw new NotSyncedError(`Redis cannot tell of leases and shared results: ${messageOf(error)}`);
}

/** Renews this worker's leases, and enqueues the keys whose turn has come. With no holder or waiter, it is silent. */
export class LeaseKeeper {
  private readonly holds = new Set<LeaseHold>();
  private readonly pending = new WaitGroup();
  private readonly timer = setInterval(() => this.tick(), RENEW_AFTER_MS);
  private isContended = true;
  private isRenewing = false;
  private seenDepartures = 0;

  constructor(
    private readonly store: Store,
    private readonly sweeper: Sweeper,
    private readonly log: Logger,
  ) {}

  /** The lease store of the run that holds `lock`. */
  storeFor(cluster: string, lock: Lock): LeaseStore {
    const { leases } = this.store;
    return {
      acquire: async (wanted, mayWait) => {
        const [id, confirmedAt] = [uniqueToken(), moment()];
        const waiter = { cluster, key: lock.held.key };
        const [answer, upkeep] = await leases.acquire({ id, waiter, mayWait, wanted }).catch(unsynced);
        void this.follow(upkeep);
        if (answer.state !== 'held') return answer;
        const hold = { id, epoch: answer.epoch, names: wanted.map(({ name }) => name), lock, confirmedAt };
        this.holds.add(hold);
        lock.leases.add(hold);
        lock.abortIfExpired();
        return { state: 'held', id, release: (result) => this.release(hold, result) };
      },
      read: (name) => leases.readResult(name).catch(unsynced),
      isHeld: async (id) => (await leases.isHeld(id).catch(unsynced)) ?? unsynced('it has just lost data'),
    };
  }

  /** Takes a key out of the queues of these leases. If Redis fails, the key just runs once more at its turn. */
  async withdraw(waiter: LeaseWaiter, names: string[]): Promise<void> {
    const calls = names.map((lease): [LeaseCall, boolean] => [{ ...waiter, lease }, false]);
    await this.store.leases.endCalls(calls).then(
      (upkeep) => this.follow(upkeep),
      (error: unknown) => this.postpone(error),
    );
  }

  async close(): Promise<void> {
    clearInterval(this.timer);
    await this.pending.wait();
  }

  /** Resolves once the next waiters are due, so that a drain sees them. If Redis fails, the leases run out. */
  private async release(hold: LeaseHold, result?: NewResult): Promise<void> {
    if (!this.holds.delete(hold)) return;
    hold.lock.leases.delete(hold);
    await this.store.leases.release(hold, result).then(
      (upkeep) => this.follow(upkeep),
      (error: unknown) => {
        const level = error instanceof RedisUnreachableError ? 'debug' : 'warn';
        this.log[level](`a lease was left to run out: ${messageOf(error)}`);
      },
    );
  }

  private tick(): void {
    // A worker that has gone may have left waiters behind.
    this.isContended ||= this.seenDepartures < this.sweeper.departures;
    this.seenDepartures = this.sweeper.departures;
    if (this.isRenewing || (this.holds.size === 0 && !this.isContended)) return;
    this.isRenewing = true;
    void this.track(this.renew().finally(() => (this.isRenewing = false)));
  }

  private async renew(): Promise<void> {
    const [holds, askedAt] = [[...this.holds], moment()];
    const [kept, upkeep] = await this.store.leases.renew(holds);
    for (const [i, hold] of holds.entries()) {
      if (kept[i]) hold.confirmedAt = askedAt;
      else if (this.holds.has(hold)) hold.lock.interrupt('a lease was lost');
    }
    void this.follow(upkeep);
  }

  private follow({ calls, isContended }: LeaseUpkeep): Promise<void> {
    this.isContended = isContended;
    return calls.length > 0 ? this.track(this.deliver(calls)) : Promise.resolve();
  }

  /** A call tells a waiting key that its lease is free. One that cannot be delivered stays in Redis, and is retried. */
  private async deliver(calls: LeaseCall[]): Promise<void> {
    const { store } = this;
    const clusters = [...new Set(calls.map(({ cluster }) => cluster))];
    const deliveries = clusters.map(async (cluster) => {
      const its = calls.filter((call) => call.cluster === cluster);
      const coming = await store.dataOf(cluster).workqueue.enqueueCalled(its);
      if (store.cluster(cluster)) this.sweeper.loop.syncs.syncWithin(cluster, TICKET_MS);
      const answers = its.map((call, i): [LeaseCall, boolean] => [call, coming[i]!]);
      await this.follow(await store.leases.endCalls(answers));
    });
    await Promise.all(deliveries.map((delivery) => this.track(delivery)));
  }

  private track(work: Promise<void>): Promise<void> {
    return this.pending.add(work.catch((error: unknown) => this.postpone(error)));
  }

  private postpone(error: unknown): void {
    this.log.debug(`leases postponed: ${messageOf(error)}`);
  }
}
