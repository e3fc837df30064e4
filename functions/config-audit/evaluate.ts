import type { KubeObject } from 'longshore';
import type { Check, Fault } from './check.ts';

/** How an object fared in one check. */
export interface Outcome {
  check: Check;
  /** Empty if it passed. */
  messages: string[];
  /** The containers that its faults are in, each once. Undefined stands for the object as a whole. */
  containers: (string | undefined)[];
  /** The check threw, or did not return messages. That counts as a failure. */
  isBroken: boolean;
}

/** These limits keep a report far below etcd's size limit, whatever the object holds. */
const MOST_MESSAGES = 10;
const LONGEST_MESSAGE = 300;

export function appliesTo({ kinds }: Check, { apiVersion, kind }: Omit<KubeObject, 'metadata'>): boolean {
  return kinds.some((known) => known.kind === kind && known.apiVersion === apiVersion);
}

function shortened(messages: string[]): string[] {
  const shown = messages
    .slice(0, MOST_MESSAGES)
    .map((text) => (text.length > LONGEST_MESSAGE ? `${text.slice(0, LONGEST_MESSAGE - 1)}…` : text));
  return messages.length > shown.length ? [...shown, `and ${messages.length - shown.length} more`] : shown;
}

function isFault(value: unknown): value is Fault {
  const { message, container } = Object(value) as Record<string, unknown>;
  return typeof value === 'string' || (typeof message === 'string' && typeof container === 'string');
}

export function outcomeOf(check: Check, object: KubeObject): Outcome {
  const broken = (cause: string): Outcome => ({
    check,
    messages: shortened([`The check could not run: ${cause}`]),
    containers: [undefined],
    isBroken: true,
  });
  try {
    const faults: unknown = check.run(object);
    if (Array.isArray(faults) && faults.every(isFault)) {
      const placed = faults.map((one) => (typeof one === 'string' ? { message: one, container: '' } : one));
      const containers = [...new Set(placed.map(({ container }) => container || undefined))];
      return {
        check,
        messages: shortened(placed.map(({ message }) => message)),
        containers,
        isBroken: false,
      };
    }
    // Nothing awaits this promise, and an unhandled rejection would end the process.
    if (faults instanceof Promise) faults.catch(() => {});
    return broken('it must return an array of strings or of { message, container }, and cannot be async');
  } catch (error) {
    if (!(error instanceof Error)) return broken('it threw something that is no Error');
    // An error may quote what the check read, as JSON.parse does.
    return broken(check.live ? `it threw a ${error.name}` : error.message);
  }
}

/** Runs those of `checks` that are for the object's kind. It needs no cluster, so it suits a check's unit test. */
export function evaluate(object: KubeObject, checks: readonly Check[]): Outcome[] {
  return checks.filter((check) => appliesTo(check, object)).map((check) => outcomeOf(check, object));
}
