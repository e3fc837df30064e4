// `defineAdmission`. Its options are in hooks.ts, beside those of a resource's own webhooks.
import type { KubeObject } from '../../infra/kube/types.ts';
import { checkAdmission } from './admission-checks.ts';
import type { Admission } from './hooks.ts';

/** Changes or refuses the writes to any kind. Throws a `TypeError` that says how to fix a wrong definition. */
export function defineAdmission<T extends KubeObject>(definition: Admission<T>): Admission<T> {
  checkAdmission(definition);
  return definition;
}
