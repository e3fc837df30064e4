import type { KubeObject } from 'longshore';
import type { Check } from './check.ts';

/** How an object fared in one check. */
export interface Outcome {
  check: Check;
  /** Empty if it passed. */
  messages: string[];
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

export function outcomeOf(check: Check, object: KubeObject): Outcome {
  const broken = (cause: string): Outcome => ({
    check,
    messages: shortened([`The check could not run: ${cause}`]),
    isBroken: true,
  });
  try {
    const messages: unknown = check.run(object);
    if (Array.isArray(messages) && messages.every((text) => typeof text === 'string'))
      return { check, messages: shortened(messages), isBroken: false };
    // Nothing awaits this promise, and an unhandled rejection would end the process.
    if (messages instanceof Promise) messages.catch(() => {});
    return broken('it must return an array of strings, and cannot be async');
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
