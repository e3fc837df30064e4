// The reconcile function of `rbac-namespace` and `rbac-cluster`. It plans from the mirror, which costs no request. Only
// if that plan has writes does it confirm them against the API server and send them.
import {
  type Context,
  type Kind,
  type KubeObject,
  NotSyncedError,
  type ObjectKey,
  type Reader,
  ServiceAccount,
  type Stored,
} from 'longshore';
import { desiredIn, wantsAnything } from './desired.ts';
import { execute } from './execute.ts';
import type { Limits } from './limits.ts';
import { isOrphan, ownersOf } from './ownership.ts';
import { type Change, type Plan, planFor, problemsOf } from './plan.ts';
import { forbiddenProblem, type Problem } from './problems.ts';
import { RBACDefinition } from './resource.ts';
import { bindingKind, readScope, type Snapshot, SnapshotReader } from './snapshot.ts';
import { isReady, statusIsBehind, warn } from './status.ts';

export const STATUS_CONTROLLER = 'rbac';
const RECHECK_DELAY = 5000;
/**
 * How often to look again at a definition with a hidden blank. Fixing one changes the status, which runs the key. Under
 * rbac-manager's CRD there is no status, so only this timer does.
 */
const HIDDEN_BLANK_DELAY = 600_000;

/** Reconciles one definition's children in one namespace or, for a key without a namespace, its ClusterRoleBindings. */
export async function reconcileScope(
  { name, namespace }: ObjectKey,
  ctx: Context,
  limits: Limits,
): Promise<{ requeueAfter?: number }> {
  const [definition, scope] = await Promise.all([ctx.get(RBACDefinition, name), readScope(ctx, namespace)]);
  const snapshots = new SnapshotReader(ctx, name, definition, limits);
  const active = snapshots.owner?.state === 'active' ? definition : undefined;
  const enqueueStatusIfBehind = (found: Problem[]): void => {
    if (active && statusIsBehind(active, namespace, found, Date.now()))
      ctx.enqueue(STATUS_CONTROLLER, { name });
  };

  const snapshot = await snapshots.read(scope).catch((error: unknown) => {
    const maybeForbidden = error instanceof NotSyncedError && ctx.namespaces !== undefined;
    if (maybeForbidden && wantsAnything(desiredIn(scope, snapshots.owner?.parsed))) {
      enqueueStatusIfBehind([forbiddenProblem(namespace)]);
    }
    throw error;
  });
  const mirrored = planFor(snapshot);
  const settled = mirrored.changes.length === 0;
  const plan: Confirmed = settled ? mirrored : await confirm(ctx, snapshot, mirrored.changes, limits);
  const { written, conflict, failures } = await execute(ctx, plan.changes);

  const refusals = failures.map(({ message }) => ({ reason: 'WriteFailed', namespace, message }));
  if (active) warn(ctx, active, [...refusals, ...plan.problems]);
  if (!definition && settled) warnOfOrphans(ctx, snapshot);
  // After a write, its watch event runs this key again. The status is left to that run, when the mirror shows the
  // write.
  if (settled || (written === 0 && failures.length > 0))
    enqueueStatusIfBehind(problemsOf(mirrored, namespace));

  const failure = failures[0] ?? conflict;
  if (failure) throw failure;
  if (plan.hasHiddenBlank) {
    if (active && isReady(active)) ctx.enqueue(STATUS_CONTROLLER, { name });
    return { requeueAfter: HIDDEN_BLANK_DELAY };
  }
  // The mirror asked for a write that the API server's copies did not confirm. If the change that the mirror missed is
  // undone before a relist, no event will run the key again, so a timer does.
  return !settled && written === 0 ? { requeueAfter: RECHECK_DELAY } : {};
}

const LIVE = { live: true };

function childId({ kind, metadata }: KubeObject): string {
  return `${kind}/${metadata.name}`;
}

interface Confirmed extends Plan {
  /** The live definition has a blank value that shows only in kubectl's annotation, which the mirror drops. */
  hasHiddenBlank?: boolean;
}

/**
 * Plans again from the API server's copy of the definitions, the namespace and each object about to be changed. A
 * mirror that is stale, or that someone has tampered with, can thus delay a change but not cause one.
 */
async function confirm(
  reader: Reader,
  mirrored: Snapshot,
  changes: Change[],
  limits: Limits,
): Promise<Confirmed> {
  const { name, scope } = mirrored;
  const touched = new Set(
    changes.filter(({ action }) => action !== 'create').map(({ object }) => childId(object)),
  );
  async function refresh<T extends KubeObject>(kind: Kind<T>, objects: Stored<T>[]): Promise<Stored<T>[]> {
    const read = async (object: Stored<T>): Promise<Stored<T> | undefined> =>
      touched.has(childId(object))
        ? reader.get(kind, { namespace: scope.namespace, name: object.metadata.name }, LIVE)
        : object;
    return (await Promise.all(objects.map(read))).filter((object) => object !== undefined);
  }

  const [bindings, accounts] = await Promise.all([
    refresh(bindingKind(scope), mirrored.bindings),
    refresh(ServiceAccount, mirrored.accounts),
  ]);
  // The definition is read after its children. In the other order, an orphan deletion between the reads would pair
  // released children with a definition that still seems active, and they would be adopted again.
  const [definition, liveScope] = await Promise.all([
    reader.get(RBACDefinition, name, LIVE),
    readScope(reader, scope.namespace, LIVE),
  ]);
  const snapshots = new SnapshotReader(reader, name, definition, limits, LIVE);
  const plan = planFor(await snapshots.snapshot(liveScope, { bindings, accounts }));
  // Any other change rests on objects that were not read live. The event that the mirror has yet to see runs the key
  // again.
  const confirmed = plan.changes.filter(
    ({ action, object }) => action === 'create' || touched.has(childId(object)),
  );
  const hasHiddenBlank =
    definition?.metadata.generation === mirrored.owner?.generation &&
    snapshots.owner?.parsed.problems.length !== mirrored.owner?.parsed.problems.length;
  return { ...plan, changes: confirmed, hasHiddenBlank };
}

/** Records an Event on each orphaned child, since the definition is gone and has no status to report it in. */
function warnOfOrphans(ctx: Context, { name, bindings, accounts }: Snapshot): void {
  const message = `RBACDefinition ${name} made this and does not exist, so nothing will revoke it`;
  for (const regarding of [...bindings, ...accounts]) {
    if (isOrphan(regarding) && ownersOf(regarding).includes(name))
      ctx.event({ type: 'Warning', reason: 'Orphaned', message, regarding });
  }
}
