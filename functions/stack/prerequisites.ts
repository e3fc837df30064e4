import { createHash } from 'node:crypto';
import { parseDuration } from 'longshore';
import { endOf, isCurrent, isUnfinished, lastUpdateOf, requestOf } from './history.ts';
import { invalid, StackProblem } from './problem.ts';
import type { LastUpdate, Prerequisite, Stack } from './resources.ts';

/**
 * A success is recorded to the second, and with a shorter requirement it would expire before a dependent could use it.
 */
const SHORTEST_REQUIREMENT_MS = 10_000;
const MAX_NAMED = 10;
const MAX_ATTEMPT_IDS = 100;

export interface Unmet<S> {
  message: string;
  /** The Stacks that must run again, each with the value for its request annotation. */
  reruns: { stack: S; request: string }[];
}

export function namesOf(stack: Stack): string[] {
  return (stack.spec?.prerequisites ?? []).map(({ name }) => name);
}

/** Reads a Stack's prerequisites, and theirs in turn. One that does not exist is undefined. */
export async function readPrerequisites<S extends Stack>(
  stack: S,
  get: (name: string) => Promise<S | undefined>,
): Promise<Map<string, S | undefined>> {
  const found = new Map<string, S | undefined>([[stack.metadata.name, stack]]);
  for (const one of found.values()) {
    for (const name of one ? namesOf(one) : []) if (!found.has(name)) found.set(name, await get(name));
  }
  return found;
}

/** What keeps a Stack waiting, if anything. Throws if no wait could help. */
export function unmetOf<S extends Stack>(
  stack: Stack,
  others: ReadonlyMap<string, S | undefined>,
  now: number,
): Unmet<S> | undefined {
  const cycle = cycleThrough(stack.metadata.name, others);
  if (cycle)
    throw new StackProblem('PrerequisiteCycle', `The prerequisites form a cycle: ${cycle.join(' -> ')}`);
  const attemptId = attemptIdOf(stack);
  const blocking: string[] = [];
  const expired: string[] = [];
  const reruns: Unmet<S>['reruns'] = [];
  for (const [index, prerequisite] of (stack.spec.prerequisites ?? []).entries()) {
    const { name, requirement } = prerequisite;
    const maxAge = maxAgeOf(prerequisite, index);
    const other = others.get(name);
    const obstacle = obstacleOf(other);
    const last = other && lastUpdateOf(other);
    if (obstacle || !last) blocking.push(`${name} ${obstacle}`);
    else if (now - endOf(last) > maxAge && !requestedBy(last).includes(attemptId)) {
      expired.push(`${name} has not succeeded within ${requirement?.succeededWithinDuration}`);
      // Earlier IDs stay in the request, or two waiting dependents would overwrite each other's for ever.
      const attemptIds = [...requestedBy(last), attemptId].slice(-MAX_ATTEMPT_IDS).join('.');
      reruns.push({ stack: other, request: `after-${last.name ?? last.lastResyncTime}-for-${attemptIds}` });
    }
  }
  const all = [...blocking, ...expired];
  if (all.length === 0) return undefined;
  const rest = all.length > MAX_NAMED ? [`and ${all.length - MAX_NAMED} more`] : [];
  // While another prerequisite blocks, a new success would only expire again.
  return {
    message: [...all.slice(0, MAX_NAMED), ...rest].join('; '),
    reruns: blocking.length > 0 ? [] : reruns,
  };
}

/**
 * Identifies a dependent's next attempt. The ID goes into the request for a prerequisite to run again, and that run's
 * success counts as recent until the attempt has a result.
 */
function attemptIdOf(stack: Stack): string {
  const { uid, name, generation } = stack.metadata;
  const attempt = JSON.stringify([uid, name, generation, requestOf(stack), stack.status?.lastUpdate?.name]);
  return createHash('sha256').update(attempt).digest('hex').slice(0, 8);
}

function requestedBy({ reconcileRequest = '' }: LastUpdate): string[] {
  return /^after-.*-for-([\da-f.]+)$/.exec(reconcileRequest)?.[1]?.split('.') ?? [];
}

function obstacleOf(stack: Stack | undefined): string | undefined {
  if (!stack) return 'does not exist';
  if (stack.metadata.deletionTimestamp) return 'is being deleted';
  const last = lastUpdateOf(stack);
  if (!last || !isCurrent(last, stack) || isUnfinished(stack)) return 'has yet to finish an update';
  return last.state === 'succeeded' ? undefined : 'has failed';
}

function maxAgeOf({ requirement }: Prerequisite, index: number): number {
  const text = requirement?.succeededWithinDuration;
  const maxAge = text ? parseDuration(text) : Infinity;
  if (maxAge !== undefined && maxAge >= SHORTEST_REQUIREMENT_MS) return maxAge;
  const field = `spec.prerequisites[${index}].requirement.succeededWithinDuration`;
  throw invalid(`${field} must be a duration of at least 10s, such as 30m or 24h`);
}

/** The shortest way from a Stack back to itself. */
function cycleThrough(start: string, stacks: ReadonlyMap<string, Stack | undefined>): string[] | undefined {
  const cameFrom = new Map<string, string | undefined>([[start, undefined]]);
  for (const name of cameFrom.keys()) {
    const stack = stacks.get(name);
    for (const next of stack ? namesOf(stack) : []) {
      if (!cameFrom.has(next)) cameFrom.set(next, name);
      if (next !== start) continue;
      const cycle = [start];
      for (let step: string | undefined = name; step !== undefined; step = cameFrom.get(step))
        cycle.push(step);
      return cycle.reverse();
    }
  }
  return undefined;
}
