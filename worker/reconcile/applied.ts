// Whether a server-side apply would change an object, judged from the object and its managed fields alone.
import { isDeepStrictEqual } from 'node:util';
import { decodeJson, fieldOf, isMapping } from '../../infra/primitives/json.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Fields } from './json.ts';

/** A node of `fieldsV1`: `f:name` is a field, `k:{...}` an item of a keyed list, and `v:...` an item of a set. */
export interface Owned {
  [entry: string]: Owned;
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

function fieldsMatch(desired: Fields, current: Fields, owned: Owned = {}, isOmitted?: IsOmitted): boolean {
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

/** A desired item may leave out a key field that the server defaults, such as a port's protocol. */
export function isItem(entry: string, item: unknown): boolean {
  const identity = decodeJson(entry.slice(2));
  if (entry.startsWith('v:')) return isDeepStrictEqual(identity, item);
  return (
    isMapping(item) &&
    Object.entries(identity as Fields).every(([name, value]) => (fieldOf(item, name) ?? value) === value)
  );
}

function itemsMatch(desired: unknown[], current: unknown[], owned: Owned, isOmitted?: IsOmitted): boolean {
  const entries = Object.keys(owned).filter((entry) => entry !== '.');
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
  owned: Owned | undefined,
  isOmitted?: IsOmitted,
): boolean {
  // What is owned whole, or not at all, may be atomic, and then an addition by someone else is drift.
  if (!owned || isEmpty(owned)) return isDeepStrictEqual(desired, current);
  if (Array.isArray(desired)) return Array.isArray(current) && itemsMatch(desired, current, owned, isOmitted);
  return isMapping(desired) && isMapping(current) && fieldsMatch(desired, current, owned, isOmitted);
}

/** The fields of an object that `manager` has applied. */
export function ownedBy(manager: string | undefined, { metadata }: Stored): Owned {
  const entry = metadata.managedFields?.find(
    (fields) => fields.manager === manager && fields.operation === 'Apply',
  );
  return (entry?.fieldsV1 ?? {}) as Owned;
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
