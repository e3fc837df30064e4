// Holds one cluster to its quota. Its commits may grow it up to an allowance, which is a little more than it uses and is
// reserved from its tenant's quota. A commit that needs more asks here, and each sync gives back what is spare.
//
// A cluster that cannot have what it needs is stopped: its mirrors and queues are emptied, as if Redis had lost them.
// After a backoff, or as soon as its quota changes, it is listed again, and runs if it fits.
import { hexDigest } from '../../infra/primitives/digest.ts';
import { streamsOf } from '../model/catalog.ts';
import { type Amounts, amountsOf, overQuotaProblem, type Quota, RESOURCES } from '../model/quota.ts';
import type { Allowance } from '../store/mirror/mirror-writer.ts';
import { SupersededError } from '../store/script.ts';
import type { StoredCluster } from '../store/store.ts';
import { REMOTE_LANE } from '../store/workqueue/lanes.ts';
import type { WatcherDeps } from './deps.ts';

const NOTHING: Amounts = { bytes: 0, keys: 0, withheld: 0 };
/** What an allowance has to spare, beside an eighth of the use: at rest, and once a commit has asked for more. */
const SPARE_AT_REST: Amounts = { bytes: 2 ** 16, keys: 100, withheld: 0 };
const SPARE_IN_GROWTH: Amounts = { bytes: 2 ** 20, keys: 1000, withheld: 0 };
/** No more of its tenant's quota, or what some clusters have to spare would stop another. */
const MOST_SPARE_SHARE = 1 / 1024;
/** A reservation that has not changed is made again this often, in case Redis has lost it. */
const RENEWAL_MS = 60_000;

export class QuotaKeeper implements Allowance {
  /** Undefined for a cluster without a quota. */
  limits: Amounts | undefined;
  /** Reviews take turns, so that the allowance is always that of the last reservation. */
  private reviewing: Promise<unknown> = Promise.resolve();
  /** What the last reservation was made from. */
  private last: { inputs: string; at: number } | undefined;

  constructor(
    private readonly deps: WatcherDeps,
    private cluster: StoredCluster,
  ) {
    this.forget();
  }

  /** Call it when the reservation may be lost or another watcher's. The next commit then asks for one. */
  forget(): void {
    this.limits = this.deps.quotas.covers(this.cluster) ? NOTHING : undefined;
    this.last = undefined;
  }

  async grow(by: Pick<Amounts, 'bytes' | 'keys'>): Promise<void> {
    if (!(await this.review({ ...NOTHING, ...by })))
      throw new SupersededError('the cluster is over its quota');
  }

  /** For the watcher that the cluster falls to. Resolves to the milliseconds until a stopped cluster is tried again. */
  async sync(cluster: StoredCluster, isStopped: boolean): Promise<number | undefined> {
    this.cluster = cluster;
    const { quotas } = this.deps;
    let waitMs = 0;
    if (isStopped) {
      const streams = streamsOf(cluster.catalog, cluster).map(({ id }) => id);
      waitMs = await cluster.quota.resume(this.termsOf(await quotas.quotaOf(cluster)), streams);
      // Runs that were under way at the stop may have left keys since.
      if (waitMs > 0) await cluster.workqueue.closeLanes(this.lanes());
    }
    if (this.limits) {
      await this.review();
    } else if (!this.last && this.deps.runtime.fleet.registry) {
      // It may have had a quota before this watcher started.
      await Promise.all([cluster.quota.publish(undefined), quotas.store.quotas.release(cluster.id)]);
      this.last = { inputs: '', at: 0 };
    }
    return waitMs || undefined;
  }

  private review(growth?: Amounts): Promise<boolean> {
    const review = this.reviewing.then(() => this.reserveOrStop(growth));
    this.reviewing = review.catch(() => {});
    return review;
  }

  /** Resolves to whether the cluster has room for what it uses, and for `growth`. */
  private async reserveOrStop(growth: Amounts | undefined): Promise<boolean> {
    const { cluster, deps } = this;
    const quota = await deps.quotas.quotaOf(cluster);
    const used = await cluster.quota.measure(this.lanes(), quota.cluster.keys);
    const inputs = JSON.stringify([quota, used, growth]);
    if (!growth && inputs === this.last?.inputs && performance.now() - this.last.at < RENEWAL_MS) return true;

    const needed = amountsOf((each) => used[each] + (growth?.[each] ?? 0));
    const spare = amountsOf((each) =>
      Math.min(
        (growth ? SPARE_IN_GROWTH : SPARE_AT_REST)[each],
        Math.floor(quota.tenant[each] * MOST_SPARE_SHARE),
      ),
    );
    const wanted = amountsOf((each) =>
      Math.min(Math.ceil(needed[each] * 1.125) + spare[each], quota.cluster[each]),
    );
    const { tenant } = cluster.ref;
    const { granted, others, limit } = await deps.quotas.store.quotas.reserve(
      cluster.id,
      tenant,
      wanted,
      quota.tenant,
      await deps.quotas.commonBytesOf(cluster),
    );
    [this.limits, this.last] = [granted, undefined];
    await cluster.quota.publish({
      cluster: { used, limit: quota.cluster },
      tenant: { used: amountsOf((each) => others[each] + used[each]), limit },
    });
    const lacking = RESOURCES.find((each) => needed[each] > granted[each]);
    if (!lacking) {
      this.last = { inputs, at: performance.now() };
      return true;
    }
    const problem = overQuotaProblem(
      { ...quota, tenant: limit },
      needed[lacking] > quota.cluster[lacking] ? 'cluster' : 'tenant',
      lacking,
    );
    if (!(await cluster.quota.stop({ problem, terms: this.termsOf(quota) }, this.lanes()))) return false;
    deps.runtime.log.warn({ cluster: cluster.name }, problem);
    // That sync empties the lanes, and gives the reservation back.
    deps.requestSync(cluster);
    return false;
  }

  private lanes(): string[] {
    return [...this.cluster.controllers.map(({ controller }) => controller.name), REMOTE_LANE];
  }

  /** A change to any of these may make the cluster fit, so it is tried again at once. */
  private termsOf(quota: Quota): string {
    return hexDigest(quota, this.cluster.mode, this.cluster.namespaces, this.lanes());
  }
}
