// An unset template variable leaves a null in YAML. If that field were dropped, a selector would match more namespaces,
// and a subject would mean another account. So the CRDs keep such nulls, and this file replaces each with a value that
// fails validation ("marks" it).
import { isDeepStrictEqual } from 'node:util';
import { decodeJson, type ObjectMeta } from 'longshore';
import type { Entry, NamespaceSelector, WrittenEntry, WrittenSelector } from './schema.ts';

/**
 * Stands in for a null, and is never a valid label or pattern. Unlike a null, it survives the merge patch and the CRD
 * through which fleet-rbac copies a definition to a member.
 */
const BLANK = '<blank>';
const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

export type Annotated = Pick<ObjectMeta, 'annotations'>;

/**
 * The value at a path in the manifest that a client-side `kubectl apply` was given, or undefined if the manifest has no
 * null. kubectl drops nulls from what it sends, but keeps them in its annotation. The mirror drops that annotation, so
 * the object must have been read live.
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

/** Whether `stored` equals `applied` without its nulls. If not, the field was written after the apply. */
function equalsWithoutNulls(stored: unknown, applied: unknown): boolean {
  if (typeof stored !== 'object' || typeof applied !== 'object' || !stored || !applied)
    return stored === applied;
  const names = Object.keys(applied).filter((name) => Array.isArray(applied) || at(applied, name) !== null);
  return (
    Array.isArray(stored) === Array.isArray(applied) &&
    isDeepStrictEqual(names.sort(), Object.keys(stored).sort()) &&
    names.every((name) => equalsWithoutNulls(at(stored, name), at(applied, name)))
  );
}

/** The selector with an invalid term for each null. `applied` is its counterpart from `lastApplied`. */
export function markedSelector(stored: WrittenSelector, applied: unknown): NamespaceSelector {
  const written = equalsWithoutNulls(stored, applied) ? (applied as WrittenSelector) : stored;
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
        subject.namespace === null || (at(given, 'namespace') === null && equalsWithoutNulls(subject, given));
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
  // An unset variable in quotes becomes an empty string, which would make NotIn exclude nothing.
  const position = matchExpressions.findIndex(
    ({ operator, values }) => operator === 'NotIn' && values?.includes(''),
  );
  return position < 0 ? undefined : `matchExpressions[${position}]: NotIn has an empty value`;
}
