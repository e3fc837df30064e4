// A blank template variable leaves a null in YAML. Without that field a selector reaches more, and a subject means
// another account. So the CRDs keep such nulls, and this file turns them into values that are invalid.
import { isDeepStrictEqual } from 'node:util';
import { decodeJson, type ObjectMeta } from 'longshore';
import type { Entry, NamespaceSelector, WrittenEntry, WrittenSelector } from './resource.ts';

/** No label or pattern can be this. Unlike a null, it survives a merge patch and any CRD on its way into a copy. */
const BLANK = '<blank>';
const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

export type Annotated = Pick<ObjectMeta, 'annotations'>;

/**
 * The value at a path in what a client-side `kubectl apply` was given, if that has any null. kubectl drops nulls from
 * what it sends, and keeps them in this annotation. The mirror lacks it, so only an object that was read live tells.
 */
export function lastApplied({ annotations }: Annotated, ...path: string[]): unknown {
  const text = annotations?.[LAST_APPLIED];
  try {
    return text?.includes('null') ? at(decodeJson(text), ...path) : undefined;
  } catch {
    return undefined;
  }
}

function at(root: unknown, ...path: (string | number)[]): unknown {
  return path.reduce((node, step) => (node as Record<string, unknown> | null | undefined)?.[step], root);
}

/** Whether `stored` is what is left of `applied` without its nulls. If not, the field was written since. */
function stemsFrom(stored: unknown, applied: unknown): boolean {
  if (typeof stored !== 'object' || typeof applied !== 'object' || !stored || !applied)
    return stored === applied;
  const names = Object.keys(applied).filter((name) => Array.isArray(applied) || at(applied, name) !== null);
  return (
    Array.isArray(stored) === Array.isArray(applied) &&
    isDeepStrictEqual(names.sort(), Object.keys(stored).sort()) &&
    names.every((name) => stemsFrom(at(stored, name), at(applied, name)))
  );
}

/** The selector with an invalid term for each null. `applied` is its counterpart from `lastApplied`. */
export function markedSelector(stored: WrittenSelector, applied: unknown): NamespaceSelector {
  const written = stemsFrom(stored, applied) ? (applied as WrittenSelector) : stored;
  const { matchLabels, matchExpressions, matchNames } = written;
  const labels = Object.entries(matchLabels ?? {}).map(([key, value]) => [key, value ?? BLANK] as const);
  return {
    ...(matchLabels !== undefined && { matchLabels: Object.fromEntries(labels) }),
    ...(matchExpressions !== undefined && {
      matchExpressions: matchExpressions ?? [{ key: BLANK, operator: 'Exists' }],
    }),
    ...(matchNames !== undefined && { matchNames: matchNames ?? [BLANK] }),
  };
}

/** The entries with their selectors marked, and with `''` for a subject's blank namespace. */
export function markedEntries(stored: WrittenEntry[], applied: unknown): Entry[] {
  return stored.map(({ subjects, roleBindings, ...entry }, position) => ({
    ...entry,
    subjects: subjects.map((subject, index) => {
      const given = at(applied, position, 'subjects', index);
      const isBlank =
        subject.namespace === null || (at(given, 'namespace') === null && stemsFrom(subject, given));
      return (isBlank ? { ...subject, namespace: '' } : subject) as Entry['subjects'][number];
    }),
    ...(roleBindings && {
      roleBindings: roleBindings.map(({ namespaceSelector, ...rest }, index) => {
        const given = at(applied, position, 'roleBindings', index, 'namespaceSelector');
        return namespaceSelector
          ? { ...rest, namespaceSelector: markedSelector(namespaceSelector, given) }
          : rest;
      }),
    }),
  }));
}

/** Which term of a marked selector is blank, or undefined if none. */
export function blankProblem({
  matchLabels,
  matchExpressions = [],
  matchNames,
}: NamespaceSelector): string | undefined {
  const labels = Object.entries(matchLabels ?? {});
  const [blankLabel] = labels.find(([, value]) => value === BLANK) ?? [];
  if (blankLabel !== undefined) return `matchLabels: the label ${JSON.stringify(blankLabel)} has no value`;
  if (matchLabels && labels.length === 0) return 'matchLabels has no label with a value';
  if (matchExpressions.some(({ key }) => key === BLANK)) return 'matchExpressions has no value';
  if (matchNames?.includes(BLANK)) return 'matchNames has no value';
  // A blank variable in quotes excludes nothing.
  const position = matchExpressions.findIndex(
    ({ operator, values }) => operator === 'NotIn' && values?.includes(''),
  );
  return position < 0 ? undefined : `matchExpressions[${position}]: NotIn has an empty value`;
}
