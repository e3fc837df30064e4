// Works out what a JSON Patch does, so that it can be skipped, shown and planned as a merge patch is.
import { ApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { asSent } from '../../infra/primitives/json.ts';
import { describeObject } from '../model/key.ts';
import type { JsonPatch } from '../sdk/context.ts';
import { difference, type Fields } from './json.ts';

/** The merge patch that changes `current` in the same way. Throws the server's 422 for a patch that does not apply. */
export async function effectOfJsonPatch(patch: JsonPatch, current: Stored): Promise<Fields> {
  const { applyPatch } = await import('rfc6902');
  const patched = asSent(current);
  const failed = patch[applyPatch(patched, asSent(patch)).findIndex(Boolean)];
  if (!failed) return difference({ ...current }, { ...patched });
  throw new ApiError(
    422,
    'Invalid',
    `The JSON Patch of ${describeObject(current)} fails at ${failed.op} ${failed.path}`,
  );
}
