import { type Annotated, lastApplied, markedEntries } from './blanks.ts';
import { ALLOWED_ROLES_VARIABLE, allowsRole, type Limits, type RoleName, sameRole } from './limits.ts';
import { isRbacName } from './names.ts';
import { fieldProblem, type Problem, type Report } from './problems.ts';
import type { Entry, RBACDefinition, RoleBindingEntry, SubjectEntry } from './resource.ts';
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
  /** The names of accounts whose namespace is blank. They stay in the binding, whatever their namespace is there. */
  heldAccounts: string[];
  target: Target;
}

/** A ServiceAccount that is wanted wherever one of its targets reaches. */
export interface AccountRequest {
  name: string;
  settings: AccountSettings;
  targets: Target[];
}

/** The sound part of a definition, and what is wrong with the rest. */
export interface Intent {
  grants: Grant[];
  accounts: AccountRequest[];
  /** ServiceAccounts that are bound and left to someone else. */
  references: SubjectEntry[];
  problems: Problem[];
}

/** What the decision needs of a definition. An object under admission has this much too. */
export type DefinitionText = Pick<RBACDefinition, 'rbacBindings'> & {
  metadata: Annotated & { name: string };
};

interface Reading {
  intent: Intent;
  limits: Limits;
  report: Report;
}

/** The problems that show without a look at the cluster. Each has its `field`. */
export function definitionProblems(definition: DefinitionText, limits: Limits = {}): Problem[] {
  return intentOf(definition, limits).problems;
}

export function intentOf(definition: DefinitionText, limits: Limits = {}): Intent {
  const intent: Intent = { grants: [], accounts: [], references: [], problems: [] };
  const report: Report = (...problem) => void intent.problems.push(fieldProblem(...problem));
  const entries = markedEntries(definition.rbacBindings, lastApplied(definition.metadata, 'rbacBindings'));
  for (const [position, entry] of entries.entries()) {
    const prefix = `${definition.metadata.name}-${entry.name}`;
    readEntry(entry, `rbacBindings[${position}]`, prefix, { intent, limits, report });
  }
  return { ...intent, grants: withoutCollisions(intent.grants, report) };
}

export function targetsOf({ grants, accounts }: Intent): Target[] {
  return [...new Set([...grants.map(({ target }) => target), ...accounts.flatMap(({ targets }) => targets)])];
}

export function collisionMessage(loser: Grant, winner: Grant): string {
  return `the name ${loser.name} is taken by ${winner.field}, which grants ${winner.role.kind} ${winner.role.name}`;
}

function readEntry(entry: Entry, field: string, prefix: string, reading: Reading): void {
  const { intent, limits, report } = reading;
  const sound = [...entry.subjects.entries()]
    .map(([position, subject]) => ({ subject, field: `${field}.subjects[${position}]` }))
    .filter(({ subject, field }) => {
      const problem = subjectProblem(subject);
      if (problem) report('Invalid', field, problem);
      return !problem;
    });
  const heldAccounts = entry.subjects.filter(hasBlankNamespace).map(({ name }) => name);
  for (const name of heldAccounts) {
    intent.accounts.push({ name, settings: mergeSettings([]), targets: [{ type: 'unknown', selector: {} }] });
  }
  const add = (grant: Omit<Grant, 'target' | 'heldAccounts'>, target: Target | undefined): void => {
    const lostEverySubject = grant.subjects.length + heldAccounts.length === 0 && entry.subjects.length > 0;
    if (isGrantable(grant, reading) && target && !lostEverySubject)
      intent.grants.push({ ...grant, heldAccounts, target });
  };

  const clusterSubjects = sound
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

  const subjects = sound.map(({ subject }) => subject);
  const reached: Target[] = [];
  for (const [position, roleBinding] of (entry.roleBindings ?? []).entries()) {
    const at = `${field}.roleBindings[${position}]`;
    const target = roleBindingTarget(roleBinding, at, limits, report);
    if (target) reached.push(target);
    const naming = roleAndName(roleBinding, prefix);
    if (naming) add({ ...naming, field: at, subjects }, target);
    else report('Invalid', at, 'needs a clusterRole or a role');
  }

  for (const { subject, field } of sound) {
    if (subject.kind === 'ServiceAccount') readAccount(subject, field, reached, reading);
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
  { limits, report }: Reading,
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

function readAccount(subject: SubjectEntry, field: string, reached: Target[], reading: Reading): void {
  const { intent, limits, report } = reading;
  const { name, namespace, create = true, perNamespace } = subject;
  const settings = accountSettings(subject, field, report);
  if (perNamespace) {
    intent.accounts.push({ name, settings, targets: reached });
  } else if (create && namespace) {
    const target = namespaceTarget(namespace, `${field}.namespace`, limits, report);
    if (target) intent.accounts.push({ name, settings, targets: [target] });
  } else {
    if (!create) intent.references.push(subject);
    const cause = create ? 'it has neither namespace nor perNamespace' : 'create is false';
    if (setsAnything(settings))
      report('Invalid', field, `its account settings have no effect, since ${cause}`);
  }
}

/** Drops a grant whose name an earlier one uses in the same place for another role. Other overlaps show later. */
function withoutCollisions(grants: Grant[], report: Report): Grant[] {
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
