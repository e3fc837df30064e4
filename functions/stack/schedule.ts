// When a Stack runs. Every function here is pure, and times are milliseconds.
import { conditionOf, endOf, failuresOf, isCurrent, isUnfinished, lastUpdateOf } from './history.ts';
import type { LastUpdate, Stack, StackSpec } from './resources.ts';

export const MAX_FAILURES = 3;

const FIRST_RETRY_MS = 10_000;
const MINUTE_MS = 60_000;
const DAY_MS = 1440 * MINUTE_MS;
/** The fields are 64-bit, and a delay must be a safe integer. */
const LONGEST_MS = 3650 * DAY_MS;

export function resyncPeriodOf({ resyncFrequencySeconds = 0 }: StackSpec): number {
  return Math.min(Math.max(resyncFrequencySeconds * 1000, MINUTE_MS), LONGEST_MS);
}

function longestRetryOf({ retryMaxBackoffDurationSeconds: seconds = 0 }: StackSpec): number {
  return seconds > 0 ? Math.min(seconds * 1000, LONGEST_MS) : DAY_MS;
}

/** When `last` is to be repeated if nothing changes, or Infinity. Only a destroy is never given up. */
export function repeatTimeOf(spec: StackSpec, last: LastUpdate): number {
  const failures = failuresOf(last);
  if (failures === 0) return spec.continueResyncOnCommitMatch ? endOf(last) + resyncPeriodOf(spec) : Infinity;
  if (failures >= MAX_FAILURES && last.type !== 'destroy') return Infinity;
  return endOf(last) + Math.min(FIRST_RETRY_MS * 3 ** (failures - 1), longestRetryOf(spec));
}

export type Decision = { run: true; cause: string } | { run: false; last: LastUpdate };

/** Whether to update or preview a Stack whose source is at `revision`. */
export function decide(stack: Stack, revision: string, now: number): Decision {
  const because = (cause: string): Decision => ({ run: true, cause });
  const last = lastUpdateOf(stack);
  if (isUnfinished(stack)) return because('the last update was cut off');
  if (!last) return because('the Stack is new');
  if (last.generation !== stack.metadata.generation) return because('the spec has changed');
  if (!isCurrent(last, stack)) return because('a run was requested');
  if ((last.lastAttemptedCommit ?? '') !== revision) return because('the source has changed');
  if (now < repeatTimeOf(stack.spec, last)) return { run: false, last };
  return because(last.state === 'succeeded' ? 'a resync is due' : 'the last attempt failed');
}

/** The delay until a Stack that is not due is checked again, or undefined if only an event can make it due. */
export function idleDelayOf(
  spec: StackSpec,
  last: LastUpdate,
  polls: boolean,
  now: number,
): number | undefined {
  const delay = Math.min(repeatTimeOf(spec, last) - now, polls ? resyncPeriodOf(spec) : Infinity);
  return delay === Infinity ? undefined : Math.max(delay, 0);
}

/**
 * The delay until a Stack that could not start is tried again. It grows with the time that the Stack has not been
 * Ready.
 */
export function blockedDelayOf(stack: Stack, now: number): number {
  const ready = conditionOf(stack, 'Ready');
  const waited = ready?.status === 'False' ? now - Date.parse(ready.lastTransitionTime) : 0;
  const longest = Math.min(resyncPeriodOf(stack.spec), 5 * MINUTE_MS, longestRetryOf(stack.spec));
  return Math.min(Math.max(Math.round(waited / 2) || 0, FIRST_RETRY_MS), longest);
}
