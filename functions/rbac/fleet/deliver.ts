// Creates, updates and withdraws the copy in one member.
import {
  ClusterRoleBinding,
  ClusterUnavailableError,
  isApiError,
  messageOf,
  type RemoteCluster,
  RoleBinding,
} from 'longshore';
import { ownersOf, possibleOwnersOf } from '../ownership.ts';
import { RBACDefinition } from '../resource.ts';
import type { Binding } from '../snapshot.ts';
import {
  type Copy,
  copyName,
  copyOf,
  type CopyStatus,
  isCurrent,
  isOwn,
  narrowed,
  resultOf,
} from './copy.ts';
import type { ClusterStatus, FleetRBACDefinition } from './resource.ts';

export function failureStatus(error: unknown): CopyStatus {
  if (error instanceof ClusterUnavailableError) return { state: error.reason, message: error.message };
  // The copy changed, most likely its status, between the read and the write.
  if (isApiError(error, 409)) return { state: 'Pending', message: 'The copy was changed meanwhile' };
  const hint = isApiError(error, 404) ? ' (is the RBACDefinition CRD installed?)' : '';
  return { state: 'Failed', message: `${messageOf(error)}${hint}` };
}

/**
 * Creates or updates the cluster's copy. It does not use apply, which could take over someone else's object of that
 * name.
 */
export async function deliver(
  cluster: RemoteCluster,
  definition: FleetRBACDefinition,
  recorded: ClusterStatus | undefined,
): Promise<CopyStatus> {
  const wanted = copyOf(definition);
  const { name } = wanted.metadata;
  const copy = await cluster.get(RBACDefinition, name);
  if (copy && !isOwn(copy, recorded)) {
    return { state: 'Conflict', message: `RBACDefinition ${name} exists, and is not a copy of this one` };
  }
  return write(cluster, copy, wanted);
}

/**
 * Removes from the cluster's copy what the definition no longer lists, and adds nothing. Undefined if there is no copy.
 */
export async function hold(
  cluster: RemoteCluster,
  definition: FleetRBACDefinition,
  recorded: ClusterStatus,
): Promise<CopyStatus | undefined> {
  const wanted = copyOf(definition);
  const copy = await cluster.get(RBACDefinition, wanted.metadata.name);
  if (!copy || !isOwn(copy, recorded)) return undefined;
  const found = await write(cluster, copy, {
    ...wanted,
    rbacBindings: narrowed(copy.rbacBindings, wanted.rbacBindings),
  });
  if (found.state !== 'Applied') return found;
  return {
    ...found,
    state: 'NotReady',
    message: 'The copy gains nothing until spec.clusterSelector is valid',
  };
}

async function write(
  cluster: RemoteCluster,
  copy: Copy | undefined,
  wanted: RBACDefinition,
): Promise<CopyStatus> {
  if (copy && isCurrent(copy, wanted)) return resultOf(copy);
  const { labels } = wanted.metadata;
  const written = await (copy
    ? cluster.patch(copy, { metadata: { labels }, rbacBindings: wanted.rbacBindings })
    : cluster.create(wanted));
  if (cluster.mode !== 'observe') return resultOf(written);
  return { state: 'Observed', message: 'The cluster is observe-only, so the change is shown and not sent' };
}

/** A finalizer would keep a deleted copy granting, so such a one is emptied first. */
export async function removeCopy(cluster: RemoteCluster, copy: Copy): Promise<void> {
  const held = Boolean(copy.metadata.finalizers?.length);
  await cluster.delete(held ? await cluster.patch(copy, { rbacBindings: [] }) : copy);
}

/**
 * Whether a binding came from the named copy. That includes those orphaned by `kubectl delete --cascade=orphan`, which
 * only a person can delete.
 */
function belongsTo(name: string, binding: Binding): boolean {
  const { metadata, subjects } = binding;
  const isEmptied = metadata.deletionTimestamp !== undefined && !subjects?.length;
  return [...ownersOf(binding), ...possibleOwnersOf(binding)].includes(name) && !isEmptied;
}

/** Takes the next step of a withdrawal. Returns what it waits for, or undefined once no copy and no binding is left. */
export async function withdraw(
  cluster: RemoteCluster,
  definition: FleetRBACDefinition,
  recorded: ClusterStatus,
): Promise<string | undefined> {
  const name = copyName(definition.metadata);
  const copy = await cluster.get(RBACDefinition, name);
  if (copy && isOwn(copy, recorded)) {
    if (cluster.namespaces)
      return 'The cluster is now confined to some namespaces, so the copy cannot be deleted';
    await removeCopy(cluster, copy);
    if (cluster.mode === 'observe')
      return 'The cluster is observe-only, so the deletion is shown and not sent';
    const { finalizers = [] } = copy.metadata;
    return finalizers.length > 0
      ? `The copy is held by ${finalizers.join(', ')}`
      : 'The copy has been deleted';
  }
  // A restore gives a copy a new UID, so one that has also lost its labels cannot be told from someone else's.
  if (copy?.rbacBindings.length && recorded.uid !== undefined) {
    return `RBACDefinition ${name} still grants, and has neither the labels nor the UID of the copy; delete it`;
  }
  // Someone else's RBACDefinition of this name owns any bindings that a copy left, so there is nothing to wait for.
  if (copy) return undefined;
  const lists = await Promise.all([cluster.list(ClusterRoleBinding), cluster.list(RoleBinding)]);
  const [first, ...rest] = lists.flat().filter((binding) => belongsTo(name, binding));
  if (!first) return undefined;
  const place = [first.metadata.namespace, first.metadata.name].filter(Boolean).join('/');
  return `Waiting for ${first.kind} ${place}${rest.length > 0 ? ` and ${rest.length} more` : ''} to go`;
}
