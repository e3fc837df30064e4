import { type Context, isApiError, NotSyncedError, type Stored } from 'longshore';
import { conditionsAfter, reconciling } from './conditions.ts';
import { isCurrent, lastUpdateOf } from './history.ts';
import { resolveInputs } from './inputs/index.ts';
import { gather, unmetOf } from './prerequisites.ts';
import { StackProblem } from './problem.ts';
import { REQUEST_ANNOTATION, Stack } from './resources.ts';
import { after, readLive, type Report, report, reportProblem, type Run } from './run.ts';
import { decide, patienceOf, restOf, resyncPeriodOf } from './schedule.ts';
import type { Settings } from './settings.ts';
import { fetchSource, resolveRevision, sourceOf } from './sources/index.ts';
import { checkHonoured } from './unhonoured.ts';
import { operationOf, reportDryRun, update } from './update.ts';

export async function reconcile(mirrored: Stored<Stack>, ctx: Context, settings: Settings): Promise<Report> {
  const stack = await readLive(mirrored, ctx);
  if (stack.metadata.deletionTimestamp) throw new NotSyncedError('The Stack is being deleted');
  const run = { stack, ctx, settings };
  await adoptRecord(run);
  let nextPoll: number | undefined;
  try {
    checkHonoured(stack.spec);
    const { polls } = sourceOf(stack);
    if (polls) nextPoll = resyncPeriodOf(stack.spec);
    const result = await converge(run, polls);
    return after(result.requeueAfter ?? nextPoll, result);
  } catch (error) {
    if (!(error instanceof StackProblem)) throw error;
    // A new revision may mend even what a retry cannot.
    return after(error.retry ? patienceOf(stack, Date.now()) : nextPoll, reportProblem(run, error));
  }
}

/** An older operator's record rests on its Ready condition, which the first error would replace. */
async function adoptRecord(run: Run): Promise<void> {
  const { stack, ctx } = run;
  const [last, stored] = [lastUpdateOf(stack), stack.status?.lastUpdate];
  if (!last || (last.generation === stored?.generation && last.reconcileRequest === stored?.reconcileRequest))
    return;
  const due = reconciling('StackProcessing', 'The Stack has changed since its last update');
  await ctx.setStatus(report(run, isCurrent(last, stack) ? conditionsAfter(last) : due));
}

async function converge(run: Run, polls: boolean): Promise<Report> {
  const { stack, ctx, settings } = run;
  const revision = await resolveRevision(stack, ctx, settings.sources);
  const decision = decide(stack, revision.id, Date.now());
  if (!decision.run) {
    const { last } = decision;
    return after(restOf(stack.spec, last, polls, Date.now()), report(run, conditionsAfter(last)));
  }
  const waiting = await awaitPrerequisites(run);
  if (waiting) return waiting;

  const { cause } = decision;
  const operation = operationOf(run);
  const inputs = await resolveInputs(stack, ctx);
  if (ctx.dryRun) return reportDryRun(run, operation, cause);
  const { projectDir: project } = await fetchSource(revision, ctx, settings.sources);
  const { report: result, last } = await update(run, {
    operation,
    project,
    inputs,
    commit: revision.id,
    cause,
  });
  return last ? after(restOf(stack.spec, last, polls, Date.now()), result) : result;
}

/** No timer is needed: every change of a prerequisite runs its dependents. */
async function awaitPrerequisites(run: Run): Promise<Report | undefined> {
  const { stack, ctx } = run;
  const unmet = unmetOf(stack, await gather(stack, (name) => ctx.get(Stack, name)), Date.now());
  if (!unmet) return undefined;
  // No prerequisite runs again for a Stack that could not start afterwards.
  if (unmet.reruns.length > 0) await resolveInputs(stack, ctx);
  for (const { stack: other, request } of unmet.reruns) {
    await ctx
      .patch(other, { metadata: { annotations: { [REQUEST_ANNOTATION]: request } } })
      .catch((error: unknown) => {
        // Another dependent has asked first, most likely. This one then waits like it, on fresher data.
        throw isApiError(error, 404, 409) ? new NotSyncedError(`${other.metadata.name} has changed`) : error;
      });
  }
  return report(run, reconciling('PrerequisiteNotSatisfied', unmet.message));
}
