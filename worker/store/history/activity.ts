import { KEPT_STEPS } from '../constants.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

/** The upper ends of a histogram's bins. One more bin holds the rest. */
const BOUNDS_MS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 15_000, 60_000, 300_000];
const BINS = BOUNDS_MS.length + 1;

/** What happened in one cluster during one step. */
export interface Activity {
  /** Its start in epoch milliseconds, divided by `STEP_MS`. */
  step: number;
  /** The most keys that were seen waiting. */
  depth: number;
  runs: number;
  failures: number;
  writes: number;
  /** Runs by bin: from due to started, and from started to ended. */
  waited: number[];
  took: number[];
}

export interface CountedRun {
  failed: boolean;
  writes: number;
  waitedMs: number;
  durationMs: number;
}

const zeros = (length: number): number[] => Array<number>(length).fill(0);

function binOf(ms: number): number {
  const bin = BOUNDS_MS.findIndex((bound) => ms <= bound);
  return bin < 0 ? BOUNDS_MS.length : bin;
}

/** The `counts` of `noteActivity`, as JSON. */
export function countsOf(runs: CountedRun[]): string {
  const [waited, took] = [zeros(BINS), zeros(BINS)];
  let [failures, writes] = [0, 0];
  for (const run of runs) {
    failures += Number(run.failed);
    writes += run.writes;
    waited[binOf(run.waitedMs)]!++;
    took[binOf(run.durationMs)]!++;
  }
  return JSON.stringify([runs.length, failures, writes, ...waited, ...took]);
}

const read = script<[number, string[]]>('history/read-activity');

/** The steps from `since` on, oldest first, without the idle ones. Only the `current` step can still change. */
export async function readActivity(
  shard: Keyspace,
  since = 0,
): Promise<{ current: number; steps: Activity[] }> {
  const [current, entries] = await read(shard, since);
  const steps = entries.map((json): Activity => {
    const [step = 0, depth = 0, runs = 0, failures = 0, writes = 0, ...rest] = JSON.parse(json) as number[];
    const bins = rest.length > 0 ? rest : zeros(2 * BINS);
    return { step, depth, runs, failures, writes, waited: bins.slice(0, BINS), took: bins.slice(BINS) };
  });
  return { current, steps: steps.filter(({ step }) => step >= since && step > current - KEPT_STEPS) };
}

/** Estimates a quantile in milliseconds from a histogram, or the sum of several. Undefined without a run. */
export function quantileOf(bins: number[], quantile: number): number | undefined {
  let rank = quantile * bins.reduce((sum, count) => sum + count, 0);
  for (const [bin, count] of bins.entries()) {
    if (count > 0 && rank <= count) {
      const lower = BOUNDS_MS[bin - 1] ?? 0;
      return lower + (((BOUNDS_MS[bin] ?? lower) - lower) * rank) / count;
    }
    rank -= count;
  }
  return undefined;
}
