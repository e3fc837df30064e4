import { pause } from '../../infra/primitives/waiting.ts';

/** A cluster floods once it is this many objects ahead of the calm rate. */
const FLOOD_OBJECTS = 500;
const CALM_PER_MS = 0.2;
/** How long floods are held back after a calm cluster's last change. */
const COURTESY_MS = 10_000;
const SLICE = 20;
/** A flood rests this many times as long as it works. */
const REST_FACTOR = 4;
const MAX_REST_MS = 100;

/** Shared by the intakes of one watcher. */
export interface Neighbours {
  /** The last two clusters that had a change and were not flooding. One of two is always another's. */
  calm: { intake: Intake; at: number }[];
}

/**
 * Holds back one cluster's flood while other clusters have changes. Each of their changes passes the watcher and Redis
 * several times, and would wait behind a full batch at every pass. What is not read waits at the flood's API server.
 */
export class Intake {
  private ahead = 0;
  private countedAt = 0;
  private restUntil = 0;

  constructor(private readonly neighbours: Neighbours) {}

  /** Records the items in order: all at once, or in slices with rests between them. */
  async take<T>(items: T[], signal: AbortSignal, record: (items: T[]) => Promise<void>): Promise<void> {
    if (!this.mustGiveWay(items.length)) return record(items);
    for (let first = 0; first < items.length; first += SLICE) {
      const rest = this.restUntil - performance.now();
      if (rest > 0) await pause(rest, signal);
      signal.throwIfAborted();
      const startedAt = performance.now();
      await record(items.slice(first, first + SLICE));
      const now = performance.now();
      this.restUntil = Math.max(this.restUntil, now) + Math.min(REST_FACTOR * (now - startedAt), MAX_REST_MS);
    }
  }

  private mustGiveWay(count: number): boolean {
    const now = performance.now();
    const left = Math.max(0, this.ahead - (now - this.countedAt) * CALM_PER_MS);
    [this.ahead, this.countedAt] = [Math.min(left + count, 2 * FLOOD_OBJECTS), now];
    const other = this.neighbours.calm.find(({ intake }) => intake !== this);
    if (this.ahead > FLOOD_OBJECTS) return other !== undefined && now - other.at < COURTESY_MS;
    // Or two clusters that both start with a long list would slow each other down.
    if (count > 0 && count <= SLICE)
      this.neighbours.calm = [{ intake: this, at: now }, ...(other ? [other] : [])];
    return false;
  }
}
