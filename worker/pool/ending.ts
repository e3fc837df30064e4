// What a run leaves behind: when its key runs next, the state that is carried to that run, a line in the log, and an
// entry in the key's history.
import { ContestedError } from '../../infra/kube/repairs.ts';
import { digest } from '../../infra/primitives/digest.ts';
import type { TokenBucket } from '../../infra/primitives/limiters.ts';
import { backoff } from '../../infra/primitives/waiting.ts';
import { causeType } from '../model/cause.ts';
import type { ShownEvent } from '../model/writes.ts';
import { isReported, type RunOutcome } from '../reconcile/reconcile.ts';
import type { WriteSender } from '../reconcile/sender.ts';
import type { Log } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import type { HistoryEntry, RunRecord } from '../store/history/history.ts';
import type { BegunRun, RunEnding } from '../store/workqueue/workqueue.ts';

const MAX_CARRIED_ENTRIES = 1000;
/** The length in JSON of the Events that one run keeps in the history. */
const MAX_EVENTS_LENGTH = 2500;
/** After this many failures in a row, a dry run is taken to fail for want of its own writes. */
const DRY_ATTEMPTS = 3;
/** The causes of runs that no change has asked for. */
const RECURRING = new Set(['resync', 'requeue', 'retry', 'interrupted', 'turn']);
/** A key that queues for a lease is run when its turn comes. It also asks again this often, in case Redis lost it. */
const ASK_AGAIN_MS = 120_000;

/** What one run of a key leaves for the next: digests and ids only. Redis stores it under these field names. */
export interface CarriedState {
  /** Apply digests. */
  receipts: string[];
  /** Digests of the Events that have been recorded. */
  events: string[];
  /** A digest of what a dry run that enqueued keys would have written. */
  shown?: string | undefined;
  /** The other clusters that list writes of this key as withheld. */
  visited?: string[] | undefined;
  /** The leases that the key queues for. */
  waits?: string[] | undefined;
}

export function parseCarried(text: string): CarriedState {
  return text ? (JSON.parse(text) as CarriedState) : { receipts: [], events: [] };
}

export function carriedText(carried: CarriedState): string {
  return carried.receipts.length + carried.events.length > 0 ||
    carried.shown ||
    carried.visited ||
    carried.waits
    ? JSON.stringify(carried)
    : '';
}

/** `events` are those that count as recorded. A write or an Event that was withheld is not carried as done. */
export function nextCarried(
  earlier: CarriedState,
  applyDigests: Set<string>,
  events: string[],
  outcome: RunOutcome,
  writes: WriteSender,
): CarriedState {
  const { dryRun, withheld, withheldFrom, all } = writes;
  // A run that stopped early may not have reached what the one before it had.
  const keep = (now: Iterable<string>, before: string[]): string[] =>
    [...(outcome.result === 'success' ? now : new Set([...now, ...before]))].slice(0, MAX_CARRIED_ENTRIES);
  const among = (now: Iterable<string>, before: string[]): string[] =>
    [...now].filter((id) => before.includes(id));
  const visited = keep(withheldFrom.keys(), earlier.visited ?? []);
  return {
    receipts: keep(withheld > 0 ? among(applyDigests, earlier.receipts) : applyDigests, earlier.receipts),
    events: keep(dryRun ? among(events, earlier.events) : events, earlier.events),
    shown: dryRun && withheld > 0 && outcome.enqueue.length > 0 ? digest(all.shown) : undefined,
    visited: visited.length > 0 ? visited : undefined,
    waits: outcome.waits.size > 0 ? [...outcome.waits].slice(0, MAX_CARRIED_ENTRIES) : undefined,
  };
}

/** Gives a key back as it was. */
export function untouched({ cause, expectations, carried }: BegunRun): RunEnding {
  return { unrunCause: cause, interrupted: true, expectations, carried, ownWrites: [], enqueue: [] };
}

type NextRun = Pick<RunEnding, 'delay' | 'failure' | 'interrupted'>;

/** When the key runs next. One that queues for a lease always gets a delay, however its run ended. */
export function schedule(
  controller: Controller,
  outcome: RunOutcome,
  failures: number,
  writes: WriteSender,
): NextRun {
  const next = scheduleByResult(controller, outcome, failures, writes);
  if (outcome.waits.size === 0) return next;
  return { ...next, delay: Math.min(next.delay ?? Infinity, backoff(1, ASK_AGAIN_MS, ASK_AGAIN_MS)) };
}

/** A dry run that withheld writes is not requeued, since it would wait for ever for them to take effect. */
function scheduleByResult(
  controller: Controller,
  outcome: RunOutcome,
  failures: number,
  { dryRun, all }: WriteSender,
): NextRun {
  if (outcome.result === 'waiting') return { interrupted: true };
  if (outcome.result === 'success') return dryRun && !all.isEmpty ? {} : { delay: outcome.requeueAfter };
  if (outcome.result === 'interrupted') return { delay: 0, interrupted: true };
  const failure = { count: failures + 1, message: outcome.message! };
  if (outcome.result === 'terminal') return { failure };
  if (dryRun && all.changesObjects && failure.count >= DRY_ATTEMPTS && outcome.result !== 'unsynced') {
    return { failure };
  }
  if (outcome.error instanceof ContestedError) return { failure, delay: outcome.error.retryAfterMs };
  const { initial = 100, max = 300_000 } = controller.backoff ?? {};
  return { failure, delay: backoff(failure.count, initial, max) };
}

export function logOutcome(log: Log, begun: BegunRun, outcome: RunOutcome, delay: number | undefined): void {
  const { result, message } = outcome;
  const details = { cause: causeType(begun.cause), result, nextInMs: delay && Math.round(delay) };
  if (isReported(outcome)) {
    const stack = result === 'error' && begun.failures === 0 ? outcome.stack : undefined;
    log.error({ ...details, stack }, `reconcile failed: ${message}`);
  } else if (result === 'interrupted') {
    log.warn(details, `reconcile interrupted: ${message}`);
  } else {
    log.debug(details, message ?? 'reconciled');
  }
}

/** The Events that fit into the history, warnings first. */
export function keptEvents(events: ShownEvent[]): ShownEvent[] | undefined {
  if (events.length === 0) return undefined;
  let length = 0;
  return events
    .toSorted((a, b) => Number(b.type === 'Warning') - Number(a.type === 'Warning'))
    .filter((event) => (length += JSON.stringify(event).length) <= MAX_EVENTS_LENGTH);
}

/**
 * Recurring runs that change nothing fold into one entry, so that they do not push the telling ones out. A resync
 * that finds nothing to do gets an entry only while `quietResyncs` has tokens, since a large one would evict its own.
 */
export function historyEntry(
  record: RunRecord,
  { cause, failures }: BegunRun,
  outcome: RunOutcome,
  quietResyncs: TokenBucket,
): HistoryEntry {
  const { writes, result, error, observed } = record;
  const isQuietResync = cause === 'resync' && result === 'success' && writes.length === 0 && failures === 0;
  if (isQuietResync && !quietResyncs.tryTake()) return { record, sort: undefined };
  const isRoutine = RECURRING.has(cause) && (observed || writes.length === 0);
  const isPlain = error === undefined && !observed;
  const likeness = !isRoutine ? undefined : isPlain ? cause : digest([cause, result, error, writes]);
  if (isReported(outcome)) return { record, sort: 'failed', likeness };
  if (cause === 'resync' && writes.length > 0) return { record, sort: 'repaired', likeness };
  if (isRoutine) return { record, sort: 'routine', likeness };
  return { record, sort: writes.length > 0 ? 'changed' : 'unchanged', likeness };
}
