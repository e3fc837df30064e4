import { type Context, isApiError, NotSyncedError, type Stored } from 'longshore';
import { conditionsAfter, reconciling } from './conditions.ts';
import { isCurrent, lastUpdateOf } from './history.ts';
import { resolveInputs } from './inputs/index.ts';
import { followPod } from './pod/follow.ts';
import { readPrerequisites, unmetOf } from './prerequisites.ts';
import { StackProblem } from './problem.ts';
import { REQUEST_ANNOTATION, Stack } from './resources.ts';
import { withRequeue, readLive, type StackResult, report, reportProblem, type StackRun } from './run.ts';
import { decide, blockedDelayOf, idleDelayOf, resyncPeriodOf } from './schedule.ts';
import type { Settings } from './settings.ts';
import { sourceOf } from './sources/index.ts';
import { checkSupported } from './unsupported.ts';
import { operationOf, reportDryRun, update } from './update.ts';

export async function reconcile(
  mirrored: Stored<Stack>,
  ctx: Context,
  settings: Settings,
): Promise<StackResult> {
  const stack = await readLive(mirrored, ctx);
  if (stack.metadata.deletionTimestamp) throw new NotSyncedError('The Stack is being deleted');
  const run = { stack, ctx, settings };
  await adoptRecord(run);
  const unfinished = await followPod(run);
  if (unfinished) return unfinished;
  let nextPoll: number | undefined;
  try {
    checkSupported(stack.spec, settings.runner);
    const { polls } = sourceOf(stack);
    if (polls) nextPoll = resyncPeriodOf(stack.spec);
    const result = await converge(run, polls);
    return withRequeue(result.requeueAfter ?? nextPoll, result);
  } catch (error) {
    if (!(error instanceof StackProblem)) throw error;
    // A problem that no retry fixes may still be fixed by a new revision, so polling goes on.
    return withRequeue(error.retry ? blockedDelayOf(stack, Date.now()) : nextPoll, reportProblem(run, error));
  }
}

/**
 * Stores what `lastUpdateOf` inferred from an older operator's Ready condition, before an error can replace that
 * condition.
 */
async function adoptRecord(run: StackRun): Promise<void> {
  const { stack, ctx } = run;
  const [last, stored] = [lastUpdateOf(stack), stack.status?.lastUpdate];
  if (!last || (last.generation === stored?.generation && last.reconcileRequest === stored?.reconcileRequest))
    return;
  const due = reconciling('StackProcessing', 'The Stack has changed since its last update');
  await ctx.setStatus(report(run, isCurrent(last, stack) ? conditionsAfter(last) : due));
}

async function converge(run: StackRun, polls: boolean): Promise<StackResult> {
  const { stack, ctx, settings } = run;
  const revision = await sourceOf(stack).resolve(ctx, settings.sources);
  const decision = decide(stack, revision.id, Date.now());
  if (!decision.run) {
    const { last } = decision;
    return withRequeue(idleDelayOf(stack.spec, last, polls, Date.now()), report(run, conditionsAfter(last)));
  }
  const waiting = await awaitPrerequisites(run);
  if (waiting) return waiting;

  const { cause } = decision;
  const operation = operationOf(run);
  const inputs = await resolveInputs(stack, ctx);
  if (ctx.dryRun) return reportDryRun(run, operation, cause);
  const { report: result, last } = await update(run, {
    operation,
    origin: await revision.origin(),
    inputs,
    commit: revision.id,
    cause,
  });
  return last ? withRequeue(idleDelayOf(stack.spec, last, polls, Date.now()), result) : result;
}

/** No timer is needed: every change of a prerequisite runs its dependents. */
async function awaitPrerequisites(run: StackRun): Promise<StackResult | undefined> {
  const { stack, ctx } = run;
  const unmet = unmetOf(stack, await readPrerequisites(stack, (name) => ctx.get(Stack, name)), Date.now());
  if (!unmet) return undefined;
  // No prerequisite runs again for a Stack that could not start afterwards.
  if (unmet.reruns.length > 0) await resolveInputs(stack, ctx);
  for (const { stack: other, request } of unmet.reruns) {
    await ctx
      .patch(other, { metadata: { annotations: { [REQUEST_ANNOTATION]: request } } })
      .catch((error: unknown) => {
        // Most likely another dependent asked first. This key is retried once the mirror has caught up.
        throw isApiError(error, 404, 409) ? new NotSyncedError(`${other.metadata.name} has changed`) : error;
      });
  }
  return report(run, reconciling('PrerequisiteNotSatisfied', unmet.message));
}
