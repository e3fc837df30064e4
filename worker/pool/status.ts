import { asSent } from '../../infra/kube/json.ts';
import type { Stored } from '../../infra/kube/types.ts';
import type { Condition, ConditionInput } from '../sdk/controller.ts';
import { difference, type Fields, merged } from './json.ts';

/** What a run has to say in its object's status. */
export interface StatusReport {
  fields: Fields;
  conditions: ConditionInput[];
  /** Keep `observedGeneration`, and drop `Stalled` and `Reconciling` unless they are in `conditions`. */
  standard: boolean;
  /** The generation that was reconciled. */
  generation: number | undefined;
}

function mergeConditions(stored: Condition[], report: StatusReport, now: Date): Condition[] {
  const byType = new Map(stored.map((condition) => [condition.type, condition]));
  for (const passing of report.standard ? ['Stalled', 'Reconciling'] : []) {
    if (!report.conditions.some(({ type }) => type === passing)) byType.delete(passing);
  }
  for (const { type, reason, message = '', ...input } of report.conditions) {
    const status = input.status === 'Unknown' ? 'Unknown' : input.status ? 'True' : 'False';
    const was = byType.get(type);
    const lastTransitionTime =
      was?.status === status ? was.lastTransitionTime : now.toISOString().replace(/\.\d+/, '');
    // Most built-in kinds prune it from a condition, which would then never look up to date.
    const observedGeneration = report.standard ? report.generation : undefined;
    byType.set(type, { type, status, reason, message, lastTransitionTime, observedGeneration });
  }
  return [...byType.values()];
}

/** The merge patch for an object's status, or undefined if it already says this. */
export function statusPatch(object: Stored, report: StatusReport, now = new Date()): Fields | undefined {
  const stored = ('status' in object ? object.status : {}) as Fields;
  const next = { ...stored, ...report.fields };
  if (report.conditions.length > 0) {
    next.conditions = mergeConditions((stored.conditions ?? []) as Condition[], report, now);
  }
  if (report.standard) next.observedGeneration = report.generation;
  // Merging into nothing removes nulls, which the server would not store.
  const patch = difference(stored, merged({}, asSent(next)) as Fields);
  return Object.keys(patch).length > 0 ? patch : undefined;
}
