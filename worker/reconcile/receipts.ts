// The API server does not store every write as it was sent: it normalises quantities, adds defaults and omits zero
// values. Such a write would never look done. A receipt remembers that sending it gave this very object, so that the
// key's next run need not send it again.
import { isDeepStrictEqual } from 'node:util';
import { asSent, isMapping } from '../../infra/primitives/json.ts';
import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import { digest } from '../../infra/primitives/digest.ts';
import { drop, privatePaths, project, valuesAt } from '../model/projection.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { merged } from './json.ts';

/** From the key's previous run, and for its next. */
export interface Receipts {
  earlier: ReadonlySet<string>;
  kept: Set<string>;
}

/** A write without its preconditions. */
export interface Change {
  kind: Kind;
  patchType: ApiRequest['patchType'];
  body: object;
}

/** Whether the change is known to leave `current` as it is. The receipt that says so is kept for the next run. */
export function hasReceipt({ earlier, kept }: Receipts, change: Change, current: Stored): boolean {
  const receipt = earlier.size + kept.size > 0 ? receiptOf(change, current) : undefined;
  if (!receipt || !(earlier.has(receipt) || kept.has(receipt))) return false;
  kept.add(receipt);
  return true;
}

export function keepReceipt({ kept }: Receipts, change: Change, result: Stored): void {
  const receipt = receiptOf(change, result);
  if (receipt) kept.add(receipt);
}

/**
 * Not even a digest of a private field goes to Redis, so there is a receipt only if those that the change sets were
 * stored unchanged. A patch of a shared CRD has none: a field that it prunes today may be stored tomorrow.
 */
function receiptOf({ kind, patchType, body }: Change, result: Stored): string | undefined {
  if (kind.sharedCrd && patchType === 'merge') return undefined;
  const [wanted, stored] = [asSent(body), asSent(result)];
  const setsPrivate: unknown[] = [];
  for (const path of privatePaths(kind)) {
    const [values, held] = [valuesAt(wanted, path), valuesAt(stored, path)];
    const isSet = values.some((value) => value !== undefined);
    // Others may add keys to the maps of a Secret, so there the receipt covers the names of those that were set.
    const keys = values[0] ?? (patchType === 'apply' ? {} : null);
    const isHeld = isSecret(kind)
      ? isDeepStrictEqual(merged(held[0], keys) ?? {}, held[0] ?? {})
      : isDeepStrictEqual(values, held);
    if (isSet && !isHeld) return undefined;
    setsPrivate.push(isSet && isSecret(kind) ? Object.keys(keys ?? {}).sort() : isSet);
    drop(wanted, path);
    drop(stored, path);
  }
  const { uid, labels, annotations, finalizers, ownerReferences } = project(stored, { kind }).metadata;
  const metadata = { uid, labels, annotations, finalizers, ownerReferences };
  const status = 'status' in wanted && 'status' in stored ? stored.status : undefined;
  return digest(sortedKeys([patchType, wanted, setsPrivate, { ...stored, metadata, status }]));
}

function sortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(sortedKeys);
  if (!isMapping(value)) return value;
  const names = Object.keys(value).sort();
  return { fields: names.map((name) => [name, sortedKeys(value[name])]) };
}
