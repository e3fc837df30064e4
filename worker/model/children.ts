// Which key a child belongs to. An owned child names it in its controller reference. A child of a `pruning` kind that
// has no such reference, as a copy in another namespace cannot, names it in annotations.
import type { KubeObject } from '../../infra/kube/types.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import type { Index } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { mirrorsOf } from '../sdk/declarations.ts';
import { OWN_PREFIX } from '../sdk/secret-metadata.ts';
import { controllerOf, keyText, parseKey } from './key.ts';
import { actingAs } from './observers.ts';

/**
 * Names the controller on an object that it made without an owner. Managed fields would not do: the entry of a manager
 * goes when someone edits the last of its fields.
 */
export const MADE_BY = `${OWN_PREFIX}made-by`;
/** Names the key, beside `MADE_BY`. */
export const MADE_FOR = `${OWN_PREFIX}made-for`;

/** Anyone who may edit an object can write its annotations, so only what could be an object's key counts. */
const OBJECT_KEY = /^(?:[a-z\d](?:[-a-z\d]{0,61}[a-z\d])?)?\/(?!\.\.?$)[^/%\p{Cs}]{1,253}$/u;

/** The key that a child's annotations name, if they are this controller's. */
export function markedKey(
  controller: Controller,
  { metadata: { annotations } }: KubeObject,
): string | undefined {
  const key = annotations?.[MADE_BY] === actingAs(controller).name ? annotations[MADE_FOR] : undefined;
  if (key === undefined || !OBJECT_KEY.test(key) || !controller.for) return undefined;
  const { namespace } = parseKey(key);
  const { namespaced, onlyIn = namespace } = controller.for;
  return namespaced === (namespace !== undefined) && onlyIn === namespace ? key : undefined;
}

/** The key that a child's controller reference names, if that is to the kind of `for`. */
export function ownerKey({ for: owner }: Controller, child: KubeObject): string | undefined {
  const reference = controllerOf(child);
  const group = reference?.apiVersion.includes('/') ? reference.apiVersion.split('/')[0] : '';
  if (!owner || reference?.kind !== owner.kind || group !== owner.group) return undefined;
  return keyText({
    namespace: owner.namespaced ? child.metadata.namespace : undefined,
    name: reference.name,
  });
}

/** An index by key for each `pruning` kind. No function's index can have its name. */
export const childIndexes = memoized((controller: Controller): Index[] =>
  mirrorsOf(controller)
    .filter(({ prunes }) => prunes)
    .map((kind) => ({
      kind,
      name: `_children-${actingAs(controller).name}`,
      values(child) {
        const key = markedKey(controller, child) ?? ownerKey(controller, child);
        return key ? [key] : [];
      },
    })),
);
