// The copy of a FleetRBACDefinition in a member: what it should hold, how it is recognised, and what its status means.
// Nothing here does I/O.
import { isDeepStrictEqual } from 'node:util';
import { type ClusterInfo, matchesSelector, type ObjectKey, type Stored } from 'longshore';
import { describeProblem } from '../problems.ts';
import { RBACDefinition } from '../resource.ts';
import type { WrittenEntry } from '../schema.ts';
import type { ClusterStatus, FleetRBACDefinition } from './resource.ts';
import { clusterSelection, entriesOf } from './spec.ts';

export const TENANT_LABEL = 'longshore.dev/fleet-tenant';
const DEFINITION_LABEL = 'longshore.dev/fleet-definition';

export type Copy = Stored<RBACDefinition>;
export type CopyStatus = Pick<ClusterStatus, 'state' | 'message' | 'uid'>;

/** A namespace's name has no dot, so neither the copies nor the bindings of two tenants can have the same name. */
export function copyName({ namespace, name }: ObjectKey): string {
  return `fleet.${namespace}.${name}`;
}

export function copyOf(definition: FleetRBACDefinition): RBACDefinition {
  const { metadata } = definition;
  const labels = { [TENANT_LABEL]: metadata.namespace!, [DEFINITION_LABEL]: metadata.name };
  return RBACDefinition.of({
    metadata: { name: copyName(metadata), labels },
    rbacBindings: entriesOf(definition),
  });
}

type RoleBindingEntry = NonNullable<WrittenEntry['roleBindings']>[number];

const idOf = ({ kind, name, namespace }: WrittenEntry['subjects'][number]): string =>
  JSON.stringify([kind, name, namespace]);
const roleId = ({ clusterRole, role, namespace }: RoleBindingEntry): string =>
  JSON.stringify([clusterRole || [role], namespace ?? '']);

/** A copy's entries without the subjects and roles that `wanted` no longer lists. Nothing is added. */
export function narrowed(held: WrittenEntry[], wanted: WrittenEntry[]): WrittenEntry[] {
  return held.map((entry) => {
    const sameName = wanted.filter(({ name }) => name === entry.name);
    const listed = new Set(sameName.flatMap(({ subjects }) => subjects.map(idOf)));
    // An account whose namespace is blank may mean any namespace, so it is kept.
    const subjects = entry.subjects.filter(
      (subject) => listed.has(idOf(subject)) || listed.has(idOf({ ...subject, namespace: '' })),
    );
    const kept = { ...entry, subjects };
    for (const list of ['clusterRoleBindings', 'roleBindings'] as const) {
      const roles = new Set(sameName.flatMap((other) => other[list]?.map(roleId) ?? []));
      if (entry[list])
        Object.assign(kept, { [list]: entry[list].filter((place) => roles.has(roleId(place))) });
    }
    return kept;
  });
}

/**
 * The FleetRBACDefinition that a copy's labels name. Undefined for a duplicate that someone made under another name.
 */
export function originOf({ metadata: { name, labels = {} } }: RBACDefinition): ObjectKey | undefined {
  const origin = { namespace: labels[TENANT_LABEL], name: labels[DEFINITION_LABEL] ?? '' };
  return copyName(origin) === name ? origin : undefined;
}

/**
 * Whether the RBACDefinition under the copy's name is our copy. The recorded UID still identifies it after `kubectl
 * replace` has removed its labels.
 */
export function isOwn(existing: Copy, recorded: ClusterStatus | undefined): boolean {
  return originOf(existing) !== undefined || existing.metadata.uid === recorded?.uid;
}

export function isCurrent(copy: Copy, wanted: RBACDefinition): boolean {
  return originOf(copy) !== undefined && isDeepStrictEqual(copy.rbacBindings, wanted.rbacBindings);
}

/**
 * What to do in a cluster. An invalid selector might have meant any cluster that its valid terms match, so the action
 * there is `hold`: an existing copy is kept and can only lose access, and none is created.
 */
export function actionFor(
  definition: FleetRBACDefinition,
  { labels }: ClusterInfo,
): 'grant' | 'hold' | 'revoke' {
  const { terms, problem } = clusterSelection(definition);
  if (definition.metadata.deletionTimestamp || !matchesSelector(terms, labels)) return 'revoke';
  return problem ? 'hold' : 'grant';
}

/** The state of an up-to-date copy, from the status that the member's `rbac` function wrote. */
export function resultOf({ metadata: { uid, generation, deletionTimestamp }, status }: Copy): CopyStatus {
  if (deletionTimestamp)
    return { state: 'Pending', message: 'The copy is being deleted, and will be made again', uid };
  const ready = status?.conditions?.find(({ type }) => type === 'Ready');
  if (!ready || ready.observedGeneration !== generation) {
    return { state: 'Pending', message: "Waiting for the cluster's rbac function", uid };
  }
  if (ready.status === 'True') return { state: 'Applied', uid };
  const state = ready.reason === 'Progressing' ? 'Pending' : 'NotReady';
  const worst = status?.problems?.find(({ reason }) => reason === ready.reason);
  return { state, message: `${ready.reason}: ${worst ? describeProblem(worst) : ready.message}`, uid };
}
