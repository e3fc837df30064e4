import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Context, isApiError, Namespace, NotSyncedError, type Result, type Stored } from 'longshore';
import { append, desiredIn, wantsAnything } from './desired.ts';
import { warn } from './events.ts';
import { accountsByHolder, ownedBy, possiblyOwnedBy, roleBindingsByHolder, unownedNamed } from './indexes.ts';
import { type Intent, intentOf } from './intent.ts';
import type { Limits } from './limits.ts';
import { planFor, shortfall } from './plan.ts';
import { forbiddenProblem, isPending, type Problem } from './problems.ts';
import { RBACDefinition } from './resource.ts';
import type { Children } from './situation.ts';
import { currentProgress, isReady, MAX_PROBLEMS, sameProblems, scopesInStatus, statusFor } from './status.ts';
import { namedNamespaces, reachedScopes, readScope, Survey } from './survey.ts';
import type { Scope } from './targets.ts';

const SCOPES_AT_ONCE = 25;

interface Run {
  ctx: Context;
  definition: Stored<RBACDefinition>;
  intent: Intent;
  limits: Limits;
  survey: Survey;
}

/** Works the status out from the mirror, with the decision that the other keys act on. It writes no child. */
export async function reconcileStatus(
  mirrored: Stored<RBACDefinition>,
  ctx: Context,
  limits: Limits,
): Promise<Result<RBACDefinition>> {
  // Only the API server's annotations tell of the blanks that kubectl dropped. A definition at rest costs no request.
  const live = isReady(mirrored)
    ? undefined
    : await ctx.get(RBACDefinition, mirrored.metadata, { live: true });
  const definition = {
    ...mirrored,
    metadata: { ...mirrored.metadata, annotations: live?.metadata.annotations },
  };
  const survey = new Survey(ctx, definition.metadata.name, definition, limits);
  const intent = survey.owner?.intent ?? intentOf(definition, limits);
  const run = { ctx, definition, intent, limits, survey };
  warn(ctx, definition, intent.problems);
  const cluster = limits.confined ? [] : await checkScope(survey, {});
  const namespaced = ctx.namespaces
    ? await inBatches(ctx.namespaces, (namespace) => checkWatchedNamespace(run, namespace))
    : ((await checkRollout(run)) ??
      (await checkLikelyNamespaces(run, cluster)) ??
      (await checkEveryNamespace(run)));
  return statusFor(definition, [...intent.problems, ...cluster, ...namespaced], Date.now());
}

async function checkScope(survey: Survey, scope: Scope, owned?: Children): Promise<Problem[]> {
  return shortfall(planFor(await survey.read(scope, owned)), scope.namespace);
}

/**
 * While more writes are due than a status can list, finds only enough of them to fill it. Each poll goes on in name
 * order from where the list ends, so that all of them together read each binding about once.
 */
async function checkRollout({ ctx, definition, survey }: Run): Promise<Problem[] | undefined> {
  const { problems = [], truncated } = definition.status ?? {};
  const { reason, namespace: last = '' } = problems.at(-1) ?? {};
  if (!currentProgress(definition) || !truncated || reason !== 'Pending') return undefined;
  const shown = scopesInStatus(definition).filter((namespace) => namespace !== undefined);
  const later = (await ctx.list(Namespace))
    .map(({ metadata }) => metadata.name)
    .filter((name) => name > last);
  const isFull = (found: Problem[]): boolean => found.filter(isPending).length > MAX_PROBLEMS;
  const found = await inBatches(
    [...new Set([...shown, ...later.sort()])],
    async (namespace) => checkScope(survey, await readScope(ctx, namespace)),
    isFull,
  );
  return isFull(found) ? found : undefined;
}

/**
 * Spares the pass when this generation has had one, and a look at the likely places explains why the key runs.
 * A job carries no reason, so a run that finds no news there (a resync, a refused write) has to look everywhere.
 */
async function checkLikelyNamespaces(run: Run, cluster: Problem[]): Promise<Problem[] | undefined> {
  const { ctx, definition, intent, survey } = run;
  const { problems: shown = [], truncated } = definition.status ?? {};
  const shownOfFields = shown.filter(({ field }) => field !== undefined);
  if (!currentProgress(definition) || truncated || !sameProblems(shownOfFields, intent.problems)) {
    return undefined;
  }
  const likely = new Set([
    ...scopesInStatus(definition).filter((namespace) => namespace !== undefined),
    ...namedNamespaces(intent),
    ...(await namespacesOfUnownedHolders(run)),
  ]);
  const found = await inBatches([...likely], async (namespace) =>
    checkScope(survey, await readScope(ctx, namespace)),
  );
  return sameProblems(shown, [...intent.problems, ...cluster, ...found]) ? undefined : found;
}

/** Where someone else's object has a name that a selector may want, or a binding may have lost its owner. */
async function namespacesOfUnownedHolders({ ctx, definition, intent }: Run): Promise<string[]> {
  const grants = intent.grants.filter(({ target }) => target.type === 'selector');
  const accounts = intent.accounts.filter(({ targets }) => targets.some(({ type }) => type === 'selector'));
  const found = await Promise.all([
    ctx.find(roleBindingsByHolder, possiblyOwnedBy(definition.metadata.name)),
    ...grants.map(({ name }) => ctx.find(roleBindingsByHolder, unownedNamed(name))),
    ...accounts.map(({ name }) => ctx.find(accountsByHolder, unownedNamed(name))),
  ]);
  return found.flat().flatMap(({ metadata }) => metadata.namespace ?? []);
}

async function checkEveryNamespace({ ctx, definition, intent, survey }: Run): Promise<Problem[]> {
  const value = ownedBy(definition.metadata.name);
  const [reached, bindings, accounts] = await Promise.all([
    reachedScopes(ctx, intent),
    ctx.find(roleBindingsByHolder, value),
    ctx.find(accountsByHolder, value),
  ]);
  const scopes = new Map(reached.map((scope) => [scope.namespace, scope]));
  const bindingsIn = byNamespace(bindings);
  const accountsIn = byNamespace(accounts);
  const namespaces = new Set([...scopes.keys(), ...bindingsIn.keys(), ...accountsIn.keys()]);
  return inBatches([...namespaces], async (namespace) => {
    const owned = { bindings: bindingsIn.get(namespace) ?? [], accounts: accountsIn.get(namespace) ?? [] };
    return checkScope(survey, scopes.get(namespace) ?? (await readScope(ctx, namespace)), owned);
  });
}

/** The mirror of a namespace is missing when it is forbidden, but also just after a start. A live read tells which. */
async function checkWatchedNamespace(run: Run, namespace: string): Promise<Problem[]> {
  const { ctx, definition, intent, limits, survey } = run;
  const scope = await readScope(ctx, namespace);
  try {
    return await checkScope(survey, scope);
  } catch (error) {
    if (!(error instanceof NotSyncedError)) throw error;
  }
  if (!wantsAnything(desiredIn(scope, intent))) return [];
  try {
    return await checkScope(
      new Survey(ctx, definition.metadata.name, definition, limits, { live: true }),
      scope,
    );
  } catch (error) {
    if (!isApiError(error, 403)) throw error;
    return [forbiddenProblem(namespace)];
  }
}

function byNamespace<T extends Stored>(objects: T[]): Map<string | undefined, T[]> {
  const groups = new Map<string | undefined, T[]>();
  for (const object of objects) append(groups, object.metadata.namespace, object);
  return groups;
}

async function inBatches<T>(
  items: readonly T[],
  check: (item: T) => Promise<Problem[]>,
  isEnough: (found: Problem[]) => boolean = () => false,
): Promise<Problem[]> {
  const found: Problem[] = [];
  for (let start = 0; start < items.length && !isEnough(found); start += SCOPES_AT_ONCE) {
    // A scope whose children are at hand needs no read, so nothing else would let the worker renew its locks.
    if (start > 0) await nextTurn();
    found.push(...(await Promise.all(items.slice(start, start + SCOPES_AT_ONCE).map(check))).flat());
  }
  return found;
}
