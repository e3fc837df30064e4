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

/** The order of `PROBLEM_REASONS` is the order in a status. */
export type ProblemReason = (typeof PROBLEM_REASONS)[number];

/** One way in which the cluster falls short of a definition. */
export interface Problem {
  reason: ProblemReason;
  message: string;
  /** Set when the definition alone shows the problem: `rbacBindings[0].roleBindings[1]`. */
  field?: string;
  /** Set when the problem is in one namespace. With neither this nor `field`, it is a ClusterRoleBinding's. */
  namespace?: string;
}

/** Records a problem of the definition itself. */
export type Report = (reason: ProblemReason, field: string, message: string) => void;

const MAX_TEXT = 400;

/** Cuts between code points: the API server rewrites half a surrogate pair, and the status would never match. */
export function clip(text: string): string {
  if (text.length <= MAX_TEXT) return text;
  return `${text.slice(0, MAX_TEXT).replace(/[\uD800-\uDBFF]$/, '')}...`;
}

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
