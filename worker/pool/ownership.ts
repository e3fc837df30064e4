// Whether `ctx.apply` may change an object that exists. It may if the controller made it, or was told to adopt it.
import type { KubeObject, ManagedFieldsEntry, OwnerReference, Stored } from '../../infra/kube/types.ts';
import { describeObject } from '../runtime/keys.ts';
import { MANAGER_PREFIX } from '../runtime/projection.ts';
import { OWN_PREFIX } from '../sdk/secret-metadata.ts';

/**
 * Names the controller on an applied object that has no owner. Managed fields would not do: the entry of a manager
 * goes when someone edits the last of its fields.
 */
export const APPLIED_BY = `${OWN_PREFIX}applied-by`;

export class NotOwnedError extends Error {
  override readonly name = 'NotOwnedError';
}

export function controllerOf({ metadata }: KubeObject): OwnerReference | undefined {
  return metadata.ownerReferences?.find(({ controller }) => controller);
}

/** Why `controller` may not apply `desired` over `current`, if it may not. */
export function takeoverProblem(
  controller: string,
  desired: KubeObject,
  current: Stored,
  adopts: boolean,
): string | undefined {
  const [ours, theirs] = [controllerOf(desired), controllerOf(current)];
  if (ours && theirs && ours.uid !== theirs.uid) {
    return `${describeObject(current)} is already controlled by ${theirs.kind} ${theirs.name} (${theirs.uid})`;
  }
  if (adopts || (ours && theirs) || isMadeBy(controller, current)) return undefined;
  return `${describeObject(current)} exists, and the controller ${controller} did not make it. Delete it or choose another name; a function takes it over with { adopt: true }`;
}

/** The mirror holds only the entries of applies, so there it can miss an object that came from `ctx.create`. */
function isMadeBy(controller: string, { metadata }: Stored): boolean {
  if (metadata.annotations?.[APPLIED_BY] === controller) return true;
  const isOurs = ({ manager }: ManagedFieldsEntry): boolean => manager === MANAGER_PREFIX + controller;
  const entries = metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  // A create and a patch leave the same entry, but only a create comes before those of all other managers.
  const isFirst = ({ time = '' }: ManagedFieldsEntry): boolean =>
    entries.every((other) => isOurs(other) || time < (other.time ?? ''));
  return entries.some((entry) => isOurs(entry) && (entry.operation === 'Apply' || isFirst(entry)));
}
