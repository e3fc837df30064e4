// The function's copy of an object may lack fields that the mirror drops. This tells when a write reaches one, so that
// it can be judged against the whole object, and refuses a write that would erase values which the function never saw.
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { describeObject } from '../model/key.ts';
import { valuesAt } from '../model/projection.ts';
import type { Kind } from '../sdk/kind.ts';
import { LAST_APPLIED } from '../sdk/secret-metadata.ts';

const NEVER_MIRRORED = [
  ['metadata', 'annotations', LAST_APPLIED],
  ['metadata', 'managedFields'],
];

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
  if (kind.metadataOnly && Object.keys(patch).some((field) => field !== 'metadata')) return true;
  return [...kind.dropped, ...NEVER_MIRRORED].some((path) => reach(patch, path).value !== undefined);
}

/** By uid, the version of each object with dropped fields that a function has been given whole. */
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
