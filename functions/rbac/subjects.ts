// The subjects of bindings, and the settings that a definition puts on a ServiceAccount.
import { isDnsLabel, isDnsSubdomain, type Subject } from 'longshore';
import { RBAC_GROUP } from './limits.ts';
import { isAnnotationKey, isLabel } from './names.ts';
import {
  MANAGED_ANNOTATIONS,
  MANAGED_LABEL,
  MANAGED_LABELS,
  MANAGED_PULL_SECRETS,
  ORIGIN_ANNOTATION,
} from './ownership.ts';
import type { ReportProblem } from './problems.ts';
import type { SubjectEntry } from './schema.ts';

/** What a definition sets on a ServiceAccount. */
export interface AccountSettings {
  pullSecrets: string[];
  automount?: boolean;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

const RESERVED_ANNOTATIONS = [MANAGED_PULL_SECRETS, MANAGED_LABELS, MANAGED_ANNOTATIONS, ORIGIN_ANNOTATION];

/**
 * A blank namespace must not count as an absent one, which would bind the account of that name in every namespace that
 * the entry reaches.
 */
export function hasBlankNamespace({ kind, namespace, perNamespace }: SubjectEntry): boolean {
  return kind === 'ServiceAccount' && namespace === '' && !perNamespace;
}

/** Why the subject is left out of its bindings, or undefined if it is valid. */
export function subjectProblem(subject: SubjectEntry): string | undefined {
  const { kind, name, namespace, perNamespace, create } = subject;
  if (kind !== 'ServiceAccount') return name === '' ? 'needs a name' : undefined;
  if (!isDnsSubdomain(name)) return `${JSON.stringify(name)} is not a valid ServiceAccount name`;
  if (hasBlankNamespace(subject)) return 'has a blank namespace';
  if (namespace && !isDnsLabel(namespace)) {
    return `${JSON.stringify(namespace)} is not a valid namespace name`;
  }
  if (perNamespace && namespace) return 'has both namespace and perNamespace';
  if (perNamespace && create === false) return 'has both perNamespace and create: false';
  return undefined;
}

/** The subject as the API server stores it. `namespace` is that of the binding. */
export function bindingSubject(subject: SubjectEntry, namespace: string | undefined): Subject {
  const isAccount = subject.kind === 'ServiceAccount';
  const home = isAccount && subject.perNamespace ? namespace : subject.namespace;
  const bound: Subject = { kind: subject.kind, name: subject.name };
  if (home) bound.namespace = home;
  if (!isAccount) bound.apiGroup = RBAC_GROUP;
  return bound;
}

/** Equal for subjects that mean the same. */
export function subjectId({ kind, namespace, name }: Subject): string {
  return JSON.stringify([kind, namespace ?? '', name]);
}

/** Whether two lists have the same subjects in the same order. It runs on every binding, so it avoids `subjectId`. */
export function sameSubjects(one: Subject[], other: Subject[] = []): boolean {
  return (
    one.length === other.length &&
    one.every(({ kind, namespace = '', name }, position) => {
      const subject = other[position]!;
      return name === subject.name && kind === subject.kind && namespace === (subject.namespace ?? '');
    })
  );
}

/** The first list as it is, then what each later one adds. */
export function union<T>([first = [], ...rest]: T[][], id: (item: T) => string): T[] {
  if (rest.length === 0) return first;
  const seen = new Set(first.map(id));
  return [...first, ...rest.flat().filter((item) => !seen.has(id(item)) && seen.add(id(item)))];
}

/** Leaves out and reports each setting that the API server would refuse, so that the account is still made. */
export function accountSettings(
  subject: SubjectEntry,
  field: string,
  report: ReportProblem,
): AccountSettings {
  const refuse = (part: string, text: string, cause: string): false => {
    report('Invalid', `${field}.${part}`, `${JSON.stringify(text)} ${cause}`);
    return false;
  };
  const pullSecrets = (subject.imagePullSecrets ?? []).filter(
    (name) => /^[^,]+$/.test(name) || refuse('imagePullSecrets', name, 'is not the name of a Secret'),
  );
  const labels = Object.entries(subject.labels ?? {}).filter(([key, value]) => {
    if (Object.hasOwn(MANAGED_LABEL, key)) return refuse('labels', key, 'is reserved');
    return isLabel(key, value) || refuse('labels', `${key}=${value}`, 'is not a valid label');
  });
  const annotations = Object.entries(subject.annotations ?? {}).filter(([key]) => {
    if (RESERVED_ANNOTATIONS.includes(key)) return refuse('annotations', key, 'is reserved');
    return isAnnotationKey(key) || refuse('annotations', key, 'is not a valid annotation key');
  });
  return {
    pullSecrets,
    automount: subject.automountServiceAccountToken,
    labels: Object.fromEntries(labels),
    annotations: Object.fromEntries(annotations),
  };
}

export function setsAnything({ pullSecrets, automount, labels, annotations }: AccountSettings): boolean {
  const counts = [pullSecrets, Object.keys(labels), Object.keys(annotations)].map(({ length }) => length);
  return automount !== undefined || counts.some(Boolean);
}

/** Pull secrets add up. For any other setting, the first to give it wins. */
export function mergeSettings(all: AccountSettings[]): AccountSettings {
  const lastFirst = all.toReversed();
  return {
    pullSecrets: union(
      all.map(({ pullSecrets }) => pullSecrets),
      (name) => name,
    ),
    automount: all.find(({ automount }) => automount !== undefined)?.automount,
    labels: Object.fromEntries(lastFirst.flatMap(({ labels }) => Object.entries(labels))),
    annotations: Object.fromEntries(lastFirst.flatMap(({ annotations }) => Object.entries(annotations))),
  };
}

/** The names of the settings in `wanted` that `mergeSettings` overrode with another value. */
export function overriddenSettings(wanted: AccountSettings, merged: AccountSettings): string[] {
  const lost = (part: 'labels' | 'annotations'): string[] =>
    Object.keys(wanted[part])
      .filter((key) => wanted[part][key] !== merged[part][key])
      .map((key) => `${part}[${key}]`);
  const automountLost = wanted.automount !== undefined && wanted.automount !== merged.automount;
  return [
    ...(automountLost ? ['automountServiceAccountToken'] : []),
    ...lost('labels'),
    ...lost('annotations'),
  ];
}
