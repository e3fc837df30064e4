import { isDeepStrictEqual } from 'node:util';
import { isMapping } from '../../infra/kube/json.ts';

export type Fields = Record<string, unknown>;

/** Applies a JSON merge patch (RFC 7386), leaving `target` as it is. */
export function merged(target: unknown, patch: unknown): unknown {
  if (!isMapping(patch)) return patch;
  const fields = new Map(Object.entries(isMapping(target) ? target : {}));
  for (const [name, value] of Object.entries(patch)) {
    if (value === null) fields.delete(name);
    else fields.set(name, merged(fields.get(name), value));
  }
  return Object.fromEntries(fields);
}

/** The JSON merge patch that turns `from` into `to`. */
export function difference(from: Fields, to: Fields): Fields {
  const own = (name: string): unknown => (Object.hasOwn(from, name) ? from[name] : undefined);
  const removed = Object.keys(from).filter((name) => !Object.hasOwn(to, name));
  const changed = Object.entries(to).filter(([name, value]) => !isDeepStrictEqual(own(name), value));
  return Object.fromEntries([
    ...removed.map((name) => [name, null]),
    ...changed.map(([name, value]) => {
      const was = own(name);
      return [name, isMapping(was) && isMapping(value) ? difference(was, value) : value];
    }),
  ]) as Fields;
}
