// A worker that runs what is due and then ends, for serverless handlers and `work --drain`. A new version of a
// function causes a resync, which a watcher makes a little later, so a drain waits a while for that as well.
import { pause } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../model/runtime.ts';
import { LOCK_MS } from '../store/constants.ts';
import { readHealth } from '../store/health.ts';
import { isLayoutRefusal } from '../store/script.ts';
import { Pool, type PoolOptions } from './pool.ts';

const POLL_MS = 25;
const POLL_MS_PER_CLUSTER = 2;
/** Redis or the hub may be out of reach for this long before a drain gives up. */
const PATIENCE_MS = 10_000;
/** How long to wait when no watcher can make an owed resync yet: enough for an old worker to expire, or a restart. */
const SETTLING_MS = LOCK_MS + 2000;
/** How long a drain with nothing to run waits for a watcher's resync. */
const RESYNC_PATIENCE_MS = 30_000;
/** Kept free at the end for interrupted runs to wind down and be handed back. */
const HAND_BACK_MS = 1500;

export interface DrainOptions extends Pick<PoolOptions, 'concurrency' | 'clusterShare'> {
  /** Milliseconds from now by which to return. */
  deadline?: number | undefined;
  /** Stops taking keys, as a deadline does. */
  signal?: AbortSignal | undefined;
  /** Milliseconds that runs get to finish after `signal` aborts. Default: 20 s. */
  shutdownGrace?: number | undefined;
}

export interface Drained {
  runs: number;
  failed: number;
  /**
   * Keys that were still due when it stopped taking keys, or were handed back, and one for each controller that is
   * owed a resync in a cluster. A paused cluster has none.
   */
  remaining: number;
}

interface WorkLeft {
  /** As `Drained.remaining`. The other fields leave out clusters that are not begun, or are out of reach. */
  all: number;
  isRunnable: boolean;
  isResyncOwed: boolean;
  /** A live watcher can make one of those resyncs, and no worker of another version holds it back. */
  isResyncComing: boolean;
}

async function workLeft(pool: Pool): Promise<WorkLeft> {
  const clusters = pool.deps.store.clusters.filter(({ mode }) => mode !== 'paused');
  const healths = await Promise.all(clusters.map(readHealth));
  const left: WorkLeft = { all: 0, isRunnable: false, isResyncOwed: false, isResyncComing: false };
  for (const [i, { watched, due, lanes, streams }] of healths.entries()) {
    const { id } = clusters[i]!;
    // A stream's first list in an epoch asks for a resync only as it ends.
    const isListing = streams.some(({ synced, problem }) => !synced && !problem);
    const owed = lanes.filter(({ resyncing }) => resyncing || isListing);
    left.all += due + owed.length;
    if (!watched || pool.isCutOff(id)) continue;
    left.isRunnable ||= due > 0;
    left.isResyncOwed ||= owed.length > 0;
    left.isResyncComing ||= owed.some(
      ({ controller, mixedVersions }) => !mixedVersions && pool.deps.index.mayBeWatched(id, controller),
    );
  }
  return left;
}

/** It returns holding no lock, job, timer or connection. */
export async function drain(runtime: Runtime, options: DrainOptions): Promise<Drained> {
  const { concurrency, clusterShare, deadline = Infinity, signal, shutdownGrace = 20_000 } = options;
  const { fleet, log } = runtime;
  const startedAt = performance.now();
  const interruptAt = startedAt + deadline - Math.min(HAND_BACK_MS, deadline / 4);
  const lastKeyAt = interruptAt - Math.min(5000, deadline / 4);
  const pool = new Pool(runtime, { concurrency, clusterShare, shutdownGrace });
  const { tally } = pool.deps;
  let handedBack: number;
  let remaining: number | undefined;
  let failure: unknown = 'it did not answer in time';
  try {
    await pool.deps.store.whenConnected(Math.min(500, deadline / 4));
    let answeredAt = performance.now();
    let [readyAt, activeAt] = [answeredAt, answeredAt];
    do {
      const problem = pool.unready();
      if (isLayoutRefusal(problem)) throw new Error(`Cannot drain. ${problem}`);
      try {
        const wasIdle = pool.idle && problem === undefined;
        const unknown = fleet.unready();
        if (unknown) throw new Error(unknown);
        const left = await workLeft(pool);
        answeredAt = performance.now();
        // Until this worker has announced its versions, nobody knows whether they call for a resync.
        remaining = Math.max(left.all, problem === undefined ? 0 : 1);
        if (problem !== undefined) readyAt = answeredAt;
        const hasWaited = left.isResyncComing
          ? answeredAt - activeAt > RESYNC_PATIENCE_MS
          : answeredAt - readyAt > SETTLING_MS;
        if (left.isRunnable || !wasIdle || !pool.idle) activeAt = answeredAt;
        else if (!left.isResyncOwed || hasWaited) break;
      } catch (error) {
        failure = error;
        remaining = undefined;
        if (performance.now() - answeredAt > PATIENCE_MS) break;
      }
      await pause(Math.max(POLL_MS, POLL_MS_PER_CLUSTER * fleet.members().length), signal);
    } while (!signal?.aborted && performance.now() < lastKeyAt);
  } finally {
    const before = tally.interrupted;
    await pool.stop(Math.max(0, Math.min(shutdownGrace, interruptAt - performance.now())));
    handedBack = tally.interrupted - before;
  }
  if (remaining === undefined) {
    const missing = fleet.unready() ? 'the hub' : 'Redis';
    throw new Error(`Cannot drain without ${missing}: ${messageOf(failure)}`);
  }
  // A drain may end before a mismatch has lasted long enough for the worker to log it.
  for (const problem of pool.deps.reporter.unloggedMismatches()) log.warn(problem);
  return { runs: tally.runs, failed: tally.failed, remaining: remaining + handedBack };
}
