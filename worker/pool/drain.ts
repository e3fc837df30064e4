import { isLayoutRefusal } from '../../infra/redis/script.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { readHealth } from '../runtime/health.ts';
import type { Runtime } from '../runtime/runtime.ts';
import { whenConnected } from '../runtime/store.ts';
import { pause } from '../runtime/waiting.ts';
import { Pool, type PoolOptions } from './pool.ts';

const POLL_MS = 25;
const POLL_MS_PER_CLUSTER = 2;
/** Redis or the hub may be out of reach for this long before a drain gives up. */
const PATIENCE_MS = 10_000;
/** Kept free at the end for interrupted runs to wind down and be handed back. */
const HAND_BACK_MS = 1500;

export interface DrainOptions extends Pick<PoolOptions, 'concurrency' | 'clusterShare'> {
  /** Milliseconds from now by which to return. */
  deadline?: number | undefined;
  /** Stops taking jobs, as a deadline does. */
  signal?: AbortSignal | undefined;
  /** Milliseconds that runs get to finish after `signal` aborts. Default: 20 s. */
  shutdownGrace?: number | undefined;
}

export interface Drained {
  runs: number;
  failed: number;
  /** Keys that were still due when it stopped taking jobs, or were handed back. A paused cluster has none. */
  remaining: number;
}

/** A drain does not wait for a cluster that it cannot reach. */
async function countDue(pool: Pool): Promise<{ due: number; runnable: number }> {
  const { clusters } = pool.store;
  const counts = await Promise.all(clusters.map(readHealth));
  const sum = (of: typeof counts): number => of.reduce((all, { due }) => all + due, 0);
  const runnable = counts.filter(({ watched }, i) => watched && !pool.isCutOff(clusters[i]!.id));
  return { due: sum(counts), runnable: sum(runnable) };
}

/** Runs what is due and returns, holding no lock, job, timer or connection. */
export async function drain(runtime: Runtime, options: DrainOptions): Promise<Drained> {
  const { concurrency, clusterShare, deadline = Infinity, signal, shutdownGrace = 20_000 } = options;
  const startedAt = performance.now();
  const interruptAt = startedAt + deadline - Math.min(HAND_BACK_MS, deadline / 4);
  const lastJobAt = interruptAt - Math.min(5000, deadline / 4);
  const pool = new Pool(runtime, { concurrency, clusterShare, shutdownGrace });
  let remaining: number | undefined;
  let failure: unknown = 'it did not answer in time';
  try {
    await whenConnected(pool.store, Math.min(500, deadline / 4));
    let answeredAt = performance.now();
    do {
      const problem = pool.unready();
      if (isLayoutRefusal(problem)) throw new Error(`Cannot drain. ${problem}`);
      try {
        const wasIdle = pool.idle && problem === undefined;
        const unknown = runtime.fleet.unready();
        if (unknown) throw new Error(unknown);
        const { due, runnable } = await countDue(pool);
        [remaining, answeredAt] = [due, performance.now()];
        if (runnable === 0 && wasIdle && pool.idle) break;
      } catch (error) {
        failure = error;
        remaining = undefined;
        if (performance.now() - answeredAt > PATIENCE_MS) break;
      }
      await pause(Math.max(POLL_MS, POLL_MS_PER_CLUSTER * runtime.fleet.members().length), signal);
    } while (!signal?.aborted && performance.now() < lastJobAt);
  } finally {
    await pool.stop(Math.max(0, Math.min(shutdownGrace, interruptAt - performance.now())));
  }
  if (remaining === undefined) {
    const missing = runtime.fleet.unready() ? 'the hub' : 'Redis';
    throw new Error(`Cannot drain without ${missing}: ${messageOf(failure)}`);
  }
  const { runs, failed, interrupted } = pool.tally;
  return { runs, failed, remaining: remaining + interrupted };
}
