// Recognises the finalizers that the runtime has added for a controller.
import type { Stored } from '../../infra/kube/types.ts';
import type { ObjectController } from '../sdk/controller.ts';
import { OWN_PREFIX } from '../sdk/secret-metadata.ts';
import { FINALIZER_MANAGER, MANAGER_PREFIX, valuesAt } from './projection.ts';

export function finalizerOf({ finalizer, name }: ObjectController): string {
  return finalizer ?? OWN_PREFIX + name;
}

/** Those on an object, under whichever name the controller's finalizer had when each was added. */
export function finalizersOn(controller: ObjectController, { metadata }: Stored): string[] {
  const { finalizers = [], managedFields = [] } = metadata;
  const entry = managedFields.find(
    ({ manager }) => manager === MANAGER_PREFIX + controller.name + FINALIZER_MANAGER,
  );
  const wasAdded = (name: string): boolean =>
    valuesAt(entry?.fieldsV1, ['f:metadata', 'f:finalizers', `v:"${name}"`]).some(Boolean);
  return finalizers.filter(
    (name) => name === finalizerOf(controller) || name === OWN_PREFIX + controller.name || wasAdded(name),
  );
}
