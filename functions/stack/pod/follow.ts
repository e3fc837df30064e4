// Follows the pod that a Stack's status names, and takes its result once it is over. Each change of the pod runs the
// Stack's key, so no worker need be there meanwhile.
import { isDnsSubdomain, Pod, Secret, type Stored } from 'longshore';
import { stalled } from '../conditions.ts';
import type { UpdateRecord } from '../execute.ts';
import { type Attempt, claimsOf, currentNameOf, isCurrent } from '../history.ts';
import { conclude, fieldsDuring, running } from '../progress.ts';
import { endClaims } from '../pulumi/index.ts';
import { report, type StackResult, type StackRun, withRequeue } from '../run.ts';
import { deadlineOf } from '../settings.ts';
import { type Purpose, purposeOf } from './kinds.ts';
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
  if (settings.runner !== 'pod' || !isDnsSubdomain(name)) return undefined;
  const pod = await ctx.get(Pod, name);
  const purpose = pod && purposeOf(pod);
  if (!pod || purpose?.stack !== stack.metadata.uid) return undefined;
  if (isOver(pod, Date.now())) {
    await collect(run, pod, purpose);
    return undefined;
  }
  if (!hasStarted(pod)) {
    if (!(await ctx.get(Secret, inputsName(name)))) return undefined;
    // The edit may be what mends a pod that cannot start.
    if (!isCurrent(purpose.attempt, stack)) await ctx.delete(pod);
  }
  return reportPod(run, pod, purpose);
}

export function reportPod(run: StackRun, pod: Pod, { attempt, cause }: Purpose): StackResult {
  const { name, deletionTimestamp } = pod.metadata;
  const obstacle = obstacleOf(pod);
  const isUnscheduled = pod.status?.conditions?.some(({ reason }) => reason === 'Unschedulable');
  const remark = deletionTimestamp
    ? ' (deleted, and its node has yet to report its end)'
    : isUnscheduled
      ? ' (no node has room for it)'
      : '';
  const conditions = obstacle
    ? stalled('WorkspaceFailed', `The pod ${name} cannot start: ${obstacle}`)
    : running(attempt as Attempt, cause, ` in the pod ${name}${remark}`);
  // No event tells that a node has stayed silent. The other timer only keeps a deleted Stack's finalizer.
  return withRequeue(deletionTimestamp ? LAST_WORD_MS : deadlineOf(run.settings), report(run, conditions));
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
  await ctx.setStatus({ status });
  Object.assign(stack.status!, status);
}
