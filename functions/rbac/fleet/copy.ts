import { isDeepStrictEqual } from 'node:util';
import { type ClusterInfo, matchesSelector, type ObjectKey, selectorProblem, type Stored } from 'longshore';
import { describeProblem } from '../problems.ts';
import { RBACDefinition } from '../resource.ts';
import type { ClusterStatus, FleetRBACDefinition } from './resource.ts';

export const TENANT_LABEL = 'longshore.dev/fleet-tenant';
const DEFINITION_LABEL = 'longshore.dev/fleet-definition';

export type Copy = Stored<RBACDefinition>;
export type Finding = Pick<ClusterStatus, 'state' | 'message' | 'uid'>;

/** A namespace has no dot, so no two definitions share this, and no two tenants a binding's name. */
export function copyName({ namespace, name }: ObjectKey): string {
  return `fleet.${namespace}.${name}`;
}

export function copyOf({ metadata, spec }: FleetRBACDefinition): RBACDefinition {
  const labels = { [TENANT_LABEL]: metadata.namespace!, [DEFINITION_LABEL]: metadata.name };
  return RBACDefinition.of({
    metadata: { name: copyName(metadata), labels },
    rbacBindings: spec.rbacBindings,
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

export function isCurrent(copy: Copy, definition: FleetRBACDefinition): boolean {
  return originOf(copy) !== undefined && isDeepStrictEqual(copy.rbacBindings, definition.spec.rbacBindings);
}

/** An invalid selector selects nothing, so that no mistake in it keeps access in place. */
export function wants({ metadata, spec }: FleetRBACDefinition, { labels }: ClusterInfo): boolean {
  const { clusterSelector } = spec;
  return (
    !metadata.deletionTimestamp &&
    !selectorProblem(clusterSelector) &&
    matchesSelector(clusterSelector, labels)
  );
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
