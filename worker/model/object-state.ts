// What an object's status says of it: that it is ready, only in progress, or not ready. It reads the conditions as
// kstatus does, except that a failure which is being retried, or whose spec has been edited, is still a failure.
import type { KubeObject } from '../../infra/kube/types.ts';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { abridged } from '../../infra/telemetry/message.ts';
import type { Controller } from '../sdk/controller.ts';
import { keepsStandardStatus } from '../sdk/declarations.ts';
import { isObserverLane } from './observers.ts';

const MAX_TEXT_LENGTH = 1000;
const YEAR_10000 = Date.UTC(10_000, 0);
/** Reasons of `Ready=False` that mean progress even without `Reconciling`. */
const PROGRESS = /^(?:Progressing|Pending|Finalizing)$/;
/** Reasons of `Reconciling` that own up to a failure, such as `RetryingAfterFailure` and `ProgressingWithRetry`. */
const SETBACK = /Fail|Error|Retry/;
const COPY = /^([^./]+)\.longshore\.dev\/(?:Ready|Reconciling|Stalled)$/;

export interface ObjectState {
  state: 'ready' | 'progressing' | 'not-ready';
  reason: string;
  message: string;
  /** In epoch milliseconds. Undefined if the object does not say, as for the time of an edit. */
  since: number | undefined;
}

type StoredCondition = Record<string, unknown>;

/** The type of a controller's own copy of a standard condition, on a kind whose status several controllers keep. */
export const copyOf = (controller: string, type: string): string => `${controller}.longshore.dev/${type}`;

/** The controller whose copy a condition is, if it is one. */
export const authorOf = (type: string): string | undefined => COPY.exec(type)?.[1];

/** Whether the conditions of the controller's objects are its own verdict, and not that of another operator. */
export function answersForState(controller: Controller): boolean {
  return keepsStandardStatus(controller) && !isObserverLane(controller.name);
}

/**
 * Undefined if the object has no verdict: it is yet to be reconciled, or its CRD cannot store one. Where several
 * controllers keep its status, `controller` asks for the verdict of one of them. It takes a status of any shape.
 */
export function stateOf(object: KubeObject, controller?: string): ObjectState | undefined {
  const conditions = conditionsOf(object);
  return verdictOf(object, conditions, authorsOf(conditions).size > 0 ? controller : undefined);
}

/** The verdict of each controller that has its own copies. If none has, the one verdict is under an empty name. */
export function verdictsOf(object: KubeObject): [controller: string, verdict: ObjectState | undefined][] {
  const conditions = conditionsOf(object);
  const authors = authorsOf(conditions);
  return (authors.size > 0 ? [...authors] : ['']).map((name) => [name, verdictOf(object, conditions, name)]);
}

function conditionsOf(object: KubeObject): Map<string, StoredCondition> {
  const list = fieldOf(fieldOf(object, 'status'), 'conditions');
  return new Map(
    (Array.isArray(list) ? list : []).filter(isMapping).map((each) => [textOf(each.type), each]),
  );
}

function authorsOf(conditions: Map<string, StoredCondition>): Set<string> {
  return new Set([...conditions.keys()].flatMap((type) => authorOf(type) ?? []));
}

function verdictOf(
  object: KubeObject,
  conditions: Map<string, StoredCondition>,
  author: string | undefined,
): ObjectState | undefined {
  const { generation = 0, deletionTimestamp } = object.metadata;
  const [ready, reconciling, stalled] = ['Ready', 'Reconciling', 'Stalled'].map((type) =>
    conditions.get(author ? copyOf(author, type) : type),
  );
  const observedByAll = author ? undefined : fieldOf(fieldOf(object, 'status'), 'observedGeneration');
  const observed = observedByAll ?? ready?.observedGeneration;
  const isBehind = typeof observed === 'number' && observed < generation;
  const progress = reconciling?.status === 'True' ? reconciling : undefined;

  let failure: StoredCondition | undefined;
  if (stalled?.status === 'True') failure = stalled;
  else if (progress) failure = SETBACK.test(textOf(progress.reason)) ? progress : undefined;
  else if (ready?.status === 'False' && !PROGRESS.test(textOf(ready.reason))) failure = ready;
  // A condition without a message leaves the telling to `Ready`.
  const told = (state: ObjectState['state'], condition: StoredCondition): ObjectState => {
    const { reason, message } = condition.message || !ready || ready.status === 'True' ? condition : ready;
    return {
      state,
      reason: textOf(reason),
      message: textOf(message),
      since: timeOf(condition.lastTransitionTime),
    };
  };

  // A deletion raises the generation, and a failure from before it no longer matters.
  if (failure && !(deletionTimestamp && isBehind)) return told('not-ready', failure);
  if (deletionTimestamp) {
    const finalizers = object.metadata.finalizers?.join(', ');
    const message = textOf(`It is being deleted${finalizers ? `, and waits for ${finalizers}` : ''}`);
    return { state: 'progressing', reason: 'Terminating', message, since: timeOf(deletionTimestamp) };
  }
  if (progress) return told('progressing', progress);
  if (ready && ready.status !== 'True') return told('progressing', ready);
  if (isBehind) {
    const message = `Generation ${generation} has yet to be reconciled`;
    return { state: 'progressing', reason: 'NewGeneration', message, since: undefined };
  }
  return ready || observed !== undefined ? told('ready', ready ?? {}) : undefined;
}

function textOf(value: unknown): string {
  return typeof value === 'string' ? abridged(value, MAX_TEXT_LENGTH) : '';
}

function timeOf(value: unknown): number | undefined {
  const time = value instanceof Date ? value.getTime() : Date.parse(textOf(value));
  return time > 0 && time < YEAR_10000 ? time : undefined;
}
