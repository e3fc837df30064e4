// Decides whether an apply may go over an object that exists. It takes over nothing that someone else made.
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { MADE_BY, MADE_FOR } from '../model/children.ts';
import { controllerOf, describeObject, displayKey } from '../model/key.ts';
import { MANAGER_PREFIX } from '../model/projection.ts';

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
  const [ourKey, theirKey] = [desired, current].map(({ metadata }) => metadata.annotations?.[MADE_FOR]);
  const maker = current.metadata.annotations?.[MADE_BY];
  if (ourKey && theirKey && (ourKey !== theirKey || maker !== controller)) {
    return `${describeObject(current)} is already applied by ${maker} for ${displayKey(theirKey)}`;
  }
  if (adopts || (ours && theirs) || isMadeBy(controller, current)) return undefined;
  return `${describeObject(current)} exists, and the controller ${controller} did not make it. Delete it or choose another name; a function takes it over with { adopt: true }`;
}

/** An object without the annotation is the controller's if that has applied to it, or is its only writer. */
function isMadeBy(controller: string, { metadata }: Stored): boolean {
  if (metadata.annotations?.[MADE_BY] === controller) return true;
  const entries = metadata.managedFields?.filter(({ subresource }) => !subresource) ?? [];
  const ours = entries.filter(({ manager }) => manager === MANAGER_PREFIX + controller);
  return ours.some(({ operation }) => operation === 'Apply' || ours.length === entries.length);
}
