// A report with `requeueAfter` keeps the finalizer, and one without lets the Stack go.
import type { Context, Stored } from 'longshore';
import { conditionsAfter, reconciling } from './conditions.ts';
import { deployedProjectOf, judgeAbsence } from './deployments.ts';
import { isCurrent, isUnfinished, lastUpdateOf } from './history.ts';
import { resolveInputs } from './inputs/index.ts';
import { StackProblem } from './problem.ts';
import { readProject } from './pulumi/index.ts';
import type { ProjectInfo, PulumiInputs } from './pulumi/types.ts';
import type { LastUpdate, Stack } from './resources.ts';
import { after, readLive, type Report, report, reportProblem, type Run } from './run.ts';
import { patienceOf, repeatTimeOf } from './schedule.ts';
import type { Settings } from './settings.ts';
import { fetchSource, resolveRevision } from './sources/index.ts';
import { checkHonoured } from './unhonoured.ts';
import { reportDryRun, update } from './update.ts';

const RELEASE: Report = {};
const CAUSE = 'the Stack was deleted';

export async function finalize(mirrored: Stored<Stack>, ctx: Context, settings: Settings): Promise<Report> {
  const stack = await readLive(mirrored, ctx);
  if (!stack.metadata.deletionTimestamp) throw new Error('The Stack is not being deleted');
  if (!stack.spec.destroyOnFinalize || stack.spec.preview) return RELEASE;
  const run = { stack, ctx, settings };
  const last = lastUpdateOf(stack);
  if (last?.type === 'destroy' && !isUnfinished(stack)) {
    if (last.state === 'succeeded' && !stack.status?.deployments?.length) return RELEASE;
    const isResting =
      last.state !== 'succeeded' && isCurrent(last, stack) && Date.now() < repeatTimeOf(stack.spec, last);
    if (isResting) return retryLater(run, last, report(run, conditionsAfter(last)));
  }
  try {
    return await destroy(run);
  } catch (error) {
    if (!(error instanceof StackProblem)) throw error;
    return hold(run, reportProblem(run, error));
  }
}

async function destroy(run: Run): Promise<Report> {
  const { stack, ctx } = run;
  checkHonoured(stack.spec);
  const inputs = await inputsFor(run);
  if (ctx.dryRun) return after(patienceOf(stack, Date.now()), reportDryRun(run, 'destroy', CAUSE));
  const project = await projectFor(run);
  const fallback =
    typeof project === 'string' && !stack.spec.runProgram ? deployedProjectOf(stack) : undefined;
  const namesBackend = (used: string | ProjectInfo): boolean =>
    typeof used === 'string' || Boolean(stack.spec.backend || inputs.env.PULUMI_BACKEND_URL || used.backend);
  const done = await update(run, {
    operation: 'destroy',
    project,
    inputs,
    commit: undefined,
    cause: CAUSE,
    fallback,
    judge: (outcome, used) => judgeAbsence(stack, outcome, namesBackend(used)),
  });
  if (!done.last) return hold(run, done.report);
  if (done.last.state === 'failed') return retryLater(run, done.last, done.report);
  if (done.report.status?.deployments?.length) {
    const conditions = reconciling('StackProcessing', 'A stack that was deployed earlier is left to destroy');
    return after(0, { ...done.report, conditions });
  }
  // For a crash before the finalizer goes, and for a Stack that another finalizer keeps.
  await ctx.setStatus(done.report);
  return RELEASE;
}

function retryLater({ stack }: Run, last: LastUpdate, result: Report): Report {
  return after(Math.max(repeatTimeOf(stack.spec, last) - Date.now(), 0), result);
}

/** A destroy could not start. Even a Stack with no status may have resources, as after a restore from a backup. */
function hold({ stack }: Run, result: Report): Report {
  return after(result.requeueAfter ?? patienceOf(stack, Date.now()), result);
}

/** ConfigMaps are often deleted along with their Stack, and only the program needs its configuration. */
async function inputsFor({ stack, ctx }: Run): Promise<PulumiInputs> {
  try {
    return await resolveInputs(stack, ctx);
  } catch (error) {
    if (!(error instanceof StackProblem) || stack.spec.runProgram) throw error;
    return resolveInputs({ ...stack, spec: { ...stack.spec, configRef: {}, secretsRef: {} } }, ctx);
  }
}

/** The source is preferred, since it has the stack's settings file and what a dynamic provider needs. */
async function projectFor({ stack, ctx, settings }: Run): Promise<string | ProjectInfo> {
  const { spec, status } = stack;
  const known = deployedProjectOf(stack);
  const commit = status?.lastUpdate?.lastSuccessfulCommit;
  // With runProgram, a new commit must be able to mend a destroy that fails.
  const isPinned = spec.projectRepo && commit && known && !spec.runProgram;
  try {
    const deployed = isPinned ? { ...stack, spec: { ...spec, branch: undefined, commit } } : stack;
    const revision = await resolveRevision(deployed, ctx, settings.sources);
    const { projectDir } = await fetchSource(revision, ctx, settings.sources);
    if (!known) return projectDir;
    const found = await readProject(projectDir).catch(() => undefined);
    if (found?.name === known.name && (!known.backend || found.backend === known.backend)) return projectDir;
    throw new StackProblem(
      'SourceUnavailable',
      `The source no longer has the project ${known.name} as it was deployed`,
    );
  } catch (error) {
    if (!(error instanceof StackProblem) || !known || spec.runProgram) throw error;
    ctx.log.info(`Destroying without the source: ${error.message}`);
    return known;
  }
}
