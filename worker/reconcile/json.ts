// Compares Kubernetes objects as JSON, without asking the API server: what a merge patch does, whether a server-side
// apply would change anything, and which fields either one changes.
import { isDeepStrictEqual } from 'node:util';
import type { ApiRequest, KubeObject, Stored } from '../../infra/kube/types.ts';
import { decodeJson, fieldOf, isMapping } from '../../infra/primitives/json.ts';
import type { Kind } from '../sdk/kind.ts';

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

/** Whether a merge patch would change the object. */
export function changes(patch: object, object: object): boolean {
  return !isDeepStrictEqual(merged(object, patch), object);
}

/** A node of `fieldsV1`: `f:name` is a field, `k:{...}` an item of a keyed list, and `v:...` an item of a set. */
interface OwnedFields {
  [entry: string]: OwnedFields;
}

/** The API groups of Kubernetes itself, whose types keep no null and no empty list. Others under k8s.io are CRDs. */
const BUILT_IN =
  /^(?:(?:\w+|(?:networking|rbac\.authorization|storage|discovery|admissionregistration)\.k8s\.io)\/)?v\w+$/;
/** Wherever a built-in kind has one of these, it is a map that is not stored when empty. An empty struct is stored. */
const MAPS = new Set([
  'labels',
  'annotations',
  'data',
  'binaryData',
  'matchLabels',
  'nodeSelector',
  'limits',
  'requests',
]);

/** Whether the server stores a field with this value as if it had not been given. */
type IsOmitted = (name: string, value: unknown) => boolean;

const itemEntries = (owned: OwnedFields): string[] => Object.keys(owned).filter((entry) => entry !== '.');
const isEmpty = (value: object): boolean => Object.keys(value).length === 0;
const omittedByBuiltIn: IsOmitted = (name, value) =>
  value === null || ((Array.isArray(value) || (isMapping(value) && MAPS.has(name))) && isEmpty(value));

function fieldsMatch(
  desired: Fields,
  current: Fields,
  owned: OwnedFields = {},
  isOmitted?: IsOmitted,
): boolean {
  const dropsField = Object.keys(owned).some(
    (entry) => entry.startsWith('f:') && !Object.hasOwn(desired, entry.slice(2)),
  );
  return (
    !dropsField &&
    Object.entries(desired).every(([name, value]) =>
      Object.hasOwn(current, name)
        ? valueMatches(value, current[name], owned[`f:${name}`], isOmitted)
        : isOmitted?.(name, value),
    )
  );
}

/** Whether `entry` names the item. An item may leave out a key field that the server defaults, such as a protocol. */
function isItem(entry: string, item: unknown): boolean {
  const identity = decodeJson(entry.slice(2));
  if (entry.startsWith('v:')) return isDeepStrictEqual(identity, item);
  return (
    isMapping(item) &&
    Object.entries(identity as Fields).every(([name, value]) => (fieldOf(item, name) ?? value) === value)
  );
}

function itemsMatch(
  desired: unknown[],
  current: unknown[],
  owned: OwnedFields,
  isOmitted?: IsOmitted,
): boolean {
  const entries = itemEntries(owned);
  if (entries.length !== desired.length) return false;
  let previous = -1;
  return desired.every((item) => {
    const entry = entries.find((candidate) => isItem(candidate, item));
    const position = entry ? current.findIndex((candidate) => isItem(entry, candidate)) : -1;
    if (position <= previous) return false;
    previous = position;
    return !isMapping(item) || fieldsMatch(item, current[position] as Fields, owned[entry!], isOmitted);
  });
}

function valueMatches(
  desired: unknown,
  current: unknown,
  owned: OwnedFields | undefined,
  isOmitted?: IsOmitted,
): boolean {
  // A value that is owned whole, or not at all, may be atomic. Then what someone else has added to it is drift.
  if (!owned || isEmpty(owned)) return isDeepStrictEqual(desired, current);
  if (Array.isArray(desired)) return Array.isArray(current) && itemsMatch(desired, current, owned, isOmitted);
  return isMapping(desired) && isMapping(current) && fieldsMatch(desired, current, owned, isOmitted);
}

/** The fields of an object that `manager` has applied. */
function ownedBy(manager: string | undefined, { metadata }: Stored): OwnedFields {
  const entry = metadata.managedFields?.find(
    (fields) => fields.manager === manager && fields.operation === 'Apply',
  );
  return (entry?.fieldsV1 ?? {}) as OwnedFields;
}

/**
 * Whether a server-side apply by `manager` would change nothing: every desired value is there, and no field that the
 * manager owns is being dropped. It may say no for a value that the server normalises, and never says yes wrongly.
 */
export function isApplied(desired: KubeObject, current: Stored, manager: string): boolean {
  const { 'f:metadata': ownedMetadata, ...owned } = ownedBy(manager, current);
  const { metadata, ...rest } = desired;
  return (
    fieldsMatch({ ...metadata }, { ...current.metadata }, ownedMetadata, omittedByBuiltIn) &&
    fieldsMatch(rest, { ...current }, owned, BUILT_IN.test(desired.apiVersion) ? omittedByBuiltIn : undefined)
  );
}

type FieldPath = (string | number)[];

const PLAIN_NAME = /^[\w-]+$/;

/** `owned` is undefined for a merge patch, which drops no field unasked and replaces a list whole. */
function* differences(
  wanted: unknown,
  current: unknown,
  owned: OwnedFields | undefined,
  path: FieldPath,
): Generator<FieldPath> {
  if (wanted === undefined || (wanted === null && current === undefined)) return;
  if (isMapping(wanted)) yield* fieldDifferences(wanted, current, owned, path);
  else if (owned && Array.isArray(wanted)) yield* itemDifferences(wanted, current ?? [], owned, path);
  else if (!isDeepStrictEqual(wanted, current)) yield path;
}

function* fieldDifferences(
  wanted: Fields,
  current: unknown,
  owned: OwnedFields | undefined,
  path: FieldPath,
): Generator<FieldPath> {
  for (const [name, value] of Object.entries(wanted)) {
    yield* differences(value, fieldOf(current, name), owned && (owned[`f:${name}`] ?? {}), [...path, name]);
  }
  for (const entry of Object.keys(owned ?? {})) {
    if (entry.startsWith('f:') && !Object.hasOwn(wanted, entry.slice(2))) yield [...path, entry.slice(2)];
  }
}

function* itemDifferences(
  wanted: unknown[],
  current: unknown,
  owned: OwnedFields,
  path: FieldPath,
): Generator<FieldPath> {
  const entries = itemEntries(owned);
  if (!Array.isArray(current) || wanted.length !== (entries.length || current.length)) return yield path;
  for (const [i, item] of wanted.entries()) {
    const entry = entries.find((candidate) => isItem(candidate, item));
    const stored: unknown = entry ? current.find((other) => isItem(entry, other)) : current[i];
    if (entry || entries.length === 0)
      yield* differences(item, stored, entry ? owned[entry] : {}, [...path, i]);
    else yield [...path, i];
  }
}

/** Cuts a path off where it enters a hidden field. As in `dropFields`, a hidden path names no list index. */
function visiblePart(path: FieldPath, hidden: Kind['dropped']): FieldPath {
  const names: string[] = [];
  for (const [i, step] of path.entries()) {
    if (typeof step === 'number') continue;
    names.push(step);
    if (hidden.some((other) => isDeepStrictEqual(other, names))) return path.slice(0, i + 1);
  }
  return path;
}

function textOf(path: FieldPath): string {
  const steps = path.map((step) =>
    typeof step === 'string' && PLAIN_NAME.test(step) ? `.${step}` : `[${JSON.stringify(step)}]`,
  );
  return steps.join('').replace(/^\./, '');
}

/** The fields of `current` that a patch or an apply changes. Nothing inside a `hidden` field is named. */
export function changedPaths(request: ApiRequest, current: Stored, hidden: Kind['dropped']): string[] {
  const owned = request.patchType === 'apply' ? ownedBy(request.query?.fieldManager, current) : undefined;
  const paths = [...differences(request.body, current, owned, [])];
  return [...new Set(paths.map((path) => textOf(hidden.length > 0 ? visiblePart(path, hidden) : path)))];
}
