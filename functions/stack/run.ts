import { type ConditionInput, type Context, NotSyncedError, type Result, type Stored } from 'longshore';
import { stalled } from './conditions.ts';
import { lastUpdateOf, requestOf } from './history.ts';
import type { StackProblem } from './problem.ts';
import { Stack } from './resources.ts';
import type { Settings } from './settings.ts';

export type StackResult = Result<Stack>;

/** One reconcile of a Stack. */
export interface StackRun {
  /** As the API server had it at the start. `followPod` adds the result of a pod that has ended. */
  stack: Stored<Stack>;
  ctx: Context;
  settings: Settings;
}

/** The mirror lacks the fields that may hold secrets, and whoever can write to Redis must not choose what is run. */
export async function readLive({ metadata }: Stored<Stack>, ctx: Context): Promise<Stored<Stack>> {
  const stack = await ctx.get(Stack, metadata.name, { live: true });
  if (stack?.metadata.uid !== metadata.uid) throw new NotSyncedError('The Stack is gone');
  // The operator's CRD allows a Stack without a spec.
  return { ...stack, spec: stack.spec ?? { stack: '' } };
}

/** Every result repeats `lastUpdate`, to keep what `lastUpdateOf` inferred from an older operator's Ready condition. */
export function report(
  { stack }: StackRun,
  conditions: ConditionInput[],
  status: StackResult['status'] = {},
): StackResult {
  const carried = { observedReconcileRequest: requestOf(stack), lastUpdate: lastUpdateOf(stack) };
  return { conditions, status: { ...carried, ...status } };
}

export function reportProblem(run: StackRun, { reason, message }: StackProblem): StackResult {
  run.ctx.event({ type: 'Warning', reason, message });
  return report(run, stalled(reason, message));
}

export function withRequeue(delay: number | undefined, result: StackResult): StackResult {
  return delay === undefined ? result : { ...result, requeueAfter: delay };
}
