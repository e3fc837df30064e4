// Turns an update's record into the Stack's status and Events, whichever runner made it.
import type { ConditionInput } from 'longshore';
import { reconciling } from './conditions.ts';
import type { UpdateRecord, UpdateResult, UpdateSpec } from './execute.ts';
import { type Attempt, lastUpdateAfter, withClaims } from './history.ts';
import { fitOutputs } from './outputs.ts';
import { StackProblem } from './problem.ts';
import type { CurrentUpdate, LastUpdate } from './resources.ts';
import { readLive, report, reportProblem, type StackResult, type StackRun, withRequeue } from './run.ts';
import { blockedDelayOf } from './schedule.ts';
import type { Origin } from './sources/index.ts';

/** An update that is due, for a runner to make. */
export interface DueUpdate {
  attempt: Attempt;
  /** Why it runs, for people. */
  cause: string;
  spec: UpdateSpec;
  /** Undefined for a destroy that is to go without the source. */
  origin: Origin | undefined;
}

export interface Update {
  report: StackResult;
  /** Undefined unless Pulumi has run to its end. The report then says when to come back. */
  last?: LastUpdate | undefined;
}

type StatusFields = NonNullable<StackResult['status']>;

export function running({ type }: Attempt, cause: string, where = ''): ConditionInput[] {
  return reconciling('StackProcessing', `Running pulumi ${type}${where}, because ${cause}`);
}

/** The status of an update that has no result yet. */
export function fieldsDuring(
  { type, ...current }: Attempt,
  { claims, projectInfo, deployments }: UpdateRecord,
): StatusFields {
  return { currentUpdate: withClaims(current, claims), projectInfo, deployments };
}

/** An old CRD silently prunes these fields, and a Stack that cannot record an update would repeat it for ever. */
export async function checkKept({ stack, ctx }: StackRun, written: Attempt): Promise<void> {
  const kept = (await readLive(stack, ctx)).status?.currentUpdate;
  if (kept?.generation === written.generation && kept?.reconcileRequest === written.reconcileRequest) return;
  throw new StackProblem(
    'CrdOutdated',
    'The installed Stack CRD cannot record an update. Replace it with that of `longshore manifests crds --functions stack`',
  );
}

/** The status after a result, whose Events it records. If nothing ran, `earlier` is the current update again. */
export function conclude(
  { stack, ctx }: StackRun,
  attempt: Attempt,
  { claims, projectInfo, deployments, notes = [], result }: UpdateRecord & { result: UpdateResult },
  earlier: CurrentUpdate | undefined,
): StatusFields {
  for (const note of notes) ctx.event({ type: 'Warning', ...note });
  if (result.state === 'blocked')
    return { currentUpdate: withClaims(earlier, claims), projectInfo, deployments };
  const { state } = result;
  const message = `pulumi ${attempt.type} ${state} (${attempt.name}): ${result.message}`;
  if (state === 'succeeded') ctx.event({ reason: 'StackUpdateSuccessful', message });
  else ctx.event({ type: 'Warning', reason: 'StackUpdateFailure', message });
  ctx.log[state === 'succeeded' ? 'info' : 'warn'](`pulumi ${attempt.type} ${state}`);
  return {
    lastUpdate: lastUpdateAfter(stack, attempt, result, Date.now()),
    currentUpdate: withClaims(undefined, claims),
    projectInfo,
    deployments,
    ...(state === 'succeeded' && attempt.type !== 'preview' && { outputs: fitOutputs(result.outputs ?? {}) }),
  };
}

export function reportBlocked(
  run: StackRun,
  { reason, message, retry }: UpdateResult & { state: 'blocked' },
  delay = blockedDelayOf(run.stack, Date.now()),
): StackResult {
  const blocked =
    reason === 'UpdateConflict' && run.stack.spec.retryOnUpdateConflict
      ? report(run, reconciling('RetryingAfterFailure', message))
      : reportProblem(run, new StackProblem(reason, message));
  return withRequeue(retry ? delay : undefined, blocked);
}
