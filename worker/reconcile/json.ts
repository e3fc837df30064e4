// Compares Kubernetes objects as JSON, without asking the API server: what a merge patch does, whether a server-side
// apply would change anything, and which fields either one changes.
import type { ApiRequest, KubeObject, Stored } from '../../infra/kube/types.ts';
import { decodeJson, fieldOf, isMapping, isSameJson, setField } from '../../infra/primitives/json.ts';
import type { Kind } from '../sdk/kind.ts';

export type Fields = Record<string, unknown>;

/** The API server accepts 10,000 levels, at which any recursive code overflows the stack, a function's included. */
const MAX_DEPTH = 500;

/** Why a value is too deep to work on, if it is. */
export function depthProblem(value: object): string | undefined {
  return isDeeper(value, MAX_DEPTH) ? `is nested deeper than the limit of ${MAX_DEPTH} levels` : undefined;
}

function isDeeper(value: unknown, levels: number): boolean {
  if (typeof value !== 'object' || value === null) return false;
  if (levels === 0) return true;
  if (Array.isArray(value)) return value.some((item) => isDeeper(item, levels - 1));
  for (const name in value) if (isDeeper((value as Fields)[name], levels - 1)) return true;
  return false;
}

/** Applies a JSON merge patch (RFC 7386), leaving `target` as it is. */
export function merged(target: unknown, patch: unknown): unknown {
  if (!isMapping(patch)) return patch;
  const fields: Fields = isMapping(target) ? { ...target } : {};
  for (const name of Object.keys(patch)) {
    if (patch[name] === null) delete fields[name];
    else setField(fields, name, merged(fieldOf(target, name), patch[name]));
  }
  return fields;
}

/** The JSON merge patch that turns `from` into `to`. */
export function difference(from: Fields, to: Fields): Fields {
  const patch: Fields = {};
  for (const name of Object.keys(from)) if (!Object.hasOwn(to, name)) setField(patch, name, null);
  for (const name of Object.keys(to)) {
    const [was, value] = [fieldOf(from, name), to[name]];
    if (isSameJson(was, value)) continue;
    setField(patch, name, isMapping(was) && isMapping(value) ? difference(was, value) : value);
  }
  return patch;
}

/** Whether a merge patch would change the object. */
export function changes(patch: object, object: object): boolean {
  return !isSameJson(merged(object, patch), object);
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

const isEmpty = (value: object): boolean => Object.keys(value).length === 0;
const omittedByBuiltIn: IsOmitted = (name, value) =>
  value === null || ((Array.isArray(value) || (isMapping(value) && MAPS.has(name))) && isEmpty(value));

function dropsField(desired: object, owned: OwnedFields): boolean {
  return Object.keys(owned).some(
    (entry) => entry.startsWith('f:') && !Object.hasOwn(desired, entry.slice(2)),
  );
}

function fieldsMatch(
  desired: object,
  current: object,
  owned: OwnedFields = {},
  isOmitted?: IsOmitted,
): boolean {
  return (
    !dropsField(desired, owned) &&
    Object.keys(desired).every((name) => fieldMatches(name, desired, current, owned, isOmitted))
  );
}

function fieldMatches(
  name: string,
  desired: object,
  current: object,
  owned: OwnedFields,
  isOmitted?: IsOmitted,
): boolean {
  const [wanted, held] = [(desired as Fields)[name], fieldOf(current, name)];
  if (held === undefined) return isOmitted?.(name, wanted) ?? false;
  return wanted === held || valueMatches(wanted, held, owned[`f:${name}`], isOmitted);
}

/** An item of a list that a manager owns. */
interface OwnedItem {
  /** An item may leave out a key field that the server defaults, such as a protocol. */
  is(this: void, item: unknown): boolean;
  fields: OwnedFields;
}

function ownedItems(owned: OwnedFields): OwnedItem[] {
  const entries = Object.keys(owned).filter((entry) => entry !== '.');
  return entries.map((entry) => {
    const identity = decodeJson(entry.slice(2)) as Fields;
    const is = (item: unknown): boolean =>
      entry.startsWith('v:')
        ? isSameJson(identity, item)
        : isMapping(item) &&
          Object.keys(identity).every((name) => (fieldOf(item, name) ?? identity[name]) === identity[name]);
    return { is, fields: owned[entry]! };
  });
}

function itemsMatch(
  desired: unknown[],
  current: unknown[],
  owned: OwnedFields,
  isOmitted?: IsOmitted,
): boolean {
  const entries = ownedItems(owned);
  if (entries.length !== desired.length) return false;
  let previous = -1;
  return desired.every((item) => {
    const entry = entries.find(({ is }) => is(item));
    const position = entry ? current.findIndex(entry.is) : -1;
    if (position <= previous) return false;
    previous = position;
    return !isMapping(item) || fieldsMatch(item, current[position] as Fields, entry!.fields, isOmitted);
  });
}

function valueMatches(
  desired: unknown,
  current: unknown,
  owned: OwnedFields | undefined,
  isOmitted?: IsOmitted,
): boolean {
  // A value that is owned whole, or not at all, may be atomic. Then what someone else has added to it is drift.
  if (!owned || isEmpty(owned)) return isSameJson(desired, current);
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
  const owned = ownedBy(manager, current);
  const isOmitted = BUILT_IN.test(desired.apiVersion) ? omittedByBuiltIn : undefined;
  return (
    !dropsField(desired, owned) &&
    fieldsMatch(desired.metadata, current.metadata, owned['f:metadata'], omittedByBuiltIn) &&
    Object.keys(desired).every(
      (name) => name === 'metadata' || fieldMatches(name, desired, current, owned, isOmitted),
    )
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
  else if (!isSameJson(wanted, current)) yield path;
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
  const entries = ownedItems(owned);
  if (!Array.isArray(current) || wanted.length !== (entries.length || current.length)) return yield path;
  for (const [i, item] of wanted.entries()) {
    const entry = entries.find(({ is }) => is(item));
    const stored: unknown = entry ? current.find(entry.is) : current[i];
    if (entry || entries.length === 0) yield* differences(item, stored, entry?.fields ?? {}, [...path, i]);
    else yield [...path, i];
  }
}

/** Cuts a path off where it enters a hidden field. As in `dropFields`, a hidden path names no list index. */
function visiblePart(path: FieldPath, hidden: Kind['dropped']): FieldPath {
  const names: string[] = [];
  for (const [i, step] of path.entries()) {
    if (typeof step === 'number') continue;
    names.push(step);
    if (hidden.some((other) => isSameJson(other, names))) return path.slice(0, i + 1);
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
