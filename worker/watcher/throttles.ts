// What keeps one cluster or stream from taking a watcher's time and memory: a semaphore with a share for each cluster,
// a throttle for floods, and the delay that lets a busy stream's events form batches. None of them drops anything.
// What a reflector has not read yet waits at the API server.
import { Semaphore, TokenBucket } from '../../infra/primitives/limiters.ts';
import { pause } from '../../infra/primitives/waiting.ts';

interface PermitLimit {
  permits: number;
  /** A permit whose work shows no progress for this long stops counting until it shows some. The work goes on. */
  idleMs: number;
}

export interface Permit {
  progress(): void;
  release(): void;
}

/** Who asks for a permit. */
export interface PermitUser {
  share: string;
  /** It goes before the others that wait. */
  isUrgent(): boolean;
  /** Ends the wait. */
  signal: AbortSignal;
}

async function acquirePermit(semaphore: Semaphore, idleMs: number, user: PermitUser): Promise<Permit> {
  await semaphore.acquire(user.signal, user.isUrgent());
  let state: 'held' | 'idle' | 'released' = 'held';
  const giveBack = (next: typeof state): void => {
    if (state === 'held') semaphore.release();
    state = next;
  };
  const idleTimer = setTimeout(giveBack, idleMs, 'idle');
  return {
    progress() {
      if (state === 'released') return;
      if (state === 'idle') semaphore.forceAcquire();
      state = 'held';
      idleTimer.refresh();
    },
    release() {
      clearTimeout(idleTimer);
      giveBack('released');
    },
  };
}

/** Work needs a permit of its own share first, so a share with much to do takes few places in the common queue. */
export class FairSemaphore {
  private readonly common: Semaphore;
  private readonly shares = new Map<string, { semaphore: Semaphore; users: number }>();

  constructor(
    private readonly inAll: PermitLimit,
    private readonly perShare: PermitLimit,
  ) {
    this.common = new Semaphore(inAll.permits);
  }

  /** The caller must release the permit once. */
  async acquire(user: PermitUser): Promise<Permit> {
    const { share } = user;
    const own = this.shares.get(share) ?? { semaphore: new Semaphore(this.perShare.permits), users: 0 };
    this.shares.set(share, own);
    own.users++;
    const permits: Permit[] = [];
    const progress = (): void => permits.forEach((permit) => permit.progress());
    const release = (): void => {
      for (const permit of permits) permit.release();
      if (--own.users === 0) this.shares.delete(share);
    };
    // The share's permit must not go idle while its work waits for the common one.
    const waiting = setInterval(progress, this.perShare.idleMs / 2);
    try {
      permits.push(await acquirePermit(own.semaphore, this.perShare.idleMs, user));
      permits.push(await acquirePermit(this.common, this.inAll.idleMs, user));
    } catch (error) {
      release();
      throw error;
    } finally {
      clearInterval(waiting);
    }
    progress();
    return { progress, release };
  }

  async run(user: PermitUser, work: (permit: Permit) => Promise<void>): Promise<void> {
    const permit = await this.acquire(user);
    await work(permit).finally(() => permit.release());
  }
}

/** In objects. A cluster floods while its bucket is less than half full. */
const CALM_RATE = { rate: 200, burst: 1000 };
/** How long floods are held back after a calm cluster's last change. */
const HOLD_BACK_MS = 10_000;
const SLICE = 20;
/** A flood rests this many times as long as it works. */
const REST_FACTOR = 4;
const MAX_REST_MS = 100;

interface ClusterLoad {
  bucket: TokenBucket;
  restUntil: number;
}

/**
 * Holds back one cluster's flood while other clusters have changes. Each of their changes passes the watcher and Redis
 * several times, and would wait behind a full batch at every pass.
 */
export class FloodThrottle {
  private readonly loads = new WeakMap<object, ClusterLoad>();
  /** The last two clusters that had a change and were not flooding, so that each cluster finds another one here. */
  private calm: { load: ClusterLoad; at: number }[] = [];

  /** Commits the items in order: all at once, or in slices with rests between them. */
  async run<T>(
    cluster: object,
    items: T[],
    signal: AbortSignal,
    commit: (items: T[]) => Promise<void>,
  ): Promise<void> {
    const load = this.loads.get(cluster) ?? { bucket: new TokenBucket(CALM_RATE), restUntil: 0 };
    this.loads.set(cluster, load);
    if (!this.mustGiveWay(load, items.length)) return commit(items);
    for (let first = 0; first < items.length; first += SLICE) {
      const rest = load.restUntil - performance.now();
      if (rest > 0) await pause(rest, signal);
      signal.throwIfAborted();
      const startedAt = performance.now();
      await commit(items.slice(first, first + SLICE));
      const now = performance.now();
      load.restUntil = Math.max(load.restUntil, now) + Math.min(REST_FACTOR * (now - startedAt), MAX_REST_MS);
    }
  }

  private mustGiveWay(load: ClusterLoad, count: number): boolean {
    const now = performance.now();
    const other = this.calm.find((calm) => calm.load !== load);
    const isFlooding = load.bucket.drain(count) < CALM_RATE.burst / 2;
    if (isFlooding) return other !== undefined && now - other.at < HOLD_BACK_MS;
    // Only a small batch counts as calm, or two clusters that both start with a long list would slow each other down.
    if (count > 0 && count <= SLICE) this.calm = [{ load, at: now }, ...(other ? [other] : [])];
    return false;
  }
}

const WINDOW_MS = 200;
/** A hundred events a second. */
const BUSY_EVENTS = 20;
const BATCH_DELAY_MS = 20;
const FULL_BATCH = 100;

/** Lets a busy stream's events gather, since a commit costs much the same for one event as for several. */
export class BatchDelay {
  private windowStart = 0;
  private events = 0;
  private wasBusy = false;

  /** The milliseconds to wait after a batch: none on a quiet stream, or on one whose batches are full already. */
  after(batchSize: number): number {
    const now = performance.now();
    if (now - this.windowStart >= WINDOW_MS) {
      this.wasBusy = this.events / (now - this.windowStart) >= BUSY_EVENTS / WINDOW_MS;
      [this.windowStart, this.events] = [now, 0];
    }
    this.events += batchSize;
    return this.wasBusy && batchSize < FULL_BATCH ? BATCH_DELAY_MS : 0;
  }
}
