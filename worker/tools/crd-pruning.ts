// Keeps a CRD from losing a field unasked. The API server would prune that field from every object, and an older schema
// comes back easily: by a rollback, a dropped candidate or an old file.
import type { CustomResourceDefinition } from '../sdk/builtin.ts';
import { droppedFields } from '../sdk/crd-differences.ts';

const MOST_NAMED = 5;

export interface Pruning {
  message: string;
  /** The definition also has a field that the installed CRD lacks, so either schema loses data. */
  isConflict: boolean;
}

/** Why the installed CRD must stay, if the wanted one would prune its objects. */
export function pruningBy(
  wanted: CustomResourceDefinition,
  installed: CustomResourceDefinition,
): Pruning | undefined {
  const [dropped, added] = [droppedFields(wanted, installed), droppedFields(installed, wanted)];
  if (dropped.length === 0) return undefined;
  const named = (paths: string[]): string =>
    paths.slice(0, MOST_NAMED).join(', ') + (paths.length > MOST_NAMED ? ' and more' : '');
  const isConflict = added.length > 0;
  const state = isConflict ? `lacks ${named(added)}, but` : 'stays as it is, since';
  const message =
    `The CRD ${wanted.metadata.name} ${state} replacing it would prune ${named(dropped)} from every object. ` +
    'Declare that again, or give --drop-fields';
  return { message, isConflict };
}
