// Computes a definition's status from its problems, and tells when a stored status is out of date.
import type { Condition, Context, Result, Stored } from 'longshore';
import { describeProblem, isPending, type Problem, PROBLEM_REASONS } from './problems.ts';
import type { RBACDefinition } from './resource.ts';

export const MAX_PROBLEMS = 50;

const RECONCILING = 'Reconciling';
const MIN_DELAY = 250;
const MAX_DELAY = 60_000;
const DELAY_PER_PENDING_SCOPE = 2;
/** A definition that has no status at this age is under rbac-manager's CRD, which cannot store one. */
const STATUS_GRACE = 60_000;

function rank({ reason }: Problem): number {
  return PROBLEM_REASONS.indexOf(reason);
}

/** Equal for equal problems, and sorts them worst first. */
function problemId(problem: Problem): string {
  return JSON.stringify([rank(problem), problem.namespace ?? '', problem.field ?? '', problem.message]);
}

function worstFirst(problems: Problem[]): Problem[] {
  const byId = new Map(problems.map((problem) => [problemId(problem), problem]));
  return [...byId.keys()].sort().map((id) => byId.get(id)!);
}

export function sameProblems(one: Problem[], other: Problem[]): boolean {
  const [first, second] = [one, other].map((problems) => worstFirst(problems).map(problemId).join());
  return first === second;
}

/** The scopes in which the status lists a problem. Undefined stands for the ClusterRoleBindings. */
export function scopesInStatus({ status }: RBACDefinition): (string | undefined)[] {
  const scoped = (status?.problems ?? []).filter(({ field }) => field === undefined);
  return [...new Set(scoped.map(({ namespace }) => namespace))];
}

/** The `Reconciling` condition, if it was written for the current generation. */
export function currentProgress({ metadata, status }: RBACDefinition): Condition | undefined {
  return status?.conditions?.find(
    ({ type, observedGeneration }) => type === RECONCILING && observedGeneration === metadata.generation,
  );
}

/** Whether the definition is Ready at its current generation. */
export function isReady(definition: RBACDefinition): boolean {
  const ready = definition.status?.conditions?.find(({ type }) => type === 'Ready');
  return ready?.status === 'True' && currentProgress(definition) !== undefined;
}

/** Whether the status controller should run, given the problems that one scope's key has just found. */
export function statusIsBehind(
  definition: RBACDefinition,
  namespace: string | undefined,
  found: Problem[],
  now: number,
): boolean {
  const { status, metadata } = definition;
  if (!status && now - Date.parse(metadata.creationTimestamp ?? '') > STATUS_GRACE) return false;
  const { problems = [], truncated } = status ?? {};
  // The status controller polls a large rollout. Enqueuing it for each namespace would keep it running without a pause.
  if (truncated && currentProgress(definition)?.status === 'True') return false;

  const shown = problems.filter((problem) => problem.field === undefined && problem.namespace === namespace);
  const shownIds = new Set(shown.map(problemId));
  const last = truncated ? problems.at(-1) : undefined;
  const worthShowing = found.filter(
    (problem) => !last || rank(problem) < rank(last) || shownIds.has(problemId(problem)),
  );
  return !sameProblems(shown, worthShowing);
}

export function statusFor(definition: RBACDefinition, found: Problem[], now: number): Result<RBACDefinition> {
  const problems = worstFirst(found);
  const blocking = problems.filter(({ reason }) => reason !== 'ExistingAccount');
  const pending = problems.filter(isPending).length;
  const [worst] = blocking;
  const more = blocking.length > 1 ? ' (see status.problems for more)' : '';
  // A rollout must not hide a problem that will outlast it.
  const progress = blocking.every(isPending) ? 'Progressing' : 'ProgressingWithErrors';
  return {
    status: {
      problems: problems.length > 0 ? problems.slice(0, MAX_PROBLEMS) : undefined,
      truncated: problems.length > MAX_PROBLEMS || undefined,
    },
    conditions: [
      worst
        ? {
            type: 'Ready',
            status: false,
            reason: worst.reason === 'Pending' ? 'Progressing' : worst.reason,
            message: describeProblem(worst) + more,
          }
        : { type: 'Ready', status: true, reason: 'Granted', message: 'Every binding is in place' },
      { type: RECONCILING, status: pending > 0, reason: pending > 0 ? progress : 'Settled' },
    ],
    ...(pending > 0 && { requeueAfter: pollDelay(definition, pending, now) }),
  };
}

/** The delay until a rollout is checked again. It grows with the rollout's size and age. */
function pollDelay(definition: RBACDefinition, pending: number, now: number): number {
  const progress = currentProgress(definition);
  const rollingSince = progress?.status === 'True' ? progress.lastTransitionTime : undefined;
  const since = definition.status ? rollingSince : definition.metadata.creationTimestamp;
  const age = since === undefined ? 0 : now - Date.parse(since);
  return Math.round(Math.min(MAX_DELAY, Math.max(MIN_DELAY, age / 4, pending * DELAY_PER_PENDING_SCOPE)));
}

/** Records a Warning for each problem, up to as many as a status holds. */
export function warn(
  ctx: Context,
  regarding: Stored,
  problems: (Omit<Problem, 'reason'> & { reason: string })[],
): void {
  for (const problem of problems.slice(0, MAX_PROBLEMS)) {
    ctx.event({ type: 'Warning', reason: problem.reason, message: describeProblem(problem), regarding });
  }
}
