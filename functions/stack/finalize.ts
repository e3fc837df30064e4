// Destroys a deleted Stack's resources. A result with `requeueAfter` keeps the finalizer, and one without removes it.
import type { Context, Stored } from 'longshore';
import { conditionsAfter, reconciling } from './conditions.ts';
import { deployedProjectOf } from './deployments.ts';
import { isCurrent, isUnfinished, lastUpdateOf } from './history.ts';
import { resolveInputs } from './inputs/index.ts';
import { followPod } from './pod/follow.ts';
import { StackProblem } from './problem.ts';
import type { PulumiInputs } from './pulumi/types.ts';
import type { LastUpdate, Stack } from './resources.ts';
import { withRequeue, readLive, type StackResult, report, reportProblem, type StackRun } from './run.ts';
import { blockedDelayOf, repeatTimeOf } from './schedule.ts';
import type { Settings } from './settings.ts';
import { type Origin, sourceOf } from './sources/index.ts';
import { updateOptionsOf } from './templates.ts';
import { checkSupported } from './unsupported.ts';
import { reportDryRun, update } from './update.ts';

const RELEASE: StackResult = {};
const CAUSE = 'the Stack was deleted';

export async function finalize(
  mirrored: Stored<Stack>,
  ctx: Context,
  settings: Settings,
): Promise<StackResult> {
  const stack = await readLive(mirrored, ctx);
  if (!stack.metadata.deletionTimestamp) throw new Error('The Stack is not being deleted');
  const run = { stack, ctx, settings };
  const unfinished = await followPod(run);
  if (unfinished) return keepFinalizer(run, unfinished);
  if (!stack.spec.destroyOnFinalize || stack.spec.preview) return RELEASE;
  const last = lastUpdateOf(stack);
  if (last?.type === 'destroy' && !isUnfinished(stack)) {
    if (last.state === 'succeeded' && !stack.status?.deployments?.length) return RELEASE;
    const isBackingOff =
      last.state !== 'succeeded' && isCurrent(last, stack) && Date.now() < repeatTimeOf(stack.spec, last);
    if (isBackingOff) return retryLater(run, last, report(run, conditionsAfter(last)));
  }
  try {
    return await destroy(run);
  } catch (error) {
    if (!(error instanceof StackProblem)) throw error;
    return keepFinalizer(run, reportProblem(run, error));
  }
}

async function destroy(run: StackRun): Promise<StackResult> {
  const { stack, ctx, settings } = run;
  checkSupported(stack.spec, settings.runner);
  const inputs = await inputsFor(run);
  if (ctx.dryRun) return withRequeue(blockedDelayOf(stack, Date.now()), reportDryRun(run, 'destroy', CAUSE));
  const origin = await originFor(run);
  const done = await update(run, { operation: 'destroy', origin, inputs, commit: undefined, cause: CAUSE });
  if (!done.last) return keepFinalizer(run, done.report);
  if (done.last.state === 'failed') return retryLater(run, done.last, done.report);
  if (done.report.status?.deployments?.length) {
    const conditions = reconciling('StackProcessing', 'A stack that was deployed earlier is left to destroy');
    return withRequeue(0, { ...done.report, conditions });
  }
  // The status is written first, in case the worker crashes before the finalizer is removed or another finalizer keeps
  // the Stack.
  await ctx.setStatus(done.report);
  return RELEASE;
}

function retryLater({ stack }: StackRun, last: LastUpdate, result: StackResult): StackResult {
  return withRequeue(Math.max(repeatTimeOf(stack.spec, last) - Date.now(), 0), result);
}

/**
 * Keeps the finalizer when a destroy could not start. Even a Stack with no status may have resources, as after a
 * restore from a backup.
 */
function keepFinalizer({ stack }: StackRun, result: StackResult): StackResult {
  return withRequeue(result.requeueAfter ?? blockedDelayOf(stack, Date.now()), result);
}

/** ConfigMaps are often deleted along with their Stack, and only the program needs its configuration. */
async function inputsFor({ stack, ctx }: StackRun): Promise<PulumiInputs> {
  try {
    return await resolveInputs(stack, ctx);
  } catch (error) {
    if (!(error instanceof StackProblem) || updateOptionsOf(stack.spec).runProgram) throw error;
    return resolveInputs({ ...stack, spec: { ...stack.spec, configRef: {}, secretsRef: {} } }, ctx);
  }
}

/** Undefined if the source is gone, and the destroy can do without it. */
async function originFor({ stack, ctx, settings }: StackRun): Promise<Origin | undefined> {
  const { spec, status } = stack;
  const isOptional = deployedProjectOf(stack) && !updateOptionsOf(spec).runProgram;
  const commit = status?.lastUpdate?.lastSuccessfulCommit;
  // The deployed commit is used, except with runProgram, where a new commit must be able to fix a failing destroy.
  const isPinned = spec.projectRepo && commit && isOptional;
  try {
    const deployed = isPinned ? { ...stack, spec: { ...spec, branch: undefined, commit } } : stack;
    return await (await sourceOf(deployed).resolve(ctx, settings.sources)).origin();
  } catch (error) {
    if (!(error instanceof StackProblem) || !isOptional) throw error;
    ctx.log.info(`Destroying without the source: ${error.message}`);
    return undefined;
  }
}
