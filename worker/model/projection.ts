// What the mirror holds of an object. It never holds the data of a Secret, a field that the controller drops, or the
// managed fields of others.
import type { Stored } from '../../infra/kube/types.ts';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import type { Index } from '../sdk/context.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { guarded, keepsAnnotation, LAST_APPLIED, NotMirroredError } from '../sdk/secret-metadata.ts';

/** The fields of `metadata` that the server sets. An object that was read and edited still carries them. */
export const SERVER_FIELDS = ['uid', 'resourceVersion', 'generation', 'creationTimestamp', 'managedFields'];
/** Begins the name of each controller's field manager. */
export const MANAGER_PREFIX = 'longshore-';
/** Ends the name of the field manager that adds a controller's finalizer, to tell it from those that a function adds. */
export const FINALIZER_MANAGER = '/finalizer';
/** What an index files a Secret under when it reads a part that the mirror does not hold. */
export const UNINDEXED = '\0unindexed';

/** The fields of a kind of which no error, digest or history may show anything, not even the names inside them. */
export function privatePaths(kind: Kind): Kind['dropped'] {
  return isSecret(kind) ? [['data'], ['stringData'], ['metadata', 'annotations']] : kind.dropped;
}

/** The values at a path, with `undefined` for each item of a list that has none. It takes lists of any depth. */
export function valuesAt(root: unknown, path: readonly string[]): unknown[] {
  return path.reduce<unknown[]>((nodes, field) => itemsOf(nodes).map((node) => fieldOf(node, field)), [root]);
}

function itemsOf(nodes: unknown[]): unknown[] {
  const all = [...nodes];
  for (const node of all) if (Array.isArray(node)) for (const item of node) all.push(item);
  return all.filter((node) => !Array.isArray(node));
}

/** Removes the values at a path. */
export function drop(root: unknown, path: readonly string[]): void {
  for (const parent of itemsOf(valuesAt(root, path.slice(0, -1))))
    if (isMapping(parent)) delete parent[path.at(-1)!];
}

/** Strips an object, in place, to what the mirror may hold. */
export function project(object: Stored, { kind }: { kind: Kind }): Stored {
  const { metadata } = object;
  const secret = isSecret(kind);

  // Two sorts of entry stay: applies, to tell when a function stops setting a field, and the runtime's finalizers.
  const applied = metadata.managedFields?.filter(
    ({ manager, operation }) =>
      !secret &&
      manager?.startsWith(MANAGER_PREFIX) &&
      (operation === 'Apply' || manager.endsWith(FINALIZER_MANAGER)),
  );
  if (applied?.length) {
    metadata.managedFields = applied.map(({ manager, operation, fieldsV1 }) => ({
      manager,
      operation,
      fieldsV1,
    }));
  } else {
    delete metadata.managedFields;
  }

  if (metadata.annotations) {
    delete metadata.annotations[LAST_APPLIED];
    if (secret) {
      const kept = Object.entries(metadata.annotations).filter(([name]) => keepsAnnotation(kind, name));
      metadata.annotations = Object.fromEntries(kept);
    }
  }
  for (const path of kind.dropped) drop(object, path);
  return secret || kind.metadataOnly
    ? { apiVersion: object.apiVersion, kind: object.kind, metadata }
    : object;
}

/** The values that an index files an object under. `kind` is the declared kind. */
export function indexValuesOf(index: Index, kind: Kind, object: Stored): string[] {
  try {
    return index.values(guarded(kind, object)).map(String);
  } catch (error) {
    return error instanceof NotMirroredError ? [UNINDEXED] : [];
  }
}
