import { isDeepStrictEqual } from 'node:util';
import { type ClusterInfo, matchesSelector, type ObjectKey, type Stored } from 'longshore';
import { describeProblem } from '../problems.ts';
import { RBACDefinition, type WrittenEntry } from '../resource.ts';
import type { ClusterStatus, FleetRBACDefinition } from './resource.ts';
import { clusterSelection, entriesOf } from './spec.ts';

export const TENANT_LABEL = 'longshore.dev/fleet-tenant';
const DEFINITION_LABEL = 'longshore.dev/fleet-definition';

export type Copy = Stored<RBACDefinition>;
export type Finding = Pick<ClusterStatus, 'state' | 'message' | 'uid'>;

/** A namespace has no dot, so no two definitions share this, and no two tenants a binding's name. */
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

type Place = NonNullable<WrittenEntry['roleBindings']>[number];

const idOf = ({ kind, name, namespace }: WrittenEntry['subjects'][number]): string =>
  JSON.stringify([kind, name, namespace]);
const roleId = ({ clusterRole, role, namespace }: Place): string =>
  JSON.stringify([clusterRole || [role], namespace ?? '']);

/** A copy's entries less the subjects and roles that `wanted` no longer lists. They gain nothing. */
export function narrowed(held: WrittenEntry[], wanted: WrittenEntry[]): WrittenEntry[] {
  return held.map((entry) => {
    const namesakes = wanted.filter(({ name }) => name === entry.name);
    const listed = new Set(namesakes.flatMap(({ subjects }) => subjects.map(idOf)));
    // An account whose namespace is blank may be meant in any.
    const subjects = entry.subjects.filter(
      (subject) => listed.has(idOf(subject)) || listed.has(idOf({ ...subject, namespace: '' })),
    );
    const kept = { ...entry, subjects };
    for (const list of ['clusterRoleBindings', 'roleBindings'] as const) {
      const roles = new Set(namesakes.flatMap((namesake) => namesake[list]?.map(roleId) ?? []));
      if (entry[list])
        Object.assign(kept, { [list]: entry[list].filter((place) => roles.has(roleId(place))) });
    }
    return kept;
  });
}

/** The definition that an RBACDefinition is marked as a copy of. A duplicate under another name is nobody's. */
export function originOf({ metadata: { name, labels = {} } }: RBACDefinition): ObjectKey | undefined {
  const origin = { namespace: labels[TENANT_LABEL], name: labels[DEFINITION_LABEL] ?? '' };
  return copyName(origin) === name ? origin : undefined;
}

/** For the holder of a copy's name. The recorded UID still tells ours after `kubectl replace` has taken its labels. */
export function isOwn(holder: Copy, recorded: ClusterStatus | undefined): boolean {
  return originOf(holder) !== undefined || holder.metadata.uid === recorded?.uid;
}

export function isCurrent(copy: Copy, wanted: RBACDefinition): boolean {
  return originOf(copy) !== undefined && isDeepStrictEqual(copy.rbacBindings, wanted.rbacBindings);
}

/** An invalid selector might have meant any cluster that its valid terms match. It holds a copy there, and makes none. */
export function stanceOn(
  definition: FleetRBACDefinition,
  { labels }: ClusterInfo,
): 'grant' | 'hold' | 'revoke' {
  const { terms, problem } = clusterSelection(definition);
  if (definition.metadata.deletionTimestamp || !matchesSelector(terms, labels)) return 'revoke';
  return problem ? 'hold' : 'grant';
}

/** What the cluster's own `rbac` function has made of a current copy. */
export function resultOf({ metadata: { uid, generation, deletionTimestamp }, status }: Copy): Finding {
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
