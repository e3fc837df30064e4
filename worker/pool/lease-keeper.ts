import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { LeaseRequest, NewResult } from '../model/leases.ts';
import { uniqueToken } from '../model/token.ts';
import type { HeldLeases, LeaseAnswer, LeaseCall, LeaseUpkeep, LeaseWaiter } from '../store/leases/leases.ts';
import type { Store } from '../store/store.ts';
import { type Lock, type Moment, moment, RENEW_AFTER_MS } from './locks.ts';

/** Leases as their holder sees them. Like the key's lock, they count from when Redis was asked. */
export interface Hold extends HeldLeases {
  lock: Lock;
  confirmedAt: Moment;
}

export interface LeaseKeeperSetup {
  store: Store;
  log: Logger;
  /** Has a cluster swept within `ms`. */
  syncWithin(cluster: string, ms: number): void;
}

/** By then a ticket that was lost on its way is due to be sent again. */
const TICKET_MS = 1000;

/** Renews this worker's leases, and wakes the keys whose turn has come. With no holder or waiter it asks Redis nothing. */
export class LeaseKeeper {
  private readonly holds = new Set<Hold>();
  private readonly pending = new Set<Promise<void>>();
  private readonly timer = setInterval(() => this.tick(), RENEW_AFTER_MS);
  private isContended = true;
  private isRenewing = false;

  constructor(private readonly setup: LeaseKeeperSetup) {}

  /** Looks for waiters that another worker may have left behind. */
  look(): void {
    this.isContended = true;
  }

  async acquire(
    lock: Lock,
    request: { waiter: LeaseWaiter; mayWait: boolean; wanted: LeaseRequest[] },
  ): Promise<Exclude<LeaseAnswer, { state: 'held' }> | { state: 'held'; hold: Hold }> {
    const [id, confirmedAt] = [uniqueToken(), moment()];
    const [answer, upkeep] = await this.setup.store.leases.acquire({ ...request, id });
    void this.follow(upkeep);
    if (answer.state !== 'held') return answer;
    const names = request.wanted.map(({ name }) => name);
    const hold: Hold = { id, epoch: answer.epoch, names, lock, confirmedAt };
    this.holds.add(hold);
    lock.leases.add(hold);
    return { state: 'held', hold };
  }

  /** Resolves once the next waiters are due, so that a drain sees them. If Redis fails, the leases run out. */
  async release(hold: Hold, result?: NewResult): Promise<void> {
    if (!this.holds.delete(hold)) return;
    hold.lock.leases.delete(hold);
    await this.setup.store.leases.release(hold, result).then(
      (upkeep) => this.follow(upkeep),
      (error: unknown) => this.setup.log.warn(`a lease was left to run out: ${messageOf(error)}`),
    );
  }

  /** Gives up a key's turns and places. If Redis fails, it is called in vain. */
  async withdraw(waiter: LeaseWaiter, names: string[]): Promise<void> {
    const calls = names.map((lease): [LeaseCall, boolean] => [{ ...waiter, lease }, false]);
    await this.setup.store.leases.endCalls(calls).then(
      (upkeep) => this.follow(upkeep),
      (error: unknown) => this.postpone(error),
    );
  }

  async close(): Promise<void> {
    clearInterval(this.timer);
    while (this.pending.size > 0) await Promise.all(this.pending);
  }

  private tick(): void {
    if (this.isRenewing || (this.holds.size === 0 && !this.isContended)) return;
    this.isRenewing = true;
    void this.track(this.renew().finally(() => (this.isRenewing = false)));
  }

  private async renew(): Promise<void> {
    const [holds, askedAt] = [[...this.holds], moment()];
    const [kept, upkeep] = await this.setup.store.leases.renew(holds);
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

  /** A call to a cluster whose shard is down stays in Redis, to be made again. */
  private async deliver(calls: LeaseCall[]): Promise<void> {
    const { store } = this.setup;
    const clusters = [...new Set(calls.map(({ cluster }) => cluster))];
    const deliveries = clusters.map(async (cluster) => {
      const its = calls.filter((call) => call.cluster === cluster);
      const coming = await store.dataOf(cluster).workqueue.enqueueCalled(its);
      if (store.cluster(cluster)) this.setup.syncWithin(cluster, TICKET_MS);
      const answers = its.map((call, i): [LeaseCall, boolean] => [call, coming[i]!]);
      await this.follow(await store.leases.endCalls(answers));
    });
    await Promise.all(deliveries.map((delivery) => this.track(delivery)));
  }

  private track(work: Promise<void>): Promise<void> {
    const tracked: Promise<void> = work
      .catch((error: unknown) => this.postpone(error))
      .finally(() => this.pending.delete(tracked));
    this.pending.add(tracked);
    return tracked;
  }

  private postpone(error: unknown): void {
    this.setup.log.debug(`leases postponed: ${messageOf(error)}`);
  }
}
