import { isDeepStrictEqual } from 'node:util';
import { asSent, decodeJson, isMapping } from '../../infra/kube/json.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { digest, type MirroredKind } from '../runtime/catalog.ts';
import { drop, project } from '../runtime/projection.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { Fields } from './json.ts';

/** A node of `fieldsV1`: `f:name` is a field, `k:{...}` an item of a keyed list, and `v:...` an item of a set. */
export interface Owned {
  [entry: string]: Owned;
}

function isEmpty(value: unknown): boolean {
  return value === null || (typeof value === 'object' && Object.keys(value).length === 0);
}

function fieldsMatch(desired: Fields, current: Fields, owned: Owned = {}): boolean {
  const dropsField = Object.keys(owned).some(
    (entry) => entry.startsWith('f:') && !(entry.slice(2) in desired),
  );
  return (
    !dropsField &&
    Object.entries(desired).every(([name, value]) => valueMatches(value, current[name], owned[`f:${name}`]))
  );
}

/** A desired item may leave out a key field that the server defaults, such as a port's protocol. */
export function isItem(entry: string, item: unknown): boolean {
  const identity = decodeJson(entry.slice(2));
  if (entry.startsWith('v:')) return isDeepStrictEqual(identity, item);
  return (
    isMapping(item) &&
    Object.entries(identity as Fields).every(([name, value]) => (item[name] ?? value) === value)
  );
}

function itemsMatch(desired: unknown[], current: unknown[], owned: Owned): boolean {
  const entries = Object.keys(owned).filter((entry) => entry !== '.');
  if (entries.length !== desired.length) return false;
  let previous = -1;
  return desired.every((item) => {
    const entry = entries.find((candidate) => isItem(candidate, item));
    const position = entry ? current.findIndex((candidate) => isItem(entry, candidate)) : -1;
    if (position <= previous) return false;
    previous = position;
    return !isMapping(item) || fieldsMatch(item, current[position] as Fields, owned[entry!]);
  });
}

function valueMatches(desired: unknown, current: unknown, owned: Owned | undefined): boolean {
  if (current === undefined) return isEmpty(desired);
  // What is owned whole, or not at all, may be atomic, and then an addition by someone else is drift.
  if (!owned || isEmpty(owned)) return isDeepStrictEqual(desired, current);
  if (Array.isArray(desired)) return Array.isArray(current) && itemsMatch(desired, current, owned);
  return isMapping(desired) && isMapping(current) && fieldsMatch(desired, current, owned);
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
    fieldsMatch({ ...metadata }, { ...current.metadata }, ownedMetadata) &&
    fieldsMatch(rest, { ...current }, owned)
  );
}

function sortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sortedKeys);
  if (!isMapping(value)) return value;
  return Object.keys(value)
    .sort()
    .map((name) => [name, sortedKeys(value[name])]);
}

/**
 * Remembers that applying `desired` gave `result`, for objects that the server does not store as they were sent. Not
 * even a digest of what the mirror may not hold goes to Redis: there is no receipt for a Secret, or unless the dropped
 * fields that are desired were stored unchanged.
 */
export function receiptOf(desired: KubeObject, result: Stored, mirrored: MirroredKind): string | undefined {
  if (isSecret(mirrored.kind)) return undefined;
  const [wanted, stored] = [asSent(desired), asSent(result)];
  const setsDropped: boolean[] = [];
  for (const path of mirrored.dropped) {
    const values = drop(wanted, path);
    const isSet = values.flat(Infinity).length > 0;
    if (isSet && !isDeepStrictEqual(values, drop(stored, path))) return undefined;
    setsDropped.push(isSet);
  }
  const { uid, labels, annotations, finalizers, ownerReferences } = project(stored, mirrored).metadata;
  const metadata = { uid, labels, annotations, finalizers, ownerReferences };
  const status = 'status' in wanted && 'status' in stored ? stored.status : undefined;
  return digest(sortedKeys([wanted, setsDropped, { ...stored, metadata, status }]));
}
