// The mirror holds a Secret's metadata alone, and of its annotations only those known to be harmless, since tools copy
// the data into others. Code that is given such a Secret must not take what was left out for absent.
import type { Stored } from '../../infra/kube/types.ts';
import { isSecret } from './declarations.ts';
import type { Kind } from './kind.ts';

/** Starts Longshore's own annotations and finalizers. */
export const OWN_PREFIX = 'longshore.dev/';
/** kubectl keeps a copy of the whole object here. */
export const LAST_APPLIED = 'kubectl.kubernetes.io/last-applied-configuration';

export class NotMirroredError extends TypeError {}

export function keepsAnnotation({ keptAnnotations = [] }: Kind, name: string): boolean {
  return name.startsWith(OWN_PREFIX) || keptAnnotations.includes(name);
}

/** An object for `map`, `when` or an index. Reading what the mirror leaves out of a Secret throws, after `onMiss`. */
export function guarded(kind: Kind, object: Stored, onMiss?: (error: NotMirroredError) => void): Stored {
  if (!isSecret(kind)) return object;
  function miss(what: string, advice: string): never {
    const error = new NotMirroredError(
      `reads ${what} of a Secret, which the mirror does not hold. ${advice}.`,
    );
    onMiss?.(error);
    throw error;
  }
  function read<T>(name: string | symbol, value: T): T {
    if (typeof name === 'symbol' || name in Object.prototype || keepsAnnotation(kind, name)) return value;
    return miss(`the annotation "${name}"`, `Declare keepAnnotations(Secret, '${name}') in place of Secret`);
  }
  const annotations = new Proxy(object.metadata.annotations ?? {}, {
    get: (kept, name) => read(name, Reflect.get(kept, name) as unknown),
    has: (kept, name) => read(name, name in kept),
    getOwnPropertyDescriptor: (kept, name) => read(name, Object.getOwnPropertyDescriptor(kept, name)),
    ownKeys: () => miss('all annotations', 'Read each by name, and declare it with keepAnnotations'),
  });
  const secret = {
    apiVersion: object.apiVersion,
    kind: object.kind,
    metadata: { ...object.metadata, annotations },
  };
  for (const field of ['data', 'stringData', 'type', 'immutable']) {
    Object.defineProperty(secret, field, {
      get: () => miss(`"${field}"`, 'Go by its name or labels, or get it live'),
    });
  }
  return secret;
}

/**
 * Secrets with these annotations in the mirror, for `map`, `when` and indexes to read. Their values go to Redis, so
 * name none that holds a secret.
 */
export function keepAnnotations<K extends Kind>(kind: K, ...names: string[]): K {
  if (!isSecret(kind))
    throw new TypeError(`keepAnnotations is for Secret: ${kind.kind} keeps its annotations`);
  if (names.includes(LAST_APPLIED)) throw new TypeError(`${LAST_APPLIED} holds a copy of the Secret's data`);
  return { ...kind, keptAnnotations: [...(kind.keptAnnotations ?? []), ...names] };
}
