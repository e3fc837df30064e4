// What a Stack's status says of its updates. It is the only record, so a restart or an empty Redis changes nothing.
import type { Condition } from 'longshore';
import type { Operation } from './pulumi/types.ts';
import { type CurrentUpdate, type LastUpdate, REQUEST_ANNOTATION, type Stack } from './resources.ts';

/** One attempt at an update, with the generation, request and commit that it is for. */
export interface Attempt {
  name: string;
  type: Operation;
  generation: number | undefined;
  reconcileRequest: string | undefined;
  commit: string | undefined;
}

export function requestOf(stack: Stack): string | undefined {
  return stack.metadata.annotations?.[REQUEST_ANNOTATION] || undefined;
}

export function conditionOf(stack: Stack, type: string): Condition | undefined {
  return stack.status?.conditions?.find((condition) => condition.type === type);
}

/**
 * The last update. Older Pulumi operators recorded no generation or request in it, so while Ready is true the observed
 * ones are filled in.
 */
export function lastUpdateOf(stack: Stack): LastUpdate | undefined {
  const { lastUpdate: last, observedGeneration, observedReconcileRequest } = stack.status ?? {};
  if (last?.state !== 'succeeded' || conditionOf(stack, 'Ready')?.status !== 'True') return last;
  return {
    ...last,
    generation: last.generation ?? observedGeneration,
    reconcileRequest: last.reconcileRequest ?? (observedReconcileRequest || undefined),
  };
}

/** Whether `last` was for the current spec and request. Removing the request annotation does not ask for an update. */
export function isCurrent(last: LastUpdate, stack: Stack): boolean {
  const request = requestOf(stack);
  return last.generation === stack.metadata.generation && (!request || request === last.reconcileRequest);
}

/** Whether an update has begun and has no result. Unless it is running, it was cut off. */
export function isUnfinished(stack: Stack): boolean {
  return stack.status?.currentUpdate?.generation !== undefined;
}

/** The operator leaves the count out after a first failure. */
export function failuresOf(last: LastUpdate): number {
  return last.state === 'succeeded' ? 0 : Math.max(1, last.failures ?? 0);
}

export function endOf(last: LastUpdate): number {
  return Date.parse(last.lastResyncTime ?? '') || 0;
}

/** The name of the update that has begun, which is that of its pod if it has one. */
export function currentNameOf(stack: Stack): string | undefined {
  return isUnfinished(stack) ? stack.status?.currentUpdate?.name?.split(' ')[0] : undefined;
}

/**
 * The claims to backend locks (pulumi/claims.ts). They are appended to the update's name, since the Pulumi operator's
 * CRD would prune a new field.
 */
export function claimsOf(stack: Stack): string | undefined {
  return /^\S* (.+)$/s.exec(stack.status?.currentUpdate?.name ?? '')?.[1];
}

export function withClaims(
  current: CurrentUpdate | undefined,
  claims: string | undefined,
): CurrentUpdate | undefined {
  const [name = 'ended'] = current?.name?.split(' ') ?? [];
  if (claims) return { ...current, name: `${name} ${claims}` };
  return current?.generation === undefined ? undefined : { ...current, name };
}

export function lastUpdateAfter(
  stack: Stack,
  { commit, ...attempt }: Attempt,
  result: { state: 'succeeded' | 'failed'; message: string; permalink?: string | undefined },
  now: number,
): LastUpdate {
  const before = lastUpdateOf(stack);
  const isRetry =
    before !== undefined &&
    isCurrent(before, stack) &&
    (before.type ?? attempt.type) === attempt.type &&
    (commit === undefined || commit === before.lastAttemptedCommit);
  const isDeployed = result.state === 'succeeded' && attempt.type === 'up';
  return {
    ...attempt,
    state: result.state,
    message: result.message,
    permalink: result.permalink,
    lastAttemptedCommit: commit ?? before?.lastAttemptedCommit,
    lastSuccessfulCommit: isDeployed ? commit : before?.lastSuccessfulCommit,
    lastResyncTime: new Date(now).toISOString().replace(/\.\d+/, ''),
    failures: result.state === 'failed' ? (isRetry ? failuresOf(before) : 0) + 1 : undefined,
  };
}
