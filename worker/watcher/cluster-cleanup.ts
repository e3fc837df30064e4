// Erases the data of clusters that have left the fleet. Each pass renews this watcher's reservations on its clusters,
// so an older reservation whose cluster is no member shows a removal that nobody saw. Only a watcher with the view of
// the fleet that the reservation was made under may conclude that: one with other flags or credentials may never have
// had the cluster.
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../model/runtime.ts';
import type { ClusterReservation, ClusterRemoval } from '../store/membership/removal.ts';
import type { SyncLoop } from '../store/sync-loop.ts';

const PERIOD_MS = 30_000;
const RETRY_MS = 1000;
/** How long a cluster is kept for watchers with another view, after the last of them has stopped. */
const RESERVATION_LIFE_MS = 24 * 3_600_000;

export class ClusterCleanup {
  /** Clusters that this process saw leave. */
  private readonly removed = new Set<string>();
  private dueAt = 0;
  private running: Promise<void> | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly removal: ClusterRemoval,
    private readonly loop: SyncLoop,
  ) {}

  /** Makes a pass due within `ms`. */
  request(ms = 0): void {
    this.dueAt = Math.min(this.dueAt, performance.now() + ms);
  }

  /** Call it once this watcher has stopped working there. */
  noteRemoval(cluster: string): void {
    this.removed.add(cluster);
    this.request();
  }

  startIfDue(): void {
    if (this.running || performance.now() < this.dueAt || this.loop.problem) return;
    this.dueAt = performance.now() + PERIOD_MS;
    this.running = this.pass()
      .catch((error: unknown) => this.postpone(error))
      .finally(() => (this.running = undefined));
  }

  /** Tries once more for the removals that it has seen. */
  async stop(): Promise<void> {
    await this.running;
    if (this.removed.size > 0) this.startIfDue();
    await this.running;
  }

  private postpone(error: unknown): void {
    this.runtime.log.debug(`clearing removed clusters postponed: ${messageOf(error)}`);
    this.request(RETRY_MS);
  }

  private async pass(): Promise<void> {
    const { fleet } = this.runtime;
    const members = fleet.members().map(({ id }) => id);
    const reservations = await this.removal.renewReservations(fleet.view, members);
    const byCluster = new Map<string, ClusterReservation[]>(
      [...this.removed].map((cluster) => [cluster, []]),
    );
    for (const reservation of reservations)
      byCluster.set(reservation.cluster, [...(byCluster.get(reservation.cluster) ?? []), reservation]);
    for (const [cluster, its] of byCluster) {
      try {
        if (await this.eraseIfGone(cluster, its)) this.removed.delete(cluster);
        else this.request(RETRY_MS);
      } catch (error) {
        this.postpone(error);
      }
    }
  }

  /** False if it is to be tried again soon. */
  private async eraseIfGone(cluster: string, reservations: ClusterReservation[]): Promise<boolean> {
    const { fleet, log } = this.runtime;
    if (fleet.unready()) return false;
    const sawRemoval = this.removed.has(cluster);
    if (fleet.member(cluster) || (!sawRemoval && this.isRefused(cluster))) return true;
    const isWantedElsewhere = reservations.some(
      ({ view, ageMs }) => view !== fleet.view && ageMs < RESERVATION_LIFE_MS,
    );
    if (sawRemoval || !isWantedElsewhere) {
      if (await this.removal.erase(cluster, this.loop.id, this.loop.live('watchers'))) {
        await this.removal.withdrawReservations(reservations);
        log.info({ id: cluster }, 'cleared the data of a cluster that has left the fleet');
        return true;
      }
      if (!isWantedElsewhere) return false;
    }
    const own = reservations.filter(({ view }) => view === fleet.view);
    if (own.length > 0) await this.removal.withdrawReservations(own);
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
