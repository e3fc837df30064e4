// Decides when a process syncs each cluster, that is, looks at its data in Redis and does what is due there. A cluster
// is synced when something is expected in it or a sync is requested, and otherwise only by a slow periodic sync that
// finds what nobody announced. So an idle cluster costs almost nothing. Two syncs of one cluster never overlap.

/** A process syncs each cluster that it is active in about this often, whatever is expected of it. */
export const PERIOD_MS = 10_000;
/** It syncs the other clusters this often. */
const STANDBY_PERIOD_MS = 300_000;
/** Keeps a cluster with one deadline after another from being synced in a tight loop. */
const REST_MS = 20;

/** Resolves to the milliseconds until the cluster next needs a sync, if it does. It never rejects. */
export type SyncCluster = (cluster: string) => Promise<number | undefined>;

interface ClusterSchedule {
  dueAt: number;
  timer?: NodeJS.Timeout;
  /** When the periodic sync next comes to it. The first time is random, which spreads the clusters over the period. */
  turnAt: number;
  syncedAt: number;
  syncing?: Promise<void> | undefined;
  /** The sync that follows the one under way. */
  next?: Promise<void> | undefined;
}

export class SyncScheduler {
  private readonly schedules = new Map<string, ClusterSchedule>();
  /** The clusters whose sync waits for a turn. Those with a deadline and the others have equal shares. */
  private readonly due = new Set<string>();
  private readonly requested = new Set<string>();
  private isTurnScheduled = false;

  constructor(private readonly sync: SyncCluster) {}

  add(cluster: string): void {
    if (this.schedules.has(cluster)) return;
    const turnAt = performance.now() + Math.random() * PERIOD_MS;
    this.schedules.set(cluster, { dueAt: Infinity, turnAt, syncedAt: -Infinity });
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
    const dueAt = performance.now() + ms;
    // A periodic sync learns of a distant deadline again in time.
    if (!schedule || dueAt >= schedule.dueAt || ms > STANDBY_PERIOD_MS + PERIOD_MS) return;
    clearTimeout(schedule.timer);
    schedule.dueAt = dueAt;
    schedule.timer = setTimeout(() => {
      schedule.dueAt = Infinity;
      this.due.add(cluster);
      this.scheduleTurn();
    }, ms);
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
    this.due.delete(cluster);
    this.requested.delete(cluster);
    schedule.syncedAt = performance.now();
    return (schedule.syncing = this.sync(cluster).then((nextInMs) => {
      schedule.syncing = undefined;
      if (nextInMs !== undefined) this.syncWithin(cluster, Math.max(nextInMs, REST_MS));
    }));
  }

  /** Has each cluster synced as soon as the pace allows. */
  request(clusters: Iterable<string>): void {
    for (const cluster of clusters) if (this.schedules.has(cluster)) this.requested.add(cluster);
    this.scheduleTurn();
  }

  requestAll(): void {
    this.request(this.schedules.keys());
  }

  /** Syncs the clusters whose turn has come. Call it several times in each period. */
  periodicSync(isActiveIn: (cluster: string) => boolean): void {
    const now = performance.now();
    const due: string[] = [];
    for (const [cluster, schedule] of this.schedules) {
      if (now < schedule.turnAt) continue;
      schedule.turnAt = now + PERIOD_MS - ((now - schedule.turnAt) % PERIOD_MS);
      if (now - schedule.syncedAt >= STANDBY_PERIOD_MS || isActiveIn(cluster)) due.push(cluster);
    }
    this.request(due);
  }

  /** The clusters whose sync is under way or scheduled. */
  pending(): string[] {
    const isWaiting = (id: string): boolean => this.due.has(id) || this.requested.has(id);
    return [...this.schedules].flatMap(([id, { dueAt, syncing }]) =>
      syncing || dueAt < Infinity || isWaiting(id) ? id : [],
    );
  }

  async close(): Promise<void> {
    await Promise.all([...this.schedules.keys()].map((cluster) => this.remove(cluster)));
  }

  /**
   * Two syncs begin in one turn of the event loop, so that heartbeats and changes pass between them. A pace by the clock
   * would outrun a busy process, whose commands would then time out and have every cluster synced again.
   */
  private scheduleTurn(): void {
    if (this.isTurnScheduled || this.due.size + this.requested.size === 0) return;
    this.isTurnScheduled = true;
    setImmediate(() => {
      this.isTurnScheduled = false;
      this.syncFirstOf(this.due, this.requested);
      this.syncFirstOf(this.requested, this.due);
      this.scheduleTurn();
    });
  }

  private syncFirstOf(preferred: Set<string>, other: Set<string>): void {
    const waiting = preferred.size > 0 ? preferred : other;
    const [cluster] = waiting;
    if (cluster === undefined) return;
    waiting.delete(cluster);
    void this.syncNow(cluster);
  }
}
