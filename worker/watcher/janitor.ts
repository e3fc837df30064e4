import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../model/runtime.ts';
import type { Heartbeat } from '../store/membership/membership.ts';
import type { ClusterClaim } from '../store/membership/removal.ts';
import type { Store } from '../store/store.ts';

const ROUND_MS = 30_000;
const RETRY_MS = 1000;
/** How long a cluster is kept for watchers with other settings, after the last of them has stopped. */
const CLAIM_LIFE_MS = 24 * 3_600_000;

/**
 * Clears the data of clusters that have left the fleet. Watchers claim their clusters in Redis, so a claim whose
 * cluster is no member shows a removal that nobody saw, but only to a watcher with the view that it was made under.
 */
export class Janitor {
  /** Clusters that this process saw leave. */
  private readonly removed = new Set<string>();
  private dueAt = 0;
  private working: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly heartbeat: Heartbeat,
  ) {}

  /** Has the next `tick` renew the claims. */
  hurry(): void {
    this.dueAt = 0;
  }

  /** Call it once this watcher has stopped working there. */
  noteRemoval(cluster: string): void {
    this.removed.add(cluster);
    this.hurry();
  }

  /** Starts a round if one is due. */
  tick(): void {
    if (this.working || performance.now() < this.dueAt || this.heartbeat.problem) return;
    this.dueAt = performance.now() + ROUND_MS;
    this.working = this.round()
      .catch((error: unknown) => this.postpone(error))
      .then((isDone) => {
        if (!isDone) this.dueAt = Math.min(this.dueAt, performance.now() + RETRY_MS);
        this.working = undefined;
      });
  }

  /** Tries once more for the removals that it has seen. */
  async stop(): Promise<void> {
    await this.working;
    if (this.removed.size > 0) this.tick();
    await this.working;
  }

  private postpone(error: unknown): false {
    this.runtime.log.debug(`clearing removed clusters postponed: ${messageOf(error)}`);
    return false;
  }

  private async round(): Promise<boolean> {
    const { fleet } = this.runtime;
    const claims = await this.store.removal.renewClaims(
      fleet.view,
      fleet.members().map(({ id }) => id),
    );
    const byCluster = new Map<string, ClusterClaim[]>([...this.removed].map((cluster) => [cluster, []]));
    for (const claim of claims)
      byCluster.set(claim.cluster, [...(byCluster.get(claim.cluster) ?? []), claim]);
    let isDone = true;
    for (const [cluster, its] of byCluster) {
      if (await this.settle(cluster, its).catch((error: unknown) => this.postpone(error)))
        this.removed.delete(cluster);
      else isDone = false;
    }
    return isDone;
  }

  /** False if it is to be tried again soon. */
  private async settle(cluster: string, claims: ClusterClaim[]): Promise<boolean> {
    const { fleet, log } = this.runtime;
    const { heartbeat, store } = this;
    if (fleet.unready()) return false;
    const sawRemoval = this.removed.has(cluster);
    if (fleet.member(cluster) || (!sawRemoval && this.isRefused(cluster))) return true;
    const isWantedElsewhere = claims.some(({ view, ageMs }) => view !== fleet.view && ageMs < CLAIM_LIFE_MS);
    if (sawRemoval || !isWantedElsewhere) {
      if (await store.removal.erase(cluster, heartbeat.id, heartbeat.live('watchers'))) {
        await store.removal.withdrawClaims(claims);
        log.info({ id: cluster }, 'cleared the data of a cluster that has left the fleet');
        return true;
      }
      if (!isWantedElsewhere) return false;
    }
    const own = claims.filter(({ view }) => view === fleet.view);
    if (own.length > 0) await store.removal.withdrawClaims(own);
    return true;
  }

  /** A registration that this process cannot use may still be served by one that started earlier. */
  private isRefused(cluster: string): boolean {
    return this.runtime.fleet.registrations().some(({ ref, source, member }) => {
      const name = source === 'kubeconfig' ? ref.name : `${ref.tenant}/${ref.name}`;
      return !member && cluster.startsWith(`${name}.`);
    });
  }
}
