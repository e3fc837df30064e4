// Takes over the fields of an object that ECK made. An apply removes only what its own field manager has set, so ECK's
// init containers and probe would otherwise stay beside ours, as would a Service's annotation that the user has dropped.
import type { Context, Kind, Stored } from 'longshore';
import { TYPE_LABEL } from './names.ts';

interface Fields {
  [name: string]: Fields | undefined;
}

function union(a: Fields = {}, b: Fields = {}): Fields {
  return Object.fromEntries(Object.keys({ ...a, ...b }).map((name) => [name, union(a[name], b[name])]));
}

/** Call it before the controller's first apply to the object. Afterwards it does nothing. */
export async function inheritFields(
  kind: Kind,
  object: Stored,
  controller: string,
  ctx: Context,
): Promise<void> {
  const manager = `longshore-${controller}`;
  const isApplied = ({ metadata }: Stored): boolean =>
    !!metadata.managedFields?.some((entry) => entry.manager === manager && entry.operation === 'Apply');
  const live = isApplied(object) ? undefined : await ctx.get(kind, object.metadata.name, { live: true });
  if (!live || isApplied(live)) return;
  const entries = live.metadata.managedFields ?? [];
  // After a restore from a backup, ECK's fields belong to the tool that made the object again.
  const theirs = entries.filter(
    ({ manager, subresource, fieldsV1 }) =>
      !subresource &&
      (manager === 'elastic-operator' ||
        (fieldsV1 as Fields)['f:metadata']?.['f:labels']?.[`f:${TYPE_LABEL}`]),
  );
  if (theirs.length === 0) return;
  const fieldsV1 = theirs.reduce<Fields>((all, entry) => union(all, entry.fieldsV1 as Fields), {});
  const value = [
    ...entries.filter((entry) => !theirs.includes(entry)),
    { ...theirs[0], manager, operation: 'Apply', fieldsV1 },
  ];
  await ctx.patch(live, [{ op: 'replace', path: '/metadata/managedFields', value }]);
}
