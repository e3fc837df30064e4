// What has happened in one cluster, for people to read: each key's recent runs, and an hour of counters. Both are
// written by the script that ends a run, so they cost no round trip, and both are bounded (../lua/history.lua).
import { describeCause } from '../../model/cause.ts';
import type { KeyFailure } from '../../model/key.ts';
import type { ShownEvent, ShownWrites } from '../../model/writes.ts';
import { KEPT_STEPS } from '../constants.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

/** The upper ends of a histogram's bins. One more bin holds the rest. */
const BOUNDS_MS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 15_000, 60_000, 300_000];
const KEYS_PER_SCRIPT = 1000;
const BINS = BOUNDS_MS.length + 1;

export interface RunRecord extends ShownWrites {
  /** Of several causes that came together, the first. */
  cause: string;
  worker: string;
  waitedMs: number;
  durationMs: number;
  result: string;
  error?: string | undefined;
  /** Its writes were shown and not sent. */
  observed: boolean;
  events?: ShownEvent[] | undefined;
}

/** A run as it is added to the history. */
export interface HistoryEntry {
  record: RunRecord;
  /**
   * A run pushes only keys of its own sort out of the history. ../lua/history.lua has their meanings. A run without a
   * sort only counts in the activity.
   */
  sort: 'failed' | 'changed' | 'unchanged' | 'repaired' | 'routine' | undefined;
  /** One word. A run replaces the one before it if both have the same. */
  likeness?: string | undefined;
}

/** A run as it is read from the history. */
export interface PastRun extends RunRecord {
  /** The cause in words. */
  trigger: string;
  /** In epoch milliseconds, by Redis's clock. */
  startedAt: number;
  /** How many runs just like it came straight before it, and are not listed. */
  repeats: number;
}

export interface KeyHistory {
  state: 'idle' | 'pending' | 'queued' | 'running' | 'delayed';
  /** When a delay ends, in epoch milliseconds. */
  nextRunAt: number | undefined;
  failure: KeyFailure | undefined;
  /** Newest first. */
  runs: PastRun[];
}

/** How much a key has to tell. */
export interface KeyRank {
  key: string;
  isFailing: boolean;
  phase: 'idle' | 'due' | 'running' | 'delayed';
  /** When a run of it last failed or wrote, in epoch milliseconds. Zero if none is on record. */
  tellingAt: number;
}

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

const scripts = {
  readRuns: script<[KeyHistory['state'], string, string, string]>('history/read-runs'),
  findKeys: script<string[]>('history/find-keys'),
  rankKeys: script<[0 | 1, string, number][]>('history/rank-keys'),
  readActivity: script<[number, string[]]>('history/read-activity'),
};

const zeros = (length: number): number[] => Array<number>(length).fill(0);

function binOf(ms: number): number {
  const bin = BOUNDS_MS.findIndex((bound) => ms <= bound);
  return bin < 0 ? BOUNDS_MS.length : bin;
}

/** What some runs add to the current step: the counts of `Activity` in their order, as JSON. Empty without a run. */
export function activityCounts(runs: HistoryEntry[]): string {
  if (runs.length === 0) return '';
  const [waited, took] = [zeros(BINS), zeros(BINS)];
  let [failures, writes] = [0, 0];
  for (const { record, sort } of runs) {
    if (sort === 'failed') failures++;
    if (!record.observed) writes += record.writes.length + record.moreWrites;
    waited[binOf(record.waitedMs)]!++;
    took[binOf(record.durationMs)]!++;
  }
  return JSON.stringify([runs.length, failures, writes, ...waited, ...took]);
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

function parseRun(line: string): PastRun {
  const [head, endedAt, repeats] = /^(\d+) \S+ (\d+) /.exec(line)!;
  // A run of layout 1 has a `trigger` and no cause.
  const { cause = '', ...record } = JSON.parse(line.slice(head.length)) as Omit<RunRecord, 'cause'> & {
    cause?: string;
  };
  const startedAt = Math.round(Number(endedAt) - record.durationMs);
  return { cause, trigger: describeCause(cause), ...record, startedAt, repeats: Number(repeats) };
}

export class History {
  constructor(private readonly keyspace: Keyspace) {}

  async ofKey(controller: string, key: string): Promise<KeyHistory> {
    const [state, dueAt, failure, lines] = await scripts.readRuns(this.keyspace, controller, key);
    return {
      state,
      nextRunAt: dueAt ? Number(dueAt) : undefined,
      failure: failure ? (JSON.parse(failure) as KeyFailure) : undefined,
      runs: lines.split('\n').slice(0, -1).map(parseRun),
    };
  }

  /** The keys that have runs on record, and those that fail. Both are bounded, and a key may be there twice. */
  recordedKeys(controller: string): Promise<string[]> {
    return scripts.findKeys(this.keyspace, controller);
  }

  async rank(controller: string, keys: string[]): Promise<KeyRank[]> {
    const ranks: KeyRank[] = [];
    while (ranks.length < keys.length) {
      const batch = keys.slice(ranks.length, ranks.length + KEYS_PER_SCRIPT);
      for (const [isFailing, state, tellingAt] of await scripts.rankKeys(this.keyspace, controller, batch)) {
        const phase = state === 'running' || state === 'delayed' ? state : state ? 'due' : 'idle';
        ranks.push({ key: keys[ranks.length]!, isFailing: isFailing === 1, phase, tellingAt });
      }
    }
    return ranks;
  }

  /** The steps from `since` on, oldest first, without the idle ones. Only the `current` step can still change. */
  async activity(since = 0): Promise<{ current: number; steps: Activity[] }> {
    const [current, entries] = await scripts.readActivity(this.keyspace, since);
    const steps = entries.map((json): Activity => {
      const [step = 0, depth = 0, runs = 0, failures = 0, writes = 0, ...rest] = JSON.parse(json) as number[];
      const bins = rest.length > 0 ? rest : zeros(2 * BINS);
      return { step, depth, runs, failures, writes, waited: bins.slice(0, BINS), took: bins.slice(BINS) };
    });
    return { current, steps: steps.filter(({ step }) => step >= since && step > current - KEPT_STEPS) };
  }
}
