/** Every cluster is visited about this often, whatever is expected of it. */
const PATROL_MS = 10_000;
/** A fleet of up to this size is visited whole on each beat. */
const LEAST_PATROL = 2;
/** Spreads a visit to every cluster, so that heartbeats and changes pass between them. */
const VISITS_PER_MS = 4;
/** Keeps a cluster with one deadline after another from being visited in a tight loop. */
const REST_MS = 20;

/** Resolves to the milliseconds until the cluster next needs a visit, if it does. Never rejects. */
export type Visit = (cluster: string) => Promise<number | undefined>;

interface Stop {
  dueAt: number;
  timer?: NodeJS.Timeout;
  visiting?: Promise<void> | undefined;
  /** The visit that follows the one under way. */
  next?: Promise<void> | undefined;
}

/**
 * Decides when each cluster's data in Redis is looked at: when something is expected there, and on a slow patrol
 * that finds what nobody announced. An idle cluster costs the patrol alone. Visits to one cluster never overlap.
 */
export class Rounds {
  private readonly stops = new Map<string, Stop>();
  private readonly visit: Visit;
  private unpatrolled: string[] = [];
  private pacedUntil = 0;

  constructor(visit: Visit) {
    this.visit = visit;
  }

  add(cluster: string): void {
    if (!this.stops.has(cluster)) this.stops.set(cluster, { dueAt: Infinity });
  }

  /** Resolves when the visit under way has ended. */
  async remove(cluster: string): Promise<void> {
    const stop = this.stops.get(cluster);
    this.stops.delete(cluster);
    clearTimeout(stop?.timer);
    await stop?.visiting;
  }

  /** Has a visit begin within `ms`. */
  expect(cluster: string, ms: number): void {
    const stop = this.stops.get(cluster);
    // Timers overflow, and the patrol comes by before then to learn the time again.
    const wait = Math.min(ms, 6 * PATROL_MS);
    const dueAt = performance.now() + wait;
    if (!stop || dueAt >= stop.dueAt) return;
    clearTimeout(stop.timer);
    stop.dueAt = dueAt;
    stop.timer = setTimeout(() => {
      stop.dueAt = Infinity;
      void this.now(cluster);
    }, wait);
  }

  /** Resolves at the end of a visit that began no earlier than this call. */
  async now(cluster: string): Promise<void> {
    const stop = this.stops.get(cluster);
    if (!stop) return;
    if (stop.visiting) {
      return (stop.next ??= stop.visiting.then(() => {
        stop.next = undefined;
        return stop.visiting ?? this.now(cluster);
      }));
    }
    return (stop.visiting = this.visit(cluster).then((nextInMs) => {
      stop.visiting = undefined;
      if (nextInMs !== undefined) this.expect(cluster, Math.max(nextInMs, REST_MS));
    }));
  }

  /** Has each visited as soon as the pace allows. */
  some(clusters: Iterable<string>): void {
    const now = performance.now();
    for (const cluster of clusters) {
      const at = Math.max(now, this.pacedUntil);
      if ((this.stops.get(cluster)?.dueAt ?? 0) <= at) continue;
      this.pacedUntil = at + 1 / VISITS_PER_MS;
      this.expect(cluster, at - now);
    }
  }

  all(): void {
    this.some(this.stops.keys());
  }

  /** Call it every `beatMs`. */
  patrol(beatMs: number): void {
    const share = Math.max(LEAST_PATROL, Math.ceil((this.stops.size * beatMs) / PATROL_MS));
    if (this.unpatrolled.length === 0) this.unpatrolled = [...this.stops.keys()];
    for (const cluster of this.unpatrolled.splice(0, share)) {
      if (!this.stops.get(cluster)?.visiting) void this.now(cluster);
    }
  }

  async close(): Promise<void> {
    await Promise.all([...this.stops.keys()].map((cluster) => this.remove(cluster)));
  }
}
