import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import {
  acquireLeases,
  type Answer,
  type Call,
  type HeldLeases,
  type NewResult,
  releaseLeases,
  renewLeases,
  settleCalls,
  type Upkeep,
  type Waiter,
  wakeKeys,
  type Wanted,
} from '../store/leases/leases.ts';
import type { Store } from '../store/store.ts';
import { type Ticket, uniqueToken } from '../store/workqueue/scheduling.ts';
import { type Lock, type Moment, moment, RENEW_AFTER_MS } from './locks.ts';

/** Leases as their holder sees them. Like the key's lock, they count from when Redis was asked. */
export interface Hold extends HeldLeases {
  lock: Lock;
  confirmedAt: Moment;
}

export interface LeaseKeeperSetup {
  store: Store;
  log: Logger;
  send(cluster: string, offers: Ticket[]): void;
  /** Has a cluster swept within `ms`. */
  expect(cluster: string, ms: number): void;
}

/** By then a ticket that was lost on its way is due to be offered again. */
const TICKET_MS = 1000;

/** Renews this worker's leases, and wakes the keys whose turn has come. With no holder or waiter it asks Redis nothing. */
export class LeaseKeeper {
  private readonly setup: LeaseKeeperSetup;
  private readonly holds = new Set<Hold>();
  private readonly pending = new Set<Promise<void>>();
  private readonly timer = setInterval(() => this.tick(), RENEW_AFTER_MS);
  private isContended = true;
  private isRenewing = false;

  constructor(setup: LeaseKeeperSetup) {
    this.setup = setup;
  }

  /** Looks for waiters that another worker may have left behind. */
  look(): void {
    this.isContended = true;
  }

  async acquire(
    lock: Lock,
    request: { waiter: Waiter; mayWait: boolean; wanted: Wanted[] },
  ): Promise<Exclude<Answer, { state: 'held' }> | { state: 'held'; hold: Hold }> {
    const [id, confirmedAt] = [uniqueToken(), moment()];
    const [answer, upkeep] = await acquireLeases(this.setup.store.board, { ...request, id });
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
    await releaseLeases(this.setup.store.board, hold, result).then(
      (upkeep) => this.follow(upkeep),
      (error: unknown) => this.setup.log.warn(`a lease was left to run out: ${messageOf(error)}`),
    );
  }

  /** Gives up a key's turns and places. If Redis fails, it is called in vain. */
  async withdraw(waiter: Waiter, names: string[]): Promise<void> {
    const calls = names.map((name): [Call, boolean] => [{ ...waiter, name }, false]);
    await settleCalls(this.setup.store.board, calls).then(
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
    const [kept, upkeep] = await renewLeases(this.setup.store.board, holds);
    for (const [i, hold] of holds.entries()) {
      if (kept[i]) hold.confirmedAt = askedAt;
      else if (this.holds.has(hold)) hold.lock.interrupt('a lease was lost');
    }
    void this.follow(upkeep);
  }

  private follow({ calls, isContended }: Upkeep): Promise<void> {
    this.isContended = isContended;
    return calls.length > 0 ? this.track(this.deliver(calls)) : Promise.resolve();
  }

  /** A call to a cluster whose shard is down stays in Redis, to be made again. */
  private async deliver(calls: Call[]): Promise<void> {
    const { store } = this.setup;
    const clusters = [...new Set(calls.map(({ cluster }) => cluster))];
    const deliveries = clusters.map(async (cluster) => {
      const its = calls.filter((call) => call.cluster === cluster);
      const [coming, offers] = await wakeKeys(store.keyspaceOf(cluster), its);
      this.setup.send(cluster, offers);
      if (store.cluster(cluster)) this.setup.expect(cluster, TICKET_MS);
      const answers = its.map((call, i): [Call, boolean] => [call, coming[i]!]);
      await this.follow(await settleCalls(store.board, answers));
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
