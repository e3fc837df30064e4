import { isDeepStrictEqual } from 'node:util';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import { isItem, type Owned, ownedBy } from './applied.ts';
import type { Fields } from './json.ts';

type Path = (string | number)[];

const PLAIN_NAME = /^[\w-]+$/;

/** `owned` is undefined for a merge patch, which drops no field unasked and replaces a list whole. */
function* differences(
  wanted: unknown,
  current: unknown,
  owned: Owned | undefined,
  path: Path,
): Generator<Path> {
  if (wanted === undefined || (wanted === null && current === undefined)) return;
  if (isMapping(wanted)) yield* fieldDifferences(wanted, current, owned, path);
  else if (owned && Array.isArray(wanted)) yield* itemDifferences(wanted, current ?? [], owned, path);
  else if (!isDeepStrictEqual(wanted, current)) yield path;
}

function* fieldDifferences(
  wanted: Fields,
  current: unknown,
  owned: Owned | undefined,
  path: Path,
): Generator<Path> {
  for (const [name, value] of Object.entries(wanted)) {
    yield* differences(value, fieldOf(current, name), owned && (owned[`f:${name}`] ?? {}), [...path, name]);
  }
  for (const entry of Object.keys(owned ?? {})) {
    if (entry.startsWith('f:') && !Object.hasOwn(wanted, entry.slice(2))) yield [...path, entry.slice(2)];
  }
}

function* itemDifferences(wanted: unknown[], current: unknown, owned: Owned, path: Path): Generator<Path> {
  const entries = Object.keys(owned).filter((entry) => entry !== '.');
  if (!Array.isArray(current) || wanted.length !== (entries.length || current.length)) return yield path;
  for (const [i, item] of wanted.entries()) {
    const entry = entries.find((candidate) => isItem(candidate, item));
    if (entries.length === 0) yield* differences(item, current[i], {}, [...path, i]);
    else if (!entry) yield [...path, i];
    else
      yield* differences(
        item,
        current.find((other) => isItem(entry, other)),
        owned[entry],
        [...path, i],
      );
  }
}

/** Cuts a path off where it enters a hidden field. Like `dropFields`, those go through lists. */
function visiblePart(path: Path, hidden: readonly (readonly string[])[]): Path {
  const names: string[] = [];
  for (const [i, step] of path.entries()) {
    if (typeof step === 'number') continue;
    names.push(step);
    if (hidden.some((other) => isDeepStrictEqual(other, names))) return path.slice(0, i + 1);
  }
  return path;
}

function textOf(path: Path): string {
  const steps = path.map((step) =>
    typeof step === 'string' && PLAIN_NAME.test(step) ? `.${step}` : `[${JSON.stringify(step)}]`,
  );
  return steps.join('').replace(/^\./, '');
}

/** The fields of `current` that a patch or an apply changes. Nothing inside a `hidden` field is named. */
export function changedPaths(
  request: ApiRequest,
  current: Stored,
  hidden: readonly (readonly string[])[],
): string[] {
  const owned = request.patchType === 'apply' ? ownedBy(request.query?.fieldManager, current) : undefined;
  const paths = [...differences(request.body, current, owned, [])];
  return [...new Set(paths.map((path) => textOf(hidden.length > 0 ? visiblePart(path, hidden) : path)))];
}
