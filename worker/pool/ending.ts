// What a run leaves behind: when its key runs next, a memo for that run, and an entry in its history.
import { digest } from '../../infra/primitives/digest.ts';
import { backoff } from '../../infra/primitives/waiting.ts';
import { isReported, type Outcome } from '../reconcile/reconcile.ts';
import type { RunWrites } from '../reconcile/run-writes.ts';
import type { Controller } from '../sdk/controller.ts';
import type { HistoryEntry, RunRecord } from '../store/history/history.ts';
import type { RunEnding } from '../store/workqueue/workqueue.ts';

const MAX_MEMO_ENTRIES = 1000;
/** After this many failures in a row, a dry run is taken to fail for want of its own writes. */
const DRY_ATTEMPTS = 3;
/** Causes that come by the clock. */
const RECURRING = new Set(['resync', 'requeue', 'retry', 'interrupted', 'turn']);
/** A waiting key is called when its turn comes. It asks again by itself this rarely, in case Redis lost the line. */
const ASK_AGAIN_MS = 120_000;

/** What one run of a key leaves for the next: digests and ids only. */
export interface Memo {
  receipts: string[];
  events: string[];
  /** A digest of what a dry run that enqueued keys would have written. */
  shown?: string | undefined;
  /** The other clusters that list writes of this key as withheld. */
  visited?: string[] | undefined;
  /** The leases that the key queues for. */
  waits?: string[] | undefined;
}

export function parseMemo(text: string): Memo {
  return text ? (JSON.parse(text) as Memo) : { receipts: [], events: [] };
}

export function memoText(memo: Memo): string {
  return memo.receipts.length + memo.events.length > 0 || memo.shown || memo.visited || memo.waits
    ? JSON.stringify(memo)
    : '';
}

/** Nothing that was withheld may pass for done. */
export function nextMemo(
  earlier: Memo,
  done: { receipts: Iterable<string>; events: string[] },
  outcome: Outcome,
  writes: RunWrites,
): Memo {
  const { dryRun, withheld, visits, all } = writes;
  // A run that stopped early may not have reached what the one before it had.
  const keep = (now: Iterable<string>, before: string[]): string[] =>
    [...new Set([...now, ...(outcome.verdict === 'success' ? [] : before)])].slice(0, MAX_MEMO_ENTRIES);
  const among = (now: Iterable<string>, before: string[]): string[] =>
    [...now].filter((id) => before.includes(id));
  const visited = keep(visits.keys(), earlier.visited ?? []);
  return {
    receipts: keep(withheld > 0 ? among(done.receipts, earlier.receipts) : done.receipts, earlier.receipts),
    events: keep(dryRun ? among(done.events, earlier.events) : done.events, earlier.events),
    shown: dryRun && withheld > 0 && outcome.enqueue.length > 0 ? digest(all.shown) : undefined,
    visited: visited.length > 0 ? visited : undefined,
    waits: outcome.waits.size > 0 ? [...outcome.waits].slice(0, MAX_MEMO_ENTRIES) : undefined,
  };
}

type Schedule = Pick<RunEnding, 'delay' | 'failure' | 'interrupted'>;

/** A key that queues for a lease stays delayed, however its run ended. */
export function schedule(
  controller: Controller,
  outcome: Outcome,
  failures: number,
  writes: RunWrites,
): Schedule {
  const next = scheduleByVerdict(controller, outcome, failures, writes);
  if (outcome.waits.size === 0) return next;
  return { ...next, delay: Math.min(next.delay ?? Infinity, backoff(1, ASK_AGAIN_MS, ASK_AGAIN_MS)) };
}

/** A dry run does not come back to see what became of its writes. */
function scheduleByVerdict(
  controller: Controller,
  outcome: Outcome,
  failures: number,
  { dryRun, all }: RunWrites,
): Schedule {
  if (outcome.verdict === 'waiting') return { interrupted: true };
  if (outcome.verdict === 'success') return dryRun && !all.isEmpty ? {} : { delay: outcome.requeueAfter };
  if (outcome.verdict === 'interrupted') return { delay: 0, interrupted: true };
  const failure = { count: failures + 1, message: outcome.message! };
  if (outcome.verdict === 'terminal') return { failure };
  if (dryRun && all.changesObjects && failure.count >= DRY_ATTEMPTS && outcome.verdict !== 'unsynced') {
    return { failure };
  }
  const { initial = 100, max = 300_000 } = controller.backoff ?? {};
  return { failure, delay: backoff(failure.count, initial, max) };
}

/** Runs that come by the clock and change nothing fold into one entry, so they push out none that tells more. */
export function historyEntry(record: RunRecord, cause: string, outcome: Outcome): HistoryEntry {
  const { writes, result, error, observed } = record;
  const isRoutine = RECURRING.has(cause) && (observed || writes.length === 0);
  const isPlain = error === undefined && !observed;
  const likeness = !isRoutine ? undefined : isPlain ? cause : digest([cause, result, error, writes]);
  if (isReported(outcome)) return { record, sort: 'failed', likeness };
  if (cause === 'resync' && writes.length > 0) return { record, sort: 'repaired', likeness };
  return { record, sort: isRoutine ? 'routine' : 'changed', likeness };
}
