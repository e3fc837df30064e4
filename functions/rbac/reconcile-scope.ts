import { type Context, NotSyncedError, type ObjectKey } from 'longshore';
import { confirm, type Confirmed } from './confirm.ts';
import { desiredIn, wantsAnything } from './desired.ts';
import { warn, warnOfOrphans } from './events.ts';
import { execute } from './execute.ts';
import type { Limits } from './limits.ts';
import { planFor, shortfall } from './plan.ts';
import { forbiddenProblem, type Problem } from './problems.ts';
import { RBACDefinition } from './resource.ts';
import { isReady, statusIsBehind } from './status.ts';
import { readScope, Survey } from './survey.ts';

export const STATUS_CONTROLLER = 'rbac';
const RECHECK_DELAY = 5000;
/** Mending a hidden blank runs the key through the status, unless the CRD is rbac-manager's and stores none. */
const HIDDEN_BLANK_DELAY = 600_000;

/** Brings one definition's children in one namespace, or its ClusterRoleBindings, in line. */
export async function reconcileScope(
  { name, namespace }: ObjectKey,
  ctx: Context,
  limits: Limits,
): Promise<{ requeueAfter?: number }> {
  const [definition, scope] = await Promise.all([ctx.get(RBACDefinition, name), readScope(ctx, namespace)]);
  const survey = new Survey(ctx, name, definition, limits);
  const active = survey.owner?.state === 'active' ? definition : undefined;
  const tellStatus = (found: Problem[]): void => {
    if (active && statusIsBehind(active, namespace, found, Date.now()))
      ctx.enqueue(STATUS_CONTROLLER, { name });
  };

  const situation = await survey.read(scope).catch((error: unknown) => {
    const maybeForbidden = error instanceof NotSyncedError && ctx.namespaces !== undefined;
    if (maybeForbidden && wantsAnything(desiredIn(scope, survey.owner?.intent))) {
      tellStatus([forbiddenProblem(namespace)]);
    }
    throw error;
  });
  const mirrored = planFor(situation);
  const settled = mirrored.changes.length === 0;
  const plan: Confirmed = settled ? mirrored : await confirm(ctx, situation, mirrored.changes, limits);
  const { written, race, failures } = await execute(ctx, plan.changes);

  const refusals = failures.map(({ message }) => ({ reason: 'WriteFailed', namespace, message }));
  if (active) warn(ctx, active, [...refusals, ...plan.problems]);
  if (!definition && settled) warnOfOrphans(ctx, situation);
  // A write runs the key again, and that run sees what the status key will see.
  if (settled || (written === 0 && failures.length > 0)) tellStatus(shortfall(mirrored, namespace));

  const failure = failures[0] ?? race;
  if (failure) throw failure;
  if (plan.hasHiddenBlank) {
    if (active && isReady(active)) ctx.enqueue(STATUS_CONTROLLER, { name });
    return { requeueAfter: HIDDEN_BLANK_DELAY };
  }
  // The API server disagreed with the mirror. If that is undone before a relist, no event will run the key again.
  return !settled && written === 0 ? { requeueAfter: RECHECK_DELAY } : {};
}
