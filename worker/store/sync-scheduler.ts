// Decides when a process syncs each cluster, that is, looks at its data in Redis and does what is due there. A cluster
// is synced when something is expected in it or a sync is requested, and otherwise only by a slow periodic sync that
// finds what nobody announced. So an idle cluster costs almost nothing. Two syncs of one cluster never overlap.

/** Every cluster is synced about this often, whatever is expected of it. */
const PERIOD_MS = 10_000;
/** A fleet of up to this size is synced whole on each tick. */
const LEAST_PER_TICK = 2;
/** Spreads a sync of every cluster, so that heartbeats and changes pass between them. */
const SYNCS_PER_MS = 4;
/** Keeps a cluster with one deadline after another from being synced in a tight loop. */
const REST_MS = 20;

/** Resolves to the milliseconds until the cluster next needs a sync, if it does. It never rejects. */
export type SyncCluster = (cluster: string) => Promise<number | undefined>;

interface ClusterSchedule {
  dueAt: number;
  timer?: NodeJS.Timeout;
  syncing?: Promise<void> | undefined;
  /** The sync that follows the one under way. */
  next?: Promise<void> | undefined;
}

export class SyncScheduler {
  private readonly schedules = new Map<string, ClusterSchedule>();
  /** The clusters that the periodic sync has yet to reach in this period. */
  private remaining: string[] = [];
  private pacedUntil = 0;

  constructor(private readonly sync: SyncCluster) {}

  add(cluster: string): void {
    if (!this.schedules.has(cluster)) this.schedules.set(cluster, { dueAt: Infinity });
  }

  /** Resolves when the sync under way has ended. */
  async remove(cluster: string): Promise<void> {
    const schedule = this.schedules.get(cluster);
    this.schedules.delete(cluster);
    clearTimeout(schedule?.timer);
    await schedule?.syncing;
  }

  /** Has a sync begin within `ms`. */
  syncWithin(cluster: string, ms: number): void {
    const schedule = this.schedules.get(cluster);
    // A timer overflows on a long wait, and the periodic sync learns the time again before this one ends.
    const wait = Math.min(ms, 6 * PERIOD_MS);
    const dueAt = performance.now() + wait;
    if (!schedule || dueAt >= schedule.dueAt) return;
    clearTimeout(schedule.timer);
    schedule.dueAt = dueAt;
    schedule.timer = setTimeout(() => {
      schedule.dueAt = Infinity;
      void this.syncNow(cluster);
    }, wait);
  }

  /** Resolves at the end of a sync that began no earlier than this call. */
  async syncNow(cluster: string): Promise<void> {
    const schedule = this.schedules.get(cluster);
    if (!schedule) return;
    if (schedule.syncing) {
      return (schedule.next ??= schedule.syncing.then(() => {
        schedule.next = undefined;
        return schedule.syncing ?? this.syncNow(cluster);
      }));
    }
    return (schedule.syncing = this.sync(cluster).then((nextInMs) => {
      schedule.syncing = undefined;
      if (nextInMs !== undefined) this.syncWithin(cluster, Math.max(nextInMs, REST_MS));
    }));
  }

  /** Has each cluster synced as soon as the pace allows. */
  request(clusters: Iterable<string>): void {
    const now = performance.now();
    for (const cluster of clusters) {
      const at = Math.max(now, this.pacedUntil);
      if ((this.schedules.get(cluster)?.dueAt ?? 0) <= at) continue;
      this.pacedUntil = at + 1 / SYNCS_PER_MS;
      this.syncWithin(cluster, at - now);
    }
  }

  requestAll(): void {
    this.request(this.schedules.keys());
  }

  /** Syncs the next share of the clusters. Call it every `tickMs`. */
  periodicSync(tickMs: number): void {
    const share = Math.max(LEAST_PER_TICK, Math.ceil((this.schedules.size * tickMs) / PERIOD_MS));
    if (this.remaining.length === 0) this.remaining = [...this.schedules.keys()];
    for (const cluster of this.remaining.splice(0, share)) {
      if (!this.schedules.get(cluster)?.syncing) void this.syncNow(cluster);
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.schedules.keys()].map((cluster) => this.remove(cluster)));
  }
}
