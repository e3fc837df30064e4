import { ClusterRoleBinding, RoleBinding, type Stored, type Subject } from 'longshore';
import type { WantedBinding } from './desired.ts';
import { RBAC_GROUP, sameRole } from './limits.ts';
import {
  DEFINITION_ANNOTATION,
  type Identity,
  isOrphan,
  originAnnotation,
  possibleOwnersOf,
  withOrigin,
  MANAGED_LABEL,
  metadataPatch,
  ownersOf,
  withOwner,
} from './ownership.ts';
import { type Problem, scopeProblem } from './problems.ts';
import type { Binding, Change, Plan, Situation } from './situation.ts';
import { sameSubjects, subjectId, union } from './subjects.ts';

const UNOWNED = 'exists and belongs to no RBACDefinition';
const UNPROVEN =
  'still grants, and may be one of this definition that lost its owner reference; delete it, or remove its label rbac-manager';

/** New bindings come before the removal of old ones, so that renaming an entry interrupts nobody. */
export function planBindings({ name, owner, scope, desired, bindings }: Situation): Plan {
  const changes: Change[] = [];
  const removals: Change[] = [];
  const problems: Problem[] = [];
  const conflict = ({ kind, metadata }: Binding, cause: string): void =>
    void problems.push(scopeProblem('Conflict', scope.namespace, `${kind} ${metadata.name} ${cause}`));

  for (const current of bindings) {
    const wanted = desired.bindings.get(current.metadata.name);
    const [holder] = ownersOf(current);
    const mayBeOurs = possibleOwnersOf(current).includes(name);
    if (holder !== name && !(mayBeOurs && isAsWanted(current, wanted))) {
      if (wanted) conflict(current, holder ? `belongs to RBACDefinition ${holder}` : UNOWNED);
      else if (mayBeOurs && current.subjects?.length) conflict(current, UNPROVEN);
      continue;
    }
    if (!owner && isOrphan(current)) continue;
    const subjects = subjectsToKeep(current, wanted, desired.heldBindings.get(current.metadata.name));
    if (owner && subjects) {
      changes.push(...mend(current, subjects, owner));
    } else if (owner && wanted) {
      // A roleRef cannot be changed.
      changes.push(...remove(current));
      if (current.metadata.deletionTimestamp)
        conflict(current, 'has the wrong role, and a finalizer holds it');
      else changes.push(create(current.metadata.name, scope.namespace, wanted, owner));
    } else {
      removals.push(...remove(current));
    }
  }

  const taken = new Set(bindings.map(({ metadata }) => metadata.name));
  for (const [bindingName, wanted] of desired.bindings) {
    if (owner && !taken.has(bindingName)) changes.push(create(bindingName, scope.namespace, wanted, owner));
  }
  return { changes: [...changes, ...removals], problems };
}

/** A binding from before the origin was recorded is known by being just what would be made. */
function isAsWanted({ metadata, roleRef, subjects }: Binding, wanted: WantedBinding | undefined): boolean {
  return (
    wanted !== undefined &&
    !metadata.ownerReferences?.length &&
    sameRole(wanted.role, roleRef) &&
    sameSubjects(wanted.subjects, subjects)
  );
}

/** Undefined if the binding cannot stay. */
function subjectsToKeep(
  current: Binding,
  wanted: WantedBinding | undefined,
  held: WantedBinding | undefined,
): Subject[] | undefined {
  if (wanted && !sameRole(wanted.role, current.roleRef)) return undefined;
  const holding = held && sameRole(held.role, current.roleRef) ? held : undefined;
  if (!holding && !wanted?.heldAccounts.size) return wanted?.subjects;
  const listed = new Set(holding?.subjects.map(subjectId));
  const isHeldAccount = ({ kind, name }: Subject): boolean =>
    kind === 'ServiceAccount' && [wanted, holding].some((binding) => binding?.heldAccounts.has(name));
  const kept = (current.subjects ?? []).filter(
    (subject) => listed.has(subjectId(subject)) || isHeldAccount(subject),
  );
  return wanted ? union([wanted.subjects, kept], subjectId) : kept;
}

function create(name: string, namespace: string | undefined, wanted: WantedBinding, owner: Identity): Change {
  const annotations = originAnnotation({ namespace, name }, [owner.name]);
  const metadata = { name, labels: MANAGED_LABEL, annotations, ownerReferences: withOwner([], owner) };
  const body = { roleRef: { apiGroup: RBAC_GROUP, ...wanted.role }, subjects: wanted.subjects };
  const object =
    namespace === undefined
      ? ClusterRoleBinding.of({ metadata, ...body })
      : RoleBinding.of({ metadata: { ...metadata, namespace }, ...body });
  return { action: 'create', object };
}

function mend(current: Stored<Binding>, subjects: Subject[], owner: Identity): Change[] {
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

/** A binding that a finalizer holds goes on granting, so it is emptied. */
function remove(current: Stored<Binding>): Change[] {
  if (!current.metadata.deletionTimestamp) return [{ action: 'delete', object: current }];
  return current.subjects?.length ? [{ action: 'update', object: current, patch: { subjects: [] } }] : [];
}
