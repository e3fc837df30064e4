// Which object a key works for. People think in objects, so whatever is shown of a key is shown under that object.
import type { Controller } from '../sdk/controller.ts';
import type { ObjectName } from '../sdk/kind.ts';
import { parseKey } from './key.ts';

/**
 * The object that `worksFor` names, or else the key's own object of `for`. Undefined for a key that stands for none. It
 * reads nothing, so the object need not exist. `key` is `namespace/name`.
 */
export function objectOfKey(controller: Controller, key: string): ObjectName | undefined {
  const parsed = parseKey(key);
  try {
    const { kind, namespace, name } = controller.worksFor?.(parsed) ?? {};
    if (kind && name) return namespace ? { kind, namespace, name } : { kind, name };
  } catch {
    // A mistake in a function must not fail the page that shows its keys.
  }
  return controller.for && { kind: controller.for.kind, ...parsed };
}

/** Equal for two names of one object. */
export function objectId({ kind, namespace = '', name }: ObjectName): string {
  return `${kind} ${namespace}/${name}`;
}
