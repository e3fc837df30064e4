// The periodic sync, which finds drift in the members' copies. No watch event of a member runs a key in the hub.
import { type Context, isApiError, type RemoteCluster, type Result } from 'longshore';
import { clip } from '../problems.ts';
import { RBACDefinition } from '../resource.ts';
import {
  actionFor,
  type Copy,
  copyName,
  copyOf,
  isCurrent,
  originOf,
  resultOf,
  TENANT_LABEL,
} from './copy.ts';
import { failureStatus, removeCopy } from './deliver.ts';
import { type ClusterStatus, FleetRBACDefinition } from './resource.ts';

export const DEFINITION_CONTROLLER = 'fleet-rbac';

function recordOf({ status }: FleetRBACDefinition, cluster: RemoteCluster): ClusterStatus | undefined {
  return status?.clusters?.find(({ name }) => name === cluster.name);
}

/** Whether the definition's own key is responsible for the cluster, to grant or to withdraw. */
function isManagedBy(definition: FleetRBACDefinition | undefined, cluster: RemoteCluster): boolean {
  return (
    definition !== undefined &&
    (actionFor(definition, cluster) === 'grant' || recordOf(definition, cluster) !== undefined)
  );
}

/**
 * Whether a copy differs from what the status records. Only two states are checked: in the others, the definition's key
 * requeues itself or waits for a change of the fleet.
 */
function hasDrifted(
  definition: FleetRBACDefinition,
  cluster: RemoteCluster,
  copy: Copy | undefined,
): boolean {
  const recorded = recordOf(definition, cluster);
  if (recorded?.state !== 'Applied' && recorded?.state !== 'NotReady') return false;
  if (!copy || !isCurrent(copy, copyOf(definition))) return true;
  const { state, uid, message = '' } = resultOf(copy);
  return (
    state !== recorded.state || uid !== recorded.uid || (recorded.message ?? clip(message)) !== clip(message)
  );
}

async function removeIfStray(ctx: Context, cluster: RemoteCluster, copy: Copy): Promise<void> {
  const origin = originOf(copy);
  if (!origin || isManagedBy(await ctx.get(FleetRBACDefinition, origin, { live: true }), cluster)) return;
  await removeCopy(cluster, copy);
  if (cluster.mode === 'active' && !ctx.dryRun && !copy.metadata.deletionTimestamp) {
    ctx.log.info(
      { target: cluster.name, copy: copy.metadata.name },
      'deleted a copy that no definition wants',
    );
  }
}

async function syncCluster(
  ctx: Context,
  cluster: RemoteCluster,
  definitions: FleetRBACDefinition[],
): Promise<void> {
  const selector = { matchLabels: { [TENANT_LABEL]: cluster.tenant } };
  const found = await cluster.list(RBACDefinition, { selector }).catch((error: unknown) => {
    // The definitions that select this cluster will report the cause.
    if (!isApiError(error, 404))
      ctx.log.debug({ target: cluster.name }, `not patrolled: ${failureStatus(error).message}`);
    return [];
  });
  const copies = new Map(found.map((copy) => [copy.metadata.name, copy]));
  for (const definition of definitions) {
    const name = copyName(definition.metadata);
    if (hasDrifted(definition, cluster, copies.get(name)))
      ctx.enqueue(DEFINITION_CONTROLLER, definition.metadata);
    if (isManagedBy(definition, cluster)) copies.delete(name);
  }
  for (const copy of copies.values()) {
    await removeIfStray(ctx, cluster, copy).catch((error: unknown) => {
      const fields = { target: cluster.name, copy: copy.metadata.name };
      ctx.log.warn(fields, `cannot delete a copy that no definition wants: ${failureStatus(error).message}`);
    });
  }
}

/**
 * Lists a tenant's copies, with one request to each cluster however many definitions there are. It runs the
 * definitions whose copies have drifted, and deletes the copies that outlived theirs, as in a cluster that was removed.
 */
export async function syncCopies(namespace: string, ctx: Context, interval: number): Promise<Result> {
  const clusters = ctx.clusters().filter(({ problem, namespaces }) => problem === undefined && !namespaces);
  if (clusters.length === 0) return {};
  const definitions = await ctx.list(FleetRBACDefinition, { namespace });
  await Promise.all(clusters.map((cluster) => syncCluster(ctx, cluster, definitions)));
  return { requeueAfter: interval };
}
