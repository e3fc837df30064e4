// Where a binding or account is wanted (its target), and whether a given scope is such a place.
import { isDnsLabel, matchesGlob, matchesSelector, type Namespace, selectorProblem } from 'longshore';
import { blankProblem } from './blanks.ts';
import type { Limits } from './limits.ts';
import { isLabel, isNamespacePattern } from './names.ts';
import type { ReportProblem } from './problems.ts';
import type { NamespaceSelector, RoleBindingEntry } from './schema.ts';

/** Where an object is wanted. `unknown` stands for an invalid selector, and carries only its valid terms. */
export type Target =
  | { type: 'cluster' }
  | { type: 'namespace'; name: string }
  | { type: 'selector'; selector: NamespaceSelector }
  | { type: 'unknown'; selector: NamespaceSelector };

/** The part of a cluster that one key reconciles: one namespace or, if none is given, the ClusterRoleBindings. */
export interface Scope {
  namespace?: string;
  /** Undefined if the namespace does not exist. */
  object?: Namespace;
}

export function reaches(target: Target, scope: Scope): boolean {
  return target.type !== 'unknown' && mayReach(target, scope);
}

/** Like `reaches`, but also true where the valid terms of an invalid selector match. */
export function mayReach(target: Target, { namespace, object }: Scope): boolean {
  if (target.type === 'cluster') return namespace === undefined;
  if (target.type === 'namespace') return target.name === namespace;
  if (!object) return false;
  const { name, labels } = object.metadata;
  const named = target.selector.matchNames?.some((pattern) => matchesGlob(pattern, name)) ?? true;
  return named && matchesSelector(target.selector, labels);
}

export function clusterTarget(field: string, limits: Limits, report: ReportProblem): Target | undefined {
  if (!limits.confined) return { type: 'cluster' };
  report('OutsideWatchedNamespaces', field, 'a ClusterRoleBinding would grant outside WATCH_NAMESPACE');
  return undefined;
}

export function namespaceTarget(
  name: string,
  field: string,
  limits: Limits,
  report: ReportProblem,
): Target | undefined {
  if (!isDnsLabel(name)) {
    report('Invalid', field, `${JSON.stringify(name)} is not a valid namespace name`);
    return undefined;
  }
  if (limits.namespaces && !limits.namespaces.includes(name)) {
    report('OutsideWatchedNamespaces', field, `namespace ${name} is not in WATCH_NAMESPACE`);
    return undefined;
  }
  return { type: 'namespace', name };
}

export function roleBindingTarget(
  { namespace, namespaceSelector: selector }: RoleBindingEntry,
  field: string,
  limits: Limits,
  report: ReportProblem,
): Target | undefined {
  // As in rbac-manager, an empty matchExpressions is no selector.
  if (selector && (selector.matchLabels || selector.matchExpressions?.length || selector.matchNames)) {
    const problem = blankProblem(selector) ?? selectorProblem(selector) ?? patternProblem(selector);
    if (!problem) return { type: 'selector', selector };
    report('Invalid', `${field}.namespaceSelector`, problem);
    return { type: 'unknown', selector: validTerms(selector) };
  }
  if (namespace) return namespaceTarget(namespace, `${field}.namespace`, limits, report);
  report('Invalid', field, 'needs a namespace or a namespaceSelector');
  return undefined;
}

export function validTerms(selector: NamespaceSelector): NamespaceSelector {
  const { matchLabels = {}, matchExpressions = [], matchNames } = selector;
  return {
    matchLabels: Object.fromEntries(Object.entries(matchLabels).filter((label) => isLabel(...label))),
    matchExpressions: matchExpressions.filter((term) => !selectorProblem({ matchExpressions: [term] })),
    ...(!patternProblem(selector) && { matchNames }),
  };
}

function patternProblem({ matchNames = [] }: NamespaceSelector): string | undefined {
  const position = matchNames.findIndex((pattern) => !isNamespacePattern(pattern));
  if (position < 0) return undefined;
  return `matchNames[${position}]: a pattern is 1 to 127 lower-case letters, digits, "-", "*" and "?"`;
}
