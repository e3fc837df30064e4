// Reconciles one FleetRBACDefinition in all of its tenant's clusters.
import type { Context, RemoteCluster, Result, Stored } from 'longshore';
import { actionFor, copyName } from './copy.ts';
import { deliver, failureStatus, hold, withdraw } from './deliver.ts';
import { type ClusterStatus, FleetRBACDefinition } from './resource.ts';
import { statusFor } from './status.ts';

const RECHECK_DELAY = 1000;

interface DefinitionRun {
  ctx: Context;
  definition: FleetRBACDefinition;
}

function mayHoldCopy(recorded: ClusterStatus | undefined): recorded is ClusterStatus {
  return recorded !== undefined && !recorded.untouched;
}

async function grantIn(
  { ctx, definition }: DefinitionRun,
  cluster: RemoteCluster,
  recorded: ClusterStatus | undefined,
): Promise<ClusterStatus> {
  const { name, problem, namespaces } = cluster;
  const known = { name, uid: recorded?.uid };
  if (problem !== undefined || namespaces) {
    const message =
      problem ?? 'An RBACDefinition is cluster-scoped, and this cluster is confined to some namespaces';
    const untouched = !mayHoldCopy(recorded) || undefined;
    return { ...known, state: problem === undefined ? 'Confined' : 'Unusable', message, untouched };
  }
  // The cluster is recorded in the hub's status before anything is sent to it, so a crash cannot leave an unrecorded
  // copy.
  if (!mayHoldCopy(recorded) && !ctx.dryRun) return { name, state: 'Pending', message: 'Selected' };
  return { ...known, ...(await deliver(cluster, definition, recorded).catch(failureStatus)) };
}

async function holdIn(
  run: DefinitionRun,
  cluster: RemoteCluster,
  recorded: ClusterStatus | undefined,
): Promise<ClusterStatus | undefined> {
  if (!mayHoldCopy(recorded)) return undefined;
  if (cluster.problem !== undefined || cluster.namespaces) return grantIn(run, cluster, recorded);
  const found = await hold(cluster, run.definition, recorded).catch(failureStatus);
  return found ? { name: cluster.name, uid: recorded.uid, ...found } : revokeIn(run, cluster, recorded);
}

async function revokeIn(
  { ctx, definition }: DefinitionRun,
  cluster: RemoteCluster,
  recorded: ClusterStatus | undefined,
): Promise<ClusterStatus | undefined> {
  if (!mayHoldCopy(recorded)) return undefined;
  const { name, uid } = recorded;
  const message = await withdraw(cluster, definition, recorded).catch(
    (error: unknown) => failureStatus(error).message,
  );
  if (message !== undefined) return { name, state: 'Withdrawing', message, uid };
  if (!ctx.dryRun) ctx.log.info({ target: name }, 'withdrawn: no binding is left');
  return undefined;
}

const STEPS = { grant: grantIn, hold: holdIn, revoke: revokeIn };

function leftBehind(
  { ctx, definition }: DefinitionRun,
  { name, uid, removedAt }: ClusterStatus,
): ClusterStatus {
  const message =
    `The cluster was removed, so RBACDefinition ${copyName(definition.metadata)} may still grant access there. ` +
    'Delete it by hand, or register the cluster in this namespace again';
  if (!removedAt || definition.metadata.deletionTimestamp) {
    ctx.event({ type: 'Warning', reason: 'CopyLeftBehind', message: `${name}: ${message}` });
  }
  return { name, state: 'Removed', message, uid, removedAt: removedAt ?? new Date().toISOString() };
}

/**
 * Serves as both `reconcile` and `finalize`. It reads the definition live, so a stale or tampered mirror causes no
 * write.
 */
export async function reconcileDefinition(
  { metadata }: Stored<FleetRBACDefinition>,
  ctx: Context,
  interval: number,
): Promise<Result<FleetRBACDefinition>> {
  const definition = await ctx.get(FleetRBACDefinition, metadata.name, { live: true });
  if (definition?.metadata.uid !== metadata.uid) return { requeueAfter: definition && RECHECK_DELAY };

  const run = { ctx, definition };
  const clusters = ctx.clusters();
  const registered = new Set(clusters.map(({ name }) => name));
  const records = new Map(definition.status?.clusters?.map((recorded) => [recorded.name, recorded]));
  const found = await Promise.all(
    clusters.map((cluster) => STEPS[actionFor(definition, cluster)](run, cluster, records.get(cluster.name))),
  );
  ctx.signal.throwIfAborted();
  const removed = [...records.values()]
    .filter((recorded) => !registered.has(recorded.name) && mayHoldCopy(recorded))
    .map((recorded) => leftBehind(run, recorded));
  const result = statusFor(
    definition,
    [...found.filter((status) => status !== undefined), ...removed],
    Date.now(),
    interval,
  );
  // A dry run stores no status, so every run would look like progress and be requeued at once.
  if (ctx.dryRun && result.requeueAfter) return { ...result, requeueAfter: interval };
  // Without `requeueAfter`, the runtime would take the finalizer off a definition that is not being deleted.
  const onlySeemsDeleted = metadata.deletionTimestamp && !definition.metadata.deletionTimestamp;
  return onlySeemsDeleted ? { ...result, requeueAfter: RECHECK_DELAY } : result;
}
