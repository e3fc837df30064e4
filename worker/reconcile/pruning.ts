// Deletes the children of `pruning` kinds that a key has applied before and no longer does. The children themselves are
// the record, so pruning outlasts a loss of Redis. When in doubt, a child stays.
import { isApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { scopesOf } from '../model/catalog.ts';
import { childIndexes, markedKey } from '../model/children.ts';
import { controllerOf, describeObject, keyText } from '../model/key.ts';
import { MANAGER_PREFIX } from '../model/projection.ts';
import type { Context, Result } from '../sdk/context.ts';
import { isSecret, wholeKind } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import type { RunRequest } from './context.ts';
import { deleteObject } from './writer.ts';

export interface Child {
  kind: Kind;
  object: Stored;
}

const idOf = (object: Stored): string => `${object.apiVersion.split('/').at(-2)} ${describeObject(object)}`;

/** What one call of a function has applied, and whether that can be all that it wants. */
export class AppliedChildren {
  private readonly ids = new Set<string>();
  /** The calls that have failed or not ended. A function that catches an error goes on without what it was to get. */
  private unanswered = 0;

  /** The same context, whose calls report here, as do those to its clients and its other clusters. */
  follow(ctx: Context): Context {
    const apply: Context['apply'] = async (...args) => {
      this.unanswered++;
      const applied = await ctx.apply(...args);
      this.ids.add(idOf(applied));
      this.unanswered--;
      return applied;
    };
    const client: Context['client'] = (api) => this.counting(ctx.client(api) as object) as never;
    const clusters: Context['clusters'] = () => ctx.clusters().map((cluster) => this.counting(cluster));
    return this.counting({ ...ctx, apply, client, clusters });
  }

  /** That an object is missing, or is there already, is an answer. */
  private counting<T extends object>(target: T): T {
    const counted = (method: (...args: unknown[]) => unknown, args: unknown[]): unknown => {
      this.unanswered++;
      const result = method(...args);
      const noteAnswer = (): number => this.unanswered--;
      if (result instanceof Promise)
        result.then(noteAnswer, (error) => isApiError(error, 404, 409) && noteAnswer());
      else noteAnswer();
      return result;
    };
    return new Proxy(target, {
      get(_, name) {
        const member: unknown = Reflect.get(target, name);
        return typeof member === 'function'
          ? (...args: unknown[]) => counted(member as () => unknown, args)
          : member;
      },
    });
  }

  has({ object }: Child): boolean {
    return this.ids.has(idOf(object));
  }

  /** Whether the call that returned `result` was a finished one. */
  isComplete({ prune, requeueAfter, conditions = [] }: Result): boolean {
    const isUnfinished = conditions.some(({ type, status }) =>
      type === 'Ready' ? status !== true : ['Stalled', 'Reconciling'].includes(type) && status !== false,
    );
    return this.unanswered === 0 && (prune ?? (requeueAfter === undefined && !isUnfinished));
  }
}

/** The mirrored objects of `pruning` kinds that name the run's key. */
export async function childrenOf({ controller, cluster, key, mirror }: RunRequest): Promise<Child[]> {
  const children: Child[] = [];
  for (const index of childIndexes(controller)) {
    const { kind } = index;
    for (const namespace of scopesOf(cluster, kind)) {
      const found = await mirror.list({ kind, namespace, byIndex: { index, value: keyText(key) } });
      children.push(...found.map((object) => ({ kind, object })));
    }
  }
  return children;
}

/**
 * Deletes those of the children that the controller has applied for this key. Without `owner`, which is then gone, the
 * owned ones are left to the garbage collector, which knows whether they are to be orphaned.
 */
export async function prune(
  request: RunRequest,
  children: Child[],
  owner: Stored | undefined,
): Promise<void> {
  const { controller, key, signal } = request;
  // The annotations alone prove nothing, since people and controllers copy them to other objects.
  const isOurs = (child: Stored): boolean =>
    (markedKey(controller, child) === keyText(key) ||
      (!!owner && controllerOf(child)?.uid === owner.metadata.uid)) &&
    (child.metadata.managedFields ?? []).some(
      ({ manager, operation }) => manager === MANAGER_PREFIX + controller.name && operation === 'Apply',
    );
  for (const { kind, object } of children) {
    if (object.metadata.deletionTimestamp) continue;
    // The mirror has no managed fields of a Secret.
    const child = isSecret(kind) ? await request.live(signal).get(wholeKind(kind), object.metadata) : object;
    if (!child || !isOurs(child)) continue;
    // Another version may still apply it, or have just begun to.
    if (owner && (await request.isRollingOut?.())) return;
    await deleteObject(kind, child, (write) => request.send(write, child, signal));
  }
}
