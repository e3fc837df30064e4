// Works out an object's next status from what a run reports.
//
// Several controllers may keep the standard conditions of one kind. Each then has its own copies, such as
// `NAME.longshore.dev/Ready`, and the standard ones sum those up, so that no controller overwrites another's verdict.
import type { Stored } from '../../infra/kube/types.ts';
import { asSent, fieldOf, isSameJson } from '../../infra/primitives/json.ts';
import { authorOf, copyOf } from '../model/object-state.ts';
import type { Condition, ConditionInput } from '../sdk/context.ts';
import { difference, type Fields, merged } from './json.ts';

/** These hold only for as long as each run reports them. */
const TRANSIENT_CONDITIONS = ['Reconciling', 'Stalled'];
export const STANDARD_CONDITIONS = ['Ready', ...TRANSIENT_CONDITIONS];

/** What a run has to say in its object's status. */
export interface StatusReport {
  fields: Fields;
  conditions: ConditionInput[];
  /** Keep `observedGeneration`, and drop `Stalled` and `Reconciling` unless they are in `conditions`. */
  standard: boolean;
  /** The installed CRD may be another project's, whose conditions have no `reason` or `observedGeneration`. */
  sharedCrd?: boolean | undefined;
  /** The generation that was reconciled. */
  generation: number | undefined;
  /**
   * Set when other controllers keep the standard conditions too. `all` has this one as well, in order of name.
   * With `keepsMessage`, a condition that differs only in its message stays as it is.
   */
  shared?: { controller: string; all: string[]; keepsMessage: boolean } | undefined;
}

type Conditions = Map<string, Condition>;

function set(conditions: Conditions, next: Omit<Condition, 'lastTransitionTime'>, now: Date): void {
  const { type, status, reason, message, observedGeneration } = next;
  const was = conditions.get(type);
  const lastTransitionTime =
    was?.status === status ? was.lastTransitionTime : now.toISOString().replace(/\.\d+/, '');
  conditions.set(type, { type, status, reason, message, observedGeneration, lastTransitionTime });
}

function setReported(conditions: Conditions, report: StatusReport, now: Date): void {
  const { standard, shared } = report;
  const typeOf = (type: string): string =>
    shared && STANDARD_CONDITIONS.includes(type) ? copyOf(shared.controller, type) : type;
  for (const transient of standard ? TRANSIENT_CONDITIONS : []) {
    if (!report.conditions.some(({ type }) => type === transient)) conditions.delete(typeOf(transient));
  }
  for (const input of report.conditions) {
    const { reason, message = '' } = input;
    const type = typeOf(input.type);
    const status = input.status === 'Unknown' ? 'Unknown' : input.status ? 'True' : 'False';
    // Most built-in kinds would prune this field from a condition.
    const observedGeneration = standard ? report.generation : undefined;
    const was = conditions.get(type);
    const isRepeat =
      was?.status === status && was.reason === reason && was.observedGeneration === observedGeneration;
    if (!(shared?.keepsMessage && isRepeat))
      set(conditions, { type, status, reason, message, observedGeneration }, now);
  }
}

/** `Ready` is the worst of all controllers' verdicts, and the others hold if they hold for any. */
function sumUp(
  conditions: Conditions,
  controllers: string[],
  generation: number | undefined,
  now: Date,
): void {
  for (const type of STANDARD_CONDITIONS) {
    const waiting = { status: 'Unknown', reason: 'Pending', message: 'has not run yet' } as const;
    const verdicts = controllers.flatMap((controller) => {
      const own = conditions.get(copyOf(controller, type)) ?? (type === 'Ready' ? waiting : undefined);
      if (!own) return [];
      const message = own.message && `${controller}: ${own.message}`;
      return { ...own, type, message, observedGeneration: generation };
    });
    const order = type === 'Ready' ? ['False', 'Unknown', 'True'] : ['True', 'Unknown', 'False'];
    const [worst] = verdicts.sort((a, b) => order.indexOf(a.status) - order.indexOf(b.status));
    if (worst) set(conditions, worst, now);
    else conditions.delete(type);
  }
}

/** The latest generation that every controller has seen. */
function observedByAll(conditions: Conditions, { shared, generation }: StatusReport): number | undefined {
  const others = shared?.all.filter((name) => name !== shared.controller) ?? [];
  const seen = others.map((name) => conditions.get(copyOf(name, 'Ready'))?.observedGeneration ?? Infinity);
  return generation && Math.min(generation, ...seen);
}

/** The merge patch for an object's status, or undefined if it already says this. */
export function statusPatch(object: Stored, report: StatusReport, now = new Date()): Fields | undefined {
  const stored = (fieldOf(object, 'status') ?? {}) as Fields;
  const next = { ...stored, ...report.fields };
  const conditions: Conditions = new Map();
  if (report.conditions.length > 0) {
    for (const condition of (stored.conditions ?? []) as Condition[]) {
      const author = authorOf(condition.type);
      if (!report.standard || !author || report.shared?.all.includes(author))
        conditions.set(condition.type, condition);
    }
    setReported(conditions, report, now);
    if (report.shared && report.standard)
      sumUp(conditions, report.shared.all, observedByAll(conditions, report), now);
    const all = [...conditions.values()];
    const pruned = all.map(({ reason: _reason, observedGeneration: _generation, ...rest }) => rest);
    next.conditions = report.sharedCrd && isSameJson(pruned, stored.conditions) ? pruned : all;
  }
  if (report.standard) next.observedGeneration = observedByAll(conditions, report);
  // Merging into nothing removes nulls, which the server would not store.
  const patch = difference(stored, merged({}, asSent(next)) as Fields);
  return Object.keys(patch).length > 0 ? patch : undefined;
}
