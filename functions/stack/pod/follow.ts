// Follows the pod that a Stack's status names, and takes its result once it is over. Each change of the pod runs the
// Stack's key, so no worker need be there meanwhile.
import { abridged, type Context, Pod, Secret, type Stored } from 'longshore';
import { stalled } from '../conditions.ts';
import type { UpdateRecord } from '../execute.ts';
import { type Attempt, claimsOf, currentNameOf, isCurrent, withClaims } from '../history.ts';
import { StackProblem } from '../problem.ts';
import { conclude, fieldsDuring, running } from '../progress.ts';
import { endClaims, UNLOCK_ANNOTATION } from '../pulumi/index.ts';
import { report, reportProblem, type StackResult, type StackRun, withRequeue } from '../run.ts';
import { blockedDelayOf } from '../schedule.ts';
import { deadlineOf, RUNNER } from '../settings.ts';
import { digestOf, INPUTS_GATE, isPodName, type Purpose, purposeOf } from './kinds.ts';
import { inputsName } from './layout.ts';
import {
  failureOf,
  hasStarted,
  isOver,
  LAST_WORD_MS,
  obstacleOf,
  provenEndOf,
  readRecord,
  wasInterrupted,
} from './state.ts';

/** In place of a pod's name, for an update that has no result and no pod any more. */
const NO_POD = 'ended';

/**
 * Resolves to the report while an update goes on in a pod. Otherwise the Stack may be decided on: an update that has
 * ended is by then in the status, and in `run.stack`.
 */
export async function followPod(run: StackRun): Promise<StackResult | undefined> {
  const { stack, ctx, settings } = run;
  const name = currentNameOf(stack);
  if (!isPodName(name, stack.metadata.name)) return undefined;
  if (settings.runner === 'local') return awaitVouching(run, name);
  const pod = await ctx.get(Pod, name);
  const purpose = pod && purposeOf(pod);
  if (!pod || purpose?.stack !== stack.metadata.uid) return undefined;
  if (isOver(pod, Date.now())) {
    await collect(run, pod, purpose);
    return undefined;
  }
  if (!hasStarted(pod)) {
    if (!(await ctx.get(Secret, inputsName(name)))) return undefined;
    // An edit, or another image in the settings, may be what mends a pod that cannot start.
    const isOutdated = obstacleOf(pod) && digestOf(purpose.attempt, stack, settings) !== purpose.digest;
    if (isOutdated || !isCurrent(purpose.attempt, stack)) await ctx.delete(pod);
    else await openGate(pod, ctx);
  }
  return reportPod(run, pod, purpose);
}

export async function openGate(pod: Stored<Pod>, ctx: Context): Promise<void> {
  const gates = pod.spec?.schedulingGates ?? [];
  const others = gates.filter(({ name }) => name !== INPUTS_GATE);
  if (others.length < gates.length) await ctx.patch(pod, { spec: { schedulingGates: others } });
}

/** The local runner may not read pods, so only a person can tell it that one from before the switch has ended. */
async function awaitVouching(run: StackRun, name: string): Promise<StackResult | undefined> {
  const { stack } = run;
  if (stack.metadata.annotations?.[UNLOCK_ANNOTATION] !== name) {
    const message =
      `An update began in the pod ${name}, which ${RUNNER}=local cannot follow. ` +
      `Once that pod has ended, set the annotation ${UNLOCK_ANNOTATION}=${name}`;
    return reportProblem(run, new StackProblem('UpdateConflict', message));
  }
  await storeStatus(run, {
    currentUpdate: withClaims({ ...stack.status!.currentUpdate, name: NO_POD }, claimsOf(stack)),
  });
  return undefined;
}

/** The rest of the run decides on `run.stack`, so that gets the fields too. */
async function storeStatus({ stack, ctx }: StackRun, status: StackResult['status']): Promise<void> {
  await ctx.setStatus({ status });
  Object.assign(stack.status!, status);
}

export function reportPod(run: StackRun, pod: Pod, { attempt, cause }: Purpose): StackResult {
  const { name, deletionTimestamp } = pod.metadata;
  const obstacle = obstacleOf(pod);
  const unscheduled = pod.status?.conditions?.find(({ reason }) => reason === 'Unschedulable');
  const remark = deletionTimestamp
    ? ' (deleted, and its node has yet to report its end)'
    : unscheduled
      ? ` (which has no node: ${abridged(unscheduled.message ?? '', 500)})`
      : '';
  const conditions = obstacle
    ? stalled('WorkspaceFailed', `The pod ${name} cannot start: ${obstacle}`)
    : running(attempt as Attempt, cause, ` in the pod ${name}${remark}`);
  // No event tells of a silent node or of new settings. The last timer only keeps a deleted Stack's finalizer.
  const delay = obstacle ? blockedDelayOf(run.stack, Date.now()) : deadlineOf(run.settings);
  return withRequeue(deletionTimestamp ? LAST_WORD_MS : delay, report(run, conditions));
}

async function collect(
  run: StackRun,
  pod: Stored<Pod>,
  { followsCutOff, ...purpose }: Purpose,
): Promise<void> {
  const { stack, ctx } = run;
  const attempt = purpose.attempt as Attempt;
  const { projectInfo, deployments } = stack.status!;
  const record: UpdateRecord = (await readRecord(pod, ctx)) ?? {
    projectInfo,
    deployments,
    claims: claimsOf(stack),
  };
  if (provenEndOf(pod) !== undefined) record.claims = endClaims(record.claims, claimsOf(stack));
  const cutOff = { ...attempt, name: NO_POD };
  const message = `The pod ${attempt.name} ended with no result: ${failureOf(pod)}`;
  const result = record.result ?? (wasInterrupted(pod) ? undefined : { state: 'failed' as const, message });
  const status = result
    ? conclude(
        run,
        attempt,
        { ...record, result },
        followsCutOff ? fieldsDuring(cutOff, {}).currentUpdate : undefined,
      )
    : fieldsDuring(cutOff, record);
  // No condition is set yet, since the Stack may have changed while the pod ran.
  await storeStatus(run, status);
}
