// The sources of a controller's runs, the predicates that filter their updates, and indexes.
import { isDeepStrictEqual } from 'node:util';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Index, Reader } from './context.ts';
import type { Kind, ObjectKey } from './kind.ts';

/** Decides whether an update matters. Creations, deletions and resyncs always do. */
export type Predicate<T extends KubeObject = KubeObject> = (before: Stored<T>, after: Stored<T>) => boolean;

/** Generic, so that beside another predicate in `anyOf` it does not decide the kind. */
type AnyKindPredicate = <T extends KubeObject>(before: Stored<T>, after: Stored<T>) => boolean;

/** Passes when the generation moved, which for most kinds means that the spec changed. */
export const generationChanged: AnyKindPredicate = (before, after) =>
  before.metadata.generation !== after.metadata.generation;

/** Passes when a label was added, changed or removed. */
export const labelsChanged: AnyKindPredicate = (before, after) =>
  !isDeepStrictEqual(before.metadata.labels ?? {}, after.metadata.labels ?? {});

/** Passes when an annotation was added, changed or removed. */
export const annotationsChanged: AnyKindPredicate = (before, after) =>
  !isDeepStrictEqual(before.metadata.annotations ?? {}, after.metadata.annotations ?? {});

/** Passes when any of the predicates does. */
export function anyOf<T extends KubeObject>(...predicates: Predicate<T>[]): Predicate<T> {
  return (before, after) => predicates.some((predicate) => predicate(before, after));
}

/** A kind whose changes run a controller. Made by `on`. */
export interface Source<T extends KubeObject = KubeObject> {
  readonly kind: Kind<T>;
  when?(before: Stored<T>, after: Stored<T>): boolean;
  /**
   * Names the keys to run for an object; on an update it is called for the old and the new one. It runs in the
   * watcher, after the change is in the mirror. If it throws or takes over 10 s, every key of the controller runs.
   */
  map?(object: Stored<T>, mirror: Reader): ObjectKey[] | Promise<ObjectKey[]>;
}

/** An entry of `watches`, which needs `map`, or an entry of `owns` with a predicate. */
export function on<T extends KubeObject>(
  kind: Kind<T>,
  options: Omit<Source<NoInfer<T>>, 'kind'>,
): Source<T> {
  return { ...options, kind };
}

/**
 * Files each object under the values that a pure function gives for it. List the index in a controller's `indexes`
 * and read it with `ctx.find`. An object for which the function throws is filed under nothing.
 */
export function defineIndex<T extends KubeObject>(
  kind: Kind<T>,
  name: string,
  values: (object: Stored<T>) => string[],
): Index<T> {
  return { kind, name, values };
}
