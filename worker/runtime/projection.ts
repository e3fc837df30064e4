import type { Stored } from '../../infra/kube/types.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { MirroredKind } from './catalog.ts';

/** Starts Longshore's own annotations and finalizers. */
export const OWN_PREFIX = 'longshore.dev/';
export const MANAGER_PREFIX = 'longshore-';

/** Removes the values at a path, and returns them. */
export function drop(node: unknown, path: readonly string[]): unknown[] {
  if (Array.isArray(node)) return node.map((item) => drop(item, path));
  const [field, ...rest] = path as [string, ...string[]];
  if (typeof node !== 'object' || node === null || !Object.hasOwn(node, field)) return [];
  const fields = node as Record<string, unknown>;
  const value = fields[field];
  if (rest.length > 0) return drop(value, rest);
  delete fields[field];
  return [value];
}

/** Strips an object, in place, to what the mirror may hold. */
export function project(object: Stored, { kind, dropped }: MirroredKind): Stored {
  const { metadata } = object;
  const secret = isSecret(kind);

  // Only what Longshore applied is needed, to tell when a function stops setting a field.
  const applied = metadata.managedFields?.filter(
    ({ manager, operation }) => !secret && operation === 'Apply' && manager?.startsWith(MANAGER_PREFIX),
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
    // kubectl keeps a copy of the whole object here, dropped fields included.
    delete metadata.annotations['kubectl.kubernetes.io/last-applied-configuration'];
    if (secret) {
      const own = Object.entries(metadata.annotations).filter(([name]) => name.startsWith(OWN_PREFIX));
      metadata.annotations = Object.fromEntries(own);
    }
  }
  for (const path of dropped) drop(object, path);
  return secret ? { apiVersion: object.apiVersion, kind: object.kind, metadata } : object;
}

/** The values that an index files an object under. */
export function filedUnder(index: MirroredKind['indexes'][number], object: Stored): string[] {
  try {
    return index.values(object).map(String);
  } catch {
    return [];
  }
}
