// Whether `ctx.apply` may change an object that exists. It may if the controller made it, or was told to adopt it.
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { controllerOf, describeObject } from '../model/key.ts';
import { MANAGER_PREFIX } from '../model/projection.ts';
import { OWN_PREFIX } from '../sdk/secret-metadata.ts';

/**
 * Names the controller on an object that it made without an owner. Managed fields would not do: the entry of a manager
 * goes when someone edits the last of its fields.
 */
export const MADE_BY = `${OWN_PREFIX}made-by`;

export class NotOwnedError extends Error {
  override readonly name = 'NotOwnedError';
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

/** An object without the mark is the controller's if it has applied to it, or is the only one to have written it. */
function isMadeBy(controller: string, { metadata }: Stored): boolean {
  if (metadata.annotations?.[MADE_BY] === controller) return true;
  const entries = metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  const ours = entries.filter(({ manager }) => manager === MANAGER_PREFIX + controller);
  return ours.some(({ operation }) => operation === 'Apply' || ours.length === entries.length);
}
