// Compares the current and the desired state of one scope, and returns the writes between them. Nothing here does I/O.
// Accounts are created before the bindings that name them, and deleted after those. Objects that belong to someone else
// are reported and never changed.
import {
  ClusterRoleBinding,
  type MergePatch,
  RoleBinding,
  ServiceAccount,
  type Stored,
  type Subject,
} from 'longshore';
import { desiredIn, type Owner, type WantedBinding } from './desired.ts';
import { RBAC_GROUP, sameRole } from './limits.ts';
import {
  DEFINITION_ANNOTATION,
  type Identity,
  isOrphan,
  MANAGED_ANNOTATIONS,
  MANAGED_LABEL,
  MANAGED_LABELS,
  MANAGED_PULL_SECRETS,
  metadataPatch,
  ORIGIN_ANNOTATION,
  originAnnotation,
  ownersOf,
  possibleOwnersOf,
  withOrigin,
  withoutOwner,
  withOwner,
} from './ownership.ts';
import { targetsOf } from './parse.ts';
import { type Problem, scopeProblem } from './problems.ts';
import type { Binding, Child, Snapshot } from './snapshot.ts';
import {
  type AccountSettings,
  mergeSettings,
  overriddenSettings,
  sameSubjects,
  setsAnything,
  subjectId,
  union,
} from './subjects.ts';

export type Change =
  | { action: 'create'; object: Child }
  | { action: 'update'; object: Stored<Child>; patch: MergePatch<RoleBinding & ServiceAccount> }
  | { action: 'delete'; object: Stored<Child> };

/** The writes that would bring a scope to its desired state, in order, and the problems that no write can fix. */
export interface Plan {
  changes: Change[];
  problems: Problem[];
}

export function describeChange({ action, object }: Change): string {
  return `${action} ${object.kind} ${object.metadata.name}`;
}

export function planFor(snapshot: Snapshot): Plan {
  const { owner, scope, desired } = snapshot;
  if (owner?.state === 'orphaning') return { changes: [], problems: [] };

  const accounts = planAccounts(snapshot);
  const bindings = planBindings(snapshot);
  const changes = [
    ...accounts.changes.filter(({ action }) => action !== 'delete'),
    ...bindings.changes,
    ...accounts.changes.filter(({ action }) => action === 'delete'),
  ];
  if (scope.namespace !== undefined && !scope.object) {
    // A namespace that was removed by force leaves its objects behind. They still grant, and can only be deleted.
    const deletions = changes.filter(({ action }) => action === 'delete');
    return { changes: deletions, problems: namespaceProblems(snapshot, 'does not exist') };
  }
  const withoutCreations = changes.filter(({ action }) => action !== 'create');
  if (scope.object?.metadata.deletionTimestamp) {
    return { changes: withoutCreations, problems: namespaceProblems(snapshot, 'is being deleted') };
  }
  return {
    changes: owner?.state === 'deleting' ? withoutCreations : changes,
    problems: [...desired.problems, ...accounts.problems, ...bindings.problems],
  };
}

/** The plan as a status shows it: its problems, and a `Pending` one if any write is still due. */
export function problemsOf({ changes, problems }: Plan, namespace: string | undefined): Problem[] {
  const [first] = changes.map(describeChange).sort();
  if (first === undefined) return problems;
  const more = changes.length > 1 ? ` and ${changes.length - 1} more` : '';
  const message = `waiting to ${first}${more}; if this lasts, the definition's Events say why`;
  return [...problems, scopeProblem('Pending', namespace, message)];
}

/** Reports a missing namespace only if the definition names it. For a selector, it is simply no match. */
function namespaceProblems({ owner, scope: { namespace } }: Snapshot, state: string): Problem[] {
  const targets = owner ? targetsOf(owner.parsed) : [];
  const named = targets.some((target) => target.type === 'namespace' && target.name === namespace);
  return named ? [scopeProblem('NamespaceMissing', namespace, `the namespace ${state}`)] : [];
}

function planAccounts(snapshot: Snapshot): Plan {
  const { name, owner, scope, desired, accounts } = snapshot;
  const changes: Change[] = [];
  const problems: Problem[] = [];
  const existing = new Map(accounts.map((account) => [account.metadata.name, account]));

  for (const [accountName, declared] of desired.accounts) {
    if (!owner) break;
    const current = existing.get(accountName);
    if (current && ownersOf(current).length === 0) {
      problems.push(foreignAccountProblem(current, declared));
      continue;
    }
    const settings = mergeSettings(current ? sharedSettings(current, declared, snapshot) : declared);
    const lost = new Set(declared.flatMap((wanted) => overriddenSettings(wanted, settings)));
    if (lost.size > 0) {
      const message = `ServiceAccount ${accountName} is declared elsewhere with another ${[...lost].join(', ')}`;
      problems.push(scopeProblem('Conflict', scope.namespace, message));
    }
    changes.push(
      ...(current
        ? updateAccount(current, settings, owner)
        : [createAccount(accountName, scope.namespace, settings, owner)]),
    );
  }

  for (const current of accounts) {
    const accountName = current.metadata.name;
    const stays = desired.accounts.has(accountName) || desired.retainedAccounts.has(accountName);
    if (stays || !ownersOf(current).includes(name) || current.metadata.deletionTimestamp) continue;
    if (owner || !isOrphan(current)) changes.push(releaseAccount(current, snapshot));
  }
  return { changes, problems };
}

function foreignAccountProblem({ metadata }: ServiceAccount, declared: AccountSettings[]): Problem {
  const fact = `ServiceAccount ${metadata.name} exists and belongs to no RBACDefinition`;
  return declared.some(setsAnything)
    ? scopeProblem('Conflict', metadata.namespace, `${fact}, so its settings are not applied`)
    : scopeProblem('ExistingAccount', metadata.namespace, `${fact}; it is bound as it is`);
}

/**
 * The settings of all the account's owners. They are in the order of the owner references, so that every owner's key
 * computes the same result.
 */
function sharedSettings(
  current: ServiceAccount,
  declared: AccountSettings[],
  { name, scope, otherDefinitions }: Snapshot,
): AccountSettings[] {
  return [...new Set([...ownersOf(current), name])].flatMap((owner) =>
    owner === name
      ? declared
      : (desiredIn(scope, otherDefinitions.get(owner)?.parsed).accounts.get(current.metadata.name) ?? []),
  );
}

function createAccount(
  name: string,
  namespace: string | undefined,
  settings: AccountSettings,
  owner: Owner,
): Change {
  const { pullSecrets, automount, labels } = settings;
  const object = ServiceAccount.of({
    metadata: {
      name,
      namespace,
      labels: { ...labels, ...MANAGED_LABEL },
      annotations: { ...annotationsFor(settings), ...originAnnotation({ namespace, name }, [owner.name]) },
      ownerReferences: withOwner([], owner),
    },
    ...(pullSecrets.length > 0 && { imagePullSecrets: pullSecrets.map((secret) => ({ name: secret })) }),
    ...(automount !== undefined && { automountServiceAccountToken: automount }),
  });
  return { action: 'create', object };
}

function annotationsFor({ pullSecrets, labels, annotations }: AccountSettings): Record<string, string> {
  const keyList = (annotation: string, map: object): object => {
    const keys = Object.keys(map).sort();
    return keys.length > 0 ? { [annotation]: keys.join(',') } : {};
  };
  return {
    ...annotations,
    [MANAGED_PULL_SECRETS]: pullSecrets.join(','),
    ...keyList(MANAGED_LABELS, labels),
    ...keyList(MANAGED_ANNOTATIONS, annotations),
  };
}

function updateAccount(current: Stored<ServiceAccount>, settings: AccountSettings, owner: Owner): Change[] {
  const formerly = (annotation: string): string[] =>
    (current.metadata.annotations?.[annotation] ?? '').split(',').filter(Boolean);
  const metadata = metadataPatch(current, {
    ownerReferences: withOwner(current.metadata.ownerReferences, owner),
    labels: { ...removing(formerly(MANAGED_LABELS)), ...settings.labels, ...MANAGED_LABEL },
    annotations: {
      ...removing([...formerly(MANAGED_ANNOTATIONS), MANAGED_LABELS, MANAGED_ANNOTATIONS]),
      ...annotationsFor(settings),
    },
  });

  const present = current.imagePullSecrets ?? [];
  const declared = new Set(settings.pullSecrets);
  const dropped = new Set(formerly(MANAGED_PULL_SECRETS).filter((secret) => !declared.has(secret)));
  const kept = present.filter(({ name = '' }) => !dropped.has(name));
  const keptNames = new Set(kept.map(({ name }) => name));
  const added = [...declared].filter((secret) => !keptNames.has(secret)).map((name) => ({ name }));

  const patch = {
    ...((added.length > 0 || kept.length < present.length) && { imagePullSecrets: [...kept, ...added] }),
    ...(current.automountServiceAccountToken !== settings.automount && {
      automountServiceAccountToken: settings.automount ?? null,
    }),
  };
  if (!metadata && Object.keys(patch).length === 0) return [];
  const owners = [...new Set([...ownersOf(current), owner.name])];
  return [
    {
      action: 'update',
      object: current,
      patch: { ...patch, metadata: withOrigin(current, metadata, owners) },
    },
  ];
}

/**
 * Another definition that wants the account. Its key may not have run yet, and handing the account over keeps its UID,
 * and so its tokens, valid.
 */
function nextOwnerOf({ metadata }: ServiceAccount, { scope, otherDefinitions }: Snapshot): Owner | undefined {
  return [...otherDefinitions.values()].find(
    ({ state, parsed }) => state === 'active' && desiredIn(scope, parsed).accounts.has(metadata.name),
  );
}

/**
 * Takes this definition off an account that it no longer wants, and deletes the account if nobody else needs it. Any
 * remaining owners remove this definition's settings when they next run.
 */
function releaseAccount(current: Stored<ServiceAccount>, snapshot: Snapshot): Change {
  const others = withoutOwner(current.metadata.ownerReferences, snapshot.name);
  const remaining = ownersOf(current).filter((owner) => owner !== snapshot.name);
  const nextOwner = remaining.length === 0 ? nextOwnerOf(current, snapshot) : undefined;
  const owners = nextOwner ? [nextOwner.name] : remaining;
  const ownerReferences = nextOwner ? withOwner(others, nextOwner) : others;
  if (
    owners.length + ownerReferences.length === 0 &&
    !snapshot.desired.references.has(current.metadata.name)
  ) {
    return { action: 'delete', object: current };
  }
  const marks =
    owners.length > 0
      ? { annotations: originAnnotation(current.metadata, owners) }
      : {
          labels: removing(Object.keys(MANAGED_LABEL)),
          annotations: removing([
            MANAGED_PULL_SECRETS,
            MANAGED_LABELS,
            MANAGED_ANNOTATIONS,
            ORIGIN_ANNOTATION,
          ]),
        };
  const metadata = metadataPatch(current, { ownerReferences, ...marks });
  return { action: 'update', object: current, patch: { metadata } };
}

function removing(keys: string[]): Record<string, null> {
  return Object.fromEntries(keys.map((key) => [key, null]));
}

const UNOWNED = 'exists and belongs to no RBACDefinition';
const UNPROVEN =
  'still grants, and may be one of this definition that lost its owner reference; delete it, or remove its label rbac-manager';

/** New bindings come before the removal of old ones, so that renaming an entry interrupts nobody. */
function planBindings({ name, owner, scope, desired, bindings }: Snapshot): Plan {
  const changes: Change[] = [];
  const removals: Change[] = [];
  const problems: Problem[] = [];
  const conflict = ({ kind, metadata }: Binding, cause: string): void =>
    void problems.push(scopeProblem('Conflict', scope.namespace, `${kind} ${metadata.name} ${cause}`));

  for (const current of bindings) {
    const wanted = desired.bindings.get(current.metadata.name);
    const [currentOwner] = ownersOf(current);
    const mayBeOurs = possibleOwnersOf(current).includes(name);
    if (currentOwner !== name && !(mayBeOurs && isAsWanted(current, wanted))) {
      if (wanted) conflict(current, currentOwner ? `belongs to RBACDefinition ${currentOwner}` : UNOWNED);
      else if (mayBeOurs && current.subjects?.length) conflict(current, UNPROVEN);
      continue;
    }
    if (!owner && isOrphan(current)) continue;
    const subjects = subjectsToKeep(current, wanted, desired.retainedBindings.get(current.metadata.name));
    if (owner && subjects) {
      changes.push(...updateBinding(current, subjects, owner));
    } else if (owner && wanted) {
      // A roleRef cannot be changed.
      changes.push(...removeBinding(current));
      if (current.metadata.deletionTimestamp)
        conflict(current, 'has the wrong role, and a finalizer holds it');
      else changes.push(createBinding(current.metadata.name, scope.namespace, wanted, owner));
    } else {
      removals.push(...removeBinding(current));
    }
  }

  const taken = new Set(bindings.map(({ metadata }) => metadata.name));
  for (const [bindingName, wanted] of desired.bindings) {
    if (owner && !taken.has(bindingName))
      changes.push(createBinding(bindingName, scope.namespace, wanted, owner));
  }
  return { changes: [...changes, ...removals], problems };
}

/**
 * Whether a binding without any owner is exactly what would be created. Such a one is adopted: it was most likely made
 * before the origin annotation existed, and lost its reference in a restore.
 */
function isAsWanted({ metadata, roleRef, subjects }: Binding, wanted: WantedBinding | undefined): boolean {
  return (
    wanted !== undefined &&
    !metadata.ownerReferences?.length &&
    sameRole(wanted.role, roleRef) &&
    sameSubjects(wanted.subjects, subjects)
  );
}

/** The subjects that an existing binding should have, or undefined if it must be deleted. */
function subjectsToKeep(
  current: Binding,
  wanted: WantedBinding | undefined,
  retained: WantedBinding | undefined,
): Subject[] | undefined {
  if (wanted && !sameRole(wanted.role, current.roleRef)) return undefined;
  const applicable = retained && sameRole(retained.role, current.roleRef) ? retained : undefined;
  if (!applicable && !wanted?.retainedAccounts.size) return wanted?.subjects;
  const listed = new Set(applicable?.subjects.map(subjectId));
  const isRetainedAccount = ({ kind, name }: Subject): boolean =>
    kind === 'ServiceAccount' && [wanted, applicable].some((binding) => binding?.retainedAccounts.has(name));
  const kept = (current.subjects ?? []).filter(
    (subject) => listed.has(subjectId(subject)) || isRetainedAccount(subject),
  );
  return wanted ? union([wanted.subjects, kept], subjectId) : kept;
}

function createBinding(
  name: string,
  namespace: string | undefined,
  wanted: WantedBinding,
  owner: Identity,
): Change {
  const annotations = originAnnotation({ namespace, name }, [owner.name]);
  const metadata = { name, labels: MANAGED_LABEL, annotations, ownerReferences: withOwner([], owner) };
  const body = { roleRef: { apiGroup: RBAC_GROUP, ...wanted.role }, subjects: wanted.subjects };
  const object =
    namespace === undefined
      ? ClusterRoleBinding.of({ metadata, ...body })
      : RoleBinding.of({ metadata: { ...metadata, namespace }, ...body });
  return { action: 'create', object };
}

function updateBinding(current: Stored<Binding>, subjects: Subject[], owner: Identity): Change[] {
  const ownerReferences = withOwner(current.metadata.ownerReferences, owner);
  const metadata = metadataPatch(current, {
    ownerReferences,
    labels: MANAGED_LABEL,
    annotations: { [DEFINITION_ANNOTATION]: ownerReferences.length > 1 ? owner.name : null },
  });
  const isSame = sameSubjects(subjects, current.subjects);
  if (!metadata && isSame) return [];
  const patch = { metadata: withOrigin(current, metadata, [owner.name]), ...(!isSame && { subjects }) };
  return [{ action: 'update', object: current, patch }];
}

/** Deletes a binding. One that a finalizer keeps alive would go on granting, so its subjects are removed. */
function removeBinding(current: Stored<Binding>): Change[] {
  if (!current.metadata.deletionTimestamp) return [{ action: 'delete', object: current }];
  return current.subjects?.length ? [{ action: 'update', object: current, patch: { subjects: [] } }] : [];
}
