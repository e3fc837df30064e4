import { type Context, isApiError, type RemoteCluster, type Result } from 'longshore';
import { clip } from '../problems.ts';
import { RBACDefinition } from '../resource.ts';
import {
  type Copy,
  copyName,
  copyOf,
  isCurrent,
  originOf,
  resultOf,
  stanceOn,
  TENANT_LABEL,
} from './copy.ts';
import { failure, removeCopy } from './deliver.ts';
import { type ClusterStatus, FleetRBACDefinition } from './resource.ts';

export const DEFINITION_CONTROLLER = 'fleet-rbac';

function recordOf({ status }: FleetRBACDefinition, cluster: RemoteCluster): ClusterStatus | undefined {
  return status?.clusters?.find(({ name }) => name === cluster.name);
}

/** Whether the definition's own key has the cluster in hand, be it to grant or to withdraw. */
function accountsFor(definition: FleetRBACDefinition | undefined, cluster: RemoteCluster): boolean {
  return (
    definition !== undefined &&
    (stanceOn(definition, cluster) === 'grant' || recordOf(definition, cluster) !== undefined)
  );
}

/** Whether a cluster is no longer as the status left it. In any other state, the definition's key looks by itself. */
function hasMoved(definition: FleetRBACDefinition, cluster: RemoteCluster, copy: Copy | undefined): boolean {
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
  if (!origin || accountsFor(await ctx.get(FleetRBACDefinition, origin, { live: true }), cluster)) return;
  await removeCopy(cluster, copy);
  if (cluster.mode === 'active' && !ctx.dryRun && !copy.metadata.deletionTimestamp) {
    ctx.log.info(
      { target: cluster.name, copy: copy.metadata.name },
      'deleted a copy that no definition wants',
    );
  }
}

async function visit(
  ctx: Context,
  cluster: RemoteCluster,
  definitions: FleetRBACDefinition[],
): Promise<void> {
  const selector = { matchLabels: { [TENANT_LABEL]: cluster.tenant } };
  const found = await cluster.list(RBACDefinition, { selector }).catch((error: unknown) => {
    // The keys that count on this cluster will report the cause.
    if (!isApiError(error, 404))
      ctx.log.debug({ target: cluster.name }, `not patrolled: ${failure(error).message}`);
    return [];
  });
  const copies = new Map(found.map((copy) => [copy.metadata.name, copy]));
  for (const definition of definitions) {
    const name = copyName(definition.metadata);
    if (hasMoved(definition, cluster, copies.get(name)))
      ctx.enqueue(DEFINITION_CONTROLLER, definition.metadata);
    if (accountsFor(definition, cluster)) copies.delete(name);
  }
  for (const copy of copies.values()) {
    await removeIfStray(ctx, cluster, copy).catch((error: unknown) => {
      const fields = { target: cluster.name, copy: copy.metadata.name };
      ctx.log.warn(fields, `cannot delete a copy that no definition wants: ${failure(error).message}`);
    });
  }
}

/**
 * Lists a tenant's copies, with one request to each cluster however many definitions there are. It runs the
 * definitions whose copies have drifted, and deletes the copies that outlived theirs, as in a cluster that was removed.
 */
export async function patrol(namespace: string, ctx: Context, interval: number): Promise<Result> {
  const clusters = ctx.clusters().filter(({ problem, namespaces }) => problem === undefined && !namespaces);
  if (clusters.length === 0) return {};
  const definitions = await ctx.list(FleetRBACDefinition, { namespace });
  await Promise.all(clusters.map((cluster) => visit(ctx, cluster, definitions)));
  return { requeueAfter: interval };
}
