// The problems that a definition's status and Events report.
import { abridged } from 'longshore';

/** Worst first, which is also their order in a status. */
export const PROBLEM_REASONS = [
  'Invalid',
  'RoleNotAllowed',
  'OutsideWatchedNamespaces',
  'Conflict',
  'NamespaceMissing',
  'NamespaceForbidden',
  'Pending',
  'ExistingAccount',
] as const;

export type ProblemReason = (typeof PROBLEM_REASONS)[number];

/** One way in which the cluster falls short of a definition. */
export interface Problem {
  reason: ProblemReason;
  message: string;
  /** Set when the definition alone shows the problem: `rbacBindings[0].roleBindings[1]`. */
  field?: string;
  /**
   * Set when the problem is in one namespace. A problem with neither this nor `field` is about a ClusterRoleBinding.
   */
  namespace?: string;
}

/** Records a problem of the definition itself. */
export type ReportProblem = (reason: ProblemReason, field: string, message: string) => void;

const MAX_TEXT = 400;

export const clip = (text: string): string => abridged(text, MAX_TEXT);

export function fieldProblem(reason: ProblemReason, field: string, message: string): Problem {
  return { reason, field, message: clip(message) };
}

export function scopeProblem(reason: ProblemReason, namespace: string | undefined, message: string): Problem {
  return { reason, message: clip(message), ...(namespace !== undefined && { namespace }) };
}

export function isPending({ reason }: Problem): boolean {
  return reason === 'Pending';
}

/** The problem as one line that says where it is. */
export function describeProblem({ field, namespace, message }: Omit<Problem, 'reason'>): string {
  if (field !== undefined) return `${field}: ${message}`;
  return namespace === undefined ? message : `namespace ${namespace}: ${message}`;
}

export function forbiddenProblem(namespace: string | undefined): Problem {
  return scopeProblem(
    'NamespaceForbidden',
    namespace,
    'Longshore may not read its bindings and ServiceAccounts',
  );
}
