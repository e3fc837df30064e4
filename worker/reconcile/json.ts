import { isDeepStrictEqual } from 'node:util';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';

export type Fields = Record<string, unknown>;

/** The API server accepts 10,000 levels, at which any recursive code overflows the stack, a function's included. */
const MAX_DEPTH = 500;

/** Why a value is too deep to work on, if it is. */
export function depthProblem(value: object): string | undefined {
  let level = [value];
  for (let depth = 0; level.length > 0; depth++) {
    if (depth === MAX_DEPTH) return `is nested deeper than the limit of ${MAX_DEPTH} levels`;
    const next: object[] = [];
    for (const node of level) {
      for (const child of Object.values(node) as unknown[])
        if (typeof child === 'object' && child) next.push(child);
    }
    level = next;
  }
  return undefined;
}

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
  const removed = Object.keys(from).filter((name) => !Object.hasOwn(to, name));
  const changed = Object.entries(to).filter(
    ([name, value]) => !isDeepStrictEqual(fieldOf(from, name), value),
  );
  return Object.fromEntries([
    ...removed.map((name) => [name, null]),
    ...changed.map(([name, value]) => {
      const was = fieldOf(from, name);
      return [name, isMapping(was) && isMapping(value) ? difference(was, value) : value];
    }),
  ]) as Fields;
}
