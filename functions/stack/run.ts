import { type ConditionInput, type Context, NotSyncedError, type Result, type Stored } from 'longshore';
import { stalled } from './conditions.ts';
import { lastUpdateOf, requestOf } from './history.ts';
import type { StackProblem } from './problem.ts';
import { Stack } from './resources.ts';
import type { Settings } from './settings.ts';

export type Report = Result<Stack>;

/** One look at a Stack. */
export interface Run {
  /** As the API server had it at the start. */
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

/** Every report repeats `lastUpdate`, to keep what only an older operator's Ready condition implied. */
export function report({ stack }: Run, conditions: ConditionInput[], status: Report['status'] = {}): Report {
  const standing = { observedReconcileRequest: requestOf(stack), lastUpdate: lastUpdateOf(stack) };
  return { conditions, status: { ...standing, ...status } };
}

export function reportProblem(run: Run, { reason, message }: StackProblem): Report {
  run.ctx.event({ type: 'Warning', reason, message });
  return report(run, stalled(reason, message));
}

export function after(delay: number | undefined, result: Report): Report {
  return delay === undefined ? result : { ...result, requeueAfter: delay };
}
