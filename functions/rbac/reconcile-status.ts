// The reconcile function of `rbac`, which writes a definition's status and no child. It plans each scope as the other
// two controllers do, and reports what is left to do. A pass over every namespace is expensive, so two cheaper checks
// come first, and each returns undefined if it cannot give the answer.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Context, isApiError, Namespace, NotSyncedError, type Result, type Stored } from 'longshore';
import { append, desiredIn, wantsAnything } from './desired.ts';
import { accountsByOwner, ownedBy, possiblyOwnedBy, roleBindingsByOwner, unownedNamed } from './indexes.ts';
import type { Limits } from './limits.ts';
import { type ParsedDefinition, parseDefinition } from './parse.ts';
import { planFor, problemsOf } from './plan.ts';
import { forbiddenProblem, isPending, type Problem } from './problems.ts';
import { RBACDefinition } from './resource.ts';
import { type Children, namedNamespaces, reachedScopes, readScope, SnapshotReader } from './snapshot.ts';
import {
  currentProgress,
  isReady,
  MAX_PROBLEMS,
  sameProblems,
  scopesInStatus,
  statusFor,
  warn,
} from './status.ts';
import type { Scope } from './targets.ts';

const SCOPES_AT_ONCE = 25;

interface StatusRun {
  ctx: Context;
  definition: Stored<RBACDefinition>;
  parsed: ParsedDefinition;
  limits: Limits;
  snapshots: SnapshotReader;
}

export async function reconcileStatus(
  mirrored: Stored<RBACDefinition>,
  ctx: Context,
  limits: Limits,
): Promise<Result<RBACDefinition>> {
  // Blank values that kubectl dropped show only in an annotation that the mirror lacks. A Ready definition skips this
  // read.
  const live = isReady(mirrored)
    ? undefined
    : await ctx.get(RBACDefinition, mirrored.metadata, { live: true });
  const definition = {
    ...mirrored,
    metadata: { ...mirrored.metadata, annotations: live?.metadata.annotations },
  };
  const snapshots = new SnapshotReader(ctx, definition.metadata.name, definition, limits);
  const parsed = snapshots.owner?.parsed ?? parseDefinition(definition, limits);
  const run = { ctx, definition, parsed, limits, snapshots };
  warn(ctx, definition, parsed.problems);
  const cluster = limits.confined ? [] : await checkScope(snapshots, {});
  const namespaced = ctx.namespaces
    ? await inBatches(ctx.namespaces, (namespace) => checkWatchedNamespace(run, namespace))
    : ((await checkRollout(run)) ??
      (await checkLikelyNamespaces(run, cluster)) ??
      (await checkEveryNamespace(run)));
  return statusFor(definition, [...parsed.problems, ...cluster, ...namespaced], Date.now());
}

async function checkScope(snapshots: SnapshotReader, scope: Scope, owned?: Children): Promise<Problem[]> {
  return problemsOf(planFor(await snapshots.read(scope, owned)), scope.namespace);
}

/**
 * While more writes are due than a status can list, finds only enough of them to fill it. Each poll goes on in name
 * order from where the list ends, so that all of them together read each binding about once.
 */
async function checkRollout({ ctx, definition, snapshots }: StatusRun): Promise<Problem[] | undefined> {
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
    async (namespace) => checkScope(snapshots, await readScope(ctx, namespace)),
    isFull,
  );
  return isFull(found) ? found : undefined;
}

/**
 * Once this generation has had a full pass, checks only the namespaces where a problem is likely to come or go. If
 * nothing has changed there, the key ran for another reason, such as a resync or a refused write, and a full pass must
 * follow.
 */
async function checkLikelyNamespaces(run: StatusRun, cluster: Problem[]): Promise<Problem[] | undefined> {
  const { ctx, definition, parsed, snapshots } = run;
  const { problems: shown = [], truncated } = definition.status ?? {};
  const shownOfFields = shown.filter(({ field }) => field !== undefined);
  if (!currentProgress(definition) || truncated || !sameProblems(shownOfFields, parsed.problems)) {
    return undefined;
  }
  const likely = new Set([
    ...scopesInStatus(definition).filter((namespace) => namespace !== undefined),
    ...namedNamespaces(parsed),
    ...(await namespacesWithUnownedObjects(run)),
  ]);
  const found = await inBatches([...likely], async (namespace) =>
    checkScope(snapshots, await readScope(ctx, namespace)),
  );
  return sameProblems(shown, [...parsed.problems, ...cluster, ...found]) ? undefined : found;
}

/**
 * The namespaces where someone else's object has a name that a selector may want, or a binding may have lost its owner.
 */
async function namespacesWithUnownedObjects({ ctx, definition, parsed }: StatusRun): Promise<string[]> {
  const grants = parsed.grants.filter(({ target }) => target.type === 'selector');
  const accounts = parsed.accounts.filter(({ targets }) => targets.some(({ type }) => type === 'selector'));
  const found = await Promise.all([
    ctx.find(roleBindingsByOwner, possiblyOwnedBy(definition.metadata.name)),
    ...grants.map(({ name }) => ctx.find(roleBindingsByOwner, unownedNamed(name))),
    ...accounts.map(({ name }) => ctx.find(accountsByOwner, unownedNamed(name))),
  ]);
  return found.flat().flatMap(({ metadata }) => metadata.namespace ?? []);
}

async function checkEveryNamespace({ ctx, definition, parsed, snapshots }: StatusRun): Promise<Problem[]> {
  const value = ownedBy(definition.metadata.name);
  const [reached, bindings, accounts] = await Promise.all([
    reachedScopes(ctx, parsed),
    ctx.find(roleBindingsByOwner, value),
    ctx.find(accountsByOwner, value),
  ]);
  const scopes = new Map(reached.map((scope) => [scope.namespace, scope]));
  const bindingsIn = byNamespace(bindings);
  const accountsIn = byNamespace(accounts);
  const namespaces = new Set([...scopes.keys(), ...bindingsIn.keys(), ...accountsIn.keys()]);
  return inBatches([...namespaces], async (namespace) => {
    const owned = { bindings: bindingsIn.get(namespace) ?? [], accounts: accountsIn.get(namespace) ?? [] };
    return checkScope(snapshots, scopes.get(namespace) ?? (await readScope(ctx, namespace)), owned);
  });
}

/**
 * Checks a namespace of a confined installation. Its mirror is unsynced if Longshore is forbidden to list there, but
 * also just after a start. A live read tells the two apart.
 */
async function checkWatchedNamespace(run: StatusRun, namespace: string): Promise<Problem[]> {
  const { ctx, definition, parsed, limits, snapshots } = run;
  const scope = await readScope(ctx, namespace);
  try {
    return await checkScope(snapshots, scope);
  } catch (error) {
    if (!(error instanceof NotSyncedError)) throw error;
  }
  if (!wantsAnything(desiredIn(scope, parsed))) return [];
  try {
    return await checkScope(
      new SnapshotReader(ctx, definition.metadata.name, definition, limits, { live: true }),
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
    // Scopes whose children were already read do no I/O, so yield to let the worker renew its locks.
    if (start > 0) await nextTurn();
    found.push(...(await Promise.all(items.slice(start, start + SCOPES_AT_ONCE).map(check))).flat());
  }
  return found;
}
