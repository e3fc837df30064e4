// Parses and validates a definition, without reading the cluster. An invalid part is reported as a problem and left
// out, so that one typo stops no other grant and no revocation.
import { type Annotated, lastApplied, markedEntries } from './blanks.ts';
import { ALLOWED_ROLES_VARIABLE, allowsRole, type Limits, type RoleName, sameRole } from './limits.ts';
import { isRbacName } from './names.ts';
import { fieldProblem, type Problem, type ReportProblem } from './problems.ts';
import type { Entry, RoleBindingEntry, SubjectEntry, WrittenEntry } from './schema.ts';
import {
  type AccountSettings,
  accountSettings,
  hasBlankNamespace,
  mergeSettings,
  setsAnything,
  subjectProblem,
} from './subjects.ts';
import { clusterTarget, namespaceTarget, roleBindingTarget, type Target } from './targets.ts';

/** A binding that is wanted wherever its target reaches. */
export interface Grant {
  field: string;
  name: string;
  role: RoleName;
  subjects: SubjectEntry[];
  /** The names of accounts whose namespace is blank. An existing binding keeps any account of such a name. */
  retainedAccounts: string[];
  target: Target;
}

/** A ServiceAccount that is wanted wherever one of its targets reaches. */
export interface AccountRequest {
  name: string;
  settings: AccountSettings;
  targets: Target[];
}

/** The valid part of a definition, and what is wrong with the rest. */
export interface ParsedDefinition {
  grants: Grant[];
  accounts: AccountRequest[];
  /** ServiceAccounts that are bound and left to someone else. */
  references: SubjectEntry[];
  problems: Problem[];
}

/**
 * The fields that parsing needs. They are spelt out because the RBACDefinition type is inferred from its `validate`
 * hook.
 */
export interface DefinitionContent {
  metadata: Annotated & { name: string };
  rbacBindings: WrittenEntry[];
}

interface ParseContext {
  parsed: ParsedDefinition;
  limits: Limits;
  report: ReportProblem;
}

/** The problems that can be found without reading the cluster. Each has its `field`. */
export function definitionProblems(definition: DefinitionContent, limits: Limits = {}): Problem[] {
  return parseDefinition(definition, limits).problems;
}

export function parseDefinition(definition: DefinitionContent, limits: Limits = {}): ParsedDefinition {
  const parsed: ParsedDefinition = { grants: [], accounts: [], references: [], problems: [] };
  const report: ReportProblem = (...problem) => void parsed.problems.push(fieldProblem(...problem));
  const entries = markedEntries(definition.rbacBindings, lastApplied(definition.metadata, 'rbacBindings'));
  for (const [position, entry] of entries.entries()) {
    const prefix = `${definition.metadata.name}-${entry.name}`;
    parseEntry(entry, `rbacBindings[${position}]`, prefix, { parsed, limits, report });
  }
  return { ...parsed, grants: withoutCollisions(parsed.grants, report) };
}

export function targetsOf({ grants, accounts }: ParsedDefinition): Target[] {
  return [...new Set([...grants.map(({ target }) => target), ...accounts.flatMap(({ targets }) => targets)])];
}

export function collisionMessage(loser: Grant, winner: Grant): string {
  return `the name ${loser.name} is taken by ${winner.field}, which grants ${winner.role.kind} ${winner.role.name}`;
}

function parseEntry(entry: Entry, field: string, prefix: string, context: ParseContext): void {
  const { parsed, limits, report } = context;
  const valid = [...entry.subjects.entries()]
    .map(([position, subject]) => ({ subject, field: `${field}.subjects[${position}]` }))
    .filter(({ subject, field }) => {
      const problem = subjectProblem(subject);
      if (problem) report('Invalid', field, problem);
      return !problem;
    });
  const retainedAccounts = entry.subjects.filter(hasBlankNamespace).map(({ name }) => name);
  for (const name of retainedAccounts) {
    parsed.accounts.push({ name, settings: mergeSettings([]), targets: [{ type: 'unknown', selector: {} }] });
  }
  const add = (grant: Omit<Grant, 'target' | 'retainedAccounts'>, target: Target | undefined): void => {
    const lostEverySubject =
      grant.subjects.length + retainedAccounts.length === 0 && entry.subjects.length > 0;
    if (isGrantable(grant, context) && target && !lostEverySubject)
      parsed.grants.push({ ...grant, retainedAccounts, target });
  };

  const clusterSubjects = valid
    .filter(({ subject, field }) => {
      if (subject.kind !== 'ServiceAccount' || subject.namespace) return true;
      if (entry.clusterRoleBindings?.length) {
        report('Invalid', field, 'a ServiceAccount needs a namespace to be in a ClusterRoleBinding');
      }
      return false;
    })
    .map(({ subject }) => subject);
  for (const [position, { clusterRole }] of (entry.clusterRoleBindings ?? []).entries()) {
    const at = `${field}.clusterRoleBindings[${position}]`;
    const role: RoleName = { kind: 'ClusterRole', name: clusterRole };
    const grant = { field: at, name: `${prefix}-${clusterRole}`, role, subjects: clusterSubjects };
    add(grant, clusterTarget(at, limits, report));
  }

  const subjects = valid.map(({ subject }) => subject);
  const reached: Target[] = [];
  for (const [position, roleBinding] of (entry.roleBindings ?? []).entries()) {
    const at = `${field}.roleBindings[${position}]`;
    const target = roleBindingTarget(roleBinding, at, limits, report);
    if (target) reached.push(target);
    const naming = roleAndName(roleBinding, prefix);
    if (naming) add({ ...naming, field: at, subjects }, target);
    else report('Invalid', at, 'needs a clusterRole or a role');
  }

  for (const { subject, field } of valid) {
    if (subject.kind === 'ServiceAccount') parseAccount(subject, field, reached, context);
  }
}

/** The names are rbac-manager's, down to the trailing dash when a Role has only a selector. */
function roleAndName(
  { clusterRole, role, namespace = '' }: RoleBindingEntry,
  prefix: string,
): Pick<Grant, 'role' | 'name'> | undefined {
  if (clusterRole)
    return { role: { kind: 'ClusterRole', name: clusterRole }, name: `${prefix}-${clusterRole}` };
  if (role) return { role: { kind: 'Role', name: role }, name: `${prefix}-${role}-${namespace}` };
  return undefined;
}

function isGrantable(
  { field, name, role }: Pick<Grant, 'field' | 'name' | 'role'>,
  { limits, report }: ParseContext,
): boolean {
  if (!isRbacName(role.name)) {
    report('Invalid', field, `${JSON.stringify(role.name)} is not a valid ${role.kind} name`);
  } else if (!isRbacName(name)) {
    report('Invalid', field, `the name of a binding cannot hold "/" or "%": ${JSON.stringify(name)}`);
  } else if (!allowsRole(limits, role)) {
    report('RoleNotAllowed', field, `${role.kind} ${role.name} is not in ${ALLOWED_ROLES_VARIABLE}`);
  } else return true;
  return false;
}

function parseAccount(subject: SubjectEntry, field: string, reached: Target[], context: ParseContext): void {
  const { parsed, limits, report } = context;
  const { name, namespace, create = true, perNamespace } = subject;
  const settings = accountSettings(subject, field, report);
  if (perNamespace) {
    parsed.accounts.push({ name, settings, targets: reached });
  } else if (create && namespace) {
    const target = namespaceTarget(namespace, `${field}.namespace`, limits, report);
    if (target) parsed.accounts.push({ name, settings, targets: [target] });
  } else {
    if (!create) parsed.references.push(subject);
    const cause = create ? 'it has neither namespace nor perNamespace' : 'create is false';
    if (setsAnything(settings))
      report('Invalid', field, `its account settings have no effect, since ${cause}`);
  }
}

/**
 * Drops a grant if an earlier one has the same name and target but another role. Whether two different targets overlap
 * depends on the namespace, so `desiredIn` finds those collisions.
 */
function withoutCollisions(grants: Grant[], report: ReportProblem): Grant[] {
  const first = new Map<string, Grant>();
  return grants.filter((grant) => {
    const place = JSON.stringify([grant.name, grant.target]);
    const winner = first.get(place) ?? grant;
    first.set(place, winner);
    if (grant.target.type === 'unknown' || sameRole(winner.role, grant.role)) return true;
    report('Conflict', grant.field, collisionMessage(grant, winner));
    return false;
  });
}
