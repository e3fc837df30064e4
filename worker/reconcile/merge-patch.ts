// JSON merge patches of an object that was read. The copy that a function holds may lack fields that the mirror drops,
// so a patch that reaches such a field is judged against the whole object.
import { isDeepStrictEqual } from 'node:util';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import type { ApiRequest, KubeObject, Stored } from '../../infra/kube/types.ts';
import { describeObject } from '../model/key.ts';
import { valuesAt } from '../model/projection.ts';
import type { Kind } from '../sdk/kind.ts';
import { LAST_APPLIED } from '../sdk/secret-metadata.ts';
import { merged } from './json.ts';

const NEVER_MIRRORED = [
  ['metadata', 'annotations', LAST_APPLIED],
  ['metadata', 'managedFields'],
];

/** A merge patch that the server accepts only for the very object and version that were read. */
export function guardedPatch(type: Kind, current: Stored, patch: object): ApiRequest & { type: Kind } {
  const { name, namespace, uid, resourceVersion } = current.metadata;
  const body =
    'metadata' in patch
      ? { ...patch, metadata: { ...(patch.metadata as object), uid, resourceVersion } }
      : { metadata: { uid, resourceVersion }, ...patch };
  return { method: 'PATCH', patchType: 'merge', type, namespace, name, body };
}

export function changes(patch: object, object: object): boolean {
  return !isDeepStrictEqual(merged(object, patch), object);
}

/** What in a patch decides the value at a path: that value, a list or null that replaces its parent, or nothing. */
function reach(patch: object, path: readonly string[]): { value: unknown; isParent: boolean } {
  let value: unknown = patch;
  for (const field of path) {
    if (!isMapping(value)) return { value, isParent: true };
    value = fieldOf(value, field);
  }
  return { value, isParent: false };
}

export function reachesUnmirrored(kind: Kind, patch: object): boolean {
  return [...kind.dropped, ...NEVER_MIRRORED].some((path) => reach(patch, path).value !== undefined);
}

/** The objects with dropped fields that a function has been given whole: each one's uid, with that version. */
export class WholeReads extends Map<string, string> {
  note<T extends Stored | undefined>(kind: Kind, object: T): T {
    if (object && kind.dropped.length > 0) this.set(object.metadata.uid, object.metadata.resourceVersion);
    return object;
  }

  includes({ metadata: { uid = '', resourceVersion } }: KubeObject): boolean {
    return this.has(uid) && this.get(uid) === resourceVersion;
  }
}

/**
 * Throws if `written` replaces a list whose items hold dropped values in `whole` that the function has not seen. `seen`
 * is the function's copy, if that can have been whole.
 */
export function refuseBlindReplacement(
  kind: Kind,
  written: object,
  seen: object | undefined,
  whole: Stored,
): void {
  const has = (object: unknown, path: readonly string[]): boolean =>
    valuesAt(object, path).some((value) => value !== undefined);
  const lost = kind.dropped.find((path) => {
    const { value, isParent } = reach(written, path);
    return isParent && Array.isArray(value) && has(whole, path) && !has(seen, path);
  });
  if (!lost) return;
  throw new TypeError(
    `This would erase ${lost.join('.')} of ${describeObject(whole)}, which dropFields keeps out of the mirror: read it with { live: true }`,
  );
}
