// The API server does not store every write as it was sent: it normalises quantities, adds defaults and omits zero
// values. By comparison alone, such a write would never look done. An apply digest records that sending it gave this
// very object, so that the key's next run need not send it again. Merge patches have such digests too.
import type { ApiRequest, Stored } from '../../infra/kube/types.ts';
import { digest } from '../../infra/primitives/digest.ts';
import { asSent, isMapping, isSameJson } from '../../infra/primitives/json.ts';
import { drop, privatePaths, project, valuesAt } from '../model/projection.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { merged } from './json.ts';

/** A write without its preconditions. */
export interface DesiredWrite {
  kind: Kind;
  patchType: ApiRequest['patchType'];
  body: object;
}

export class ApplyDigests {
  /** Those that this run has made or used, for the key's next run. */
  readonly kept = new Set<string>();

  constructor(private readonly earlier: ReadonlySet<string> = new Set()) {}

  /** Whether the write is known to leave `current` as it is. The digest that says so is kept. */
  has(write: DesiredWrite, current: Stored): boolean {
    const { earlier, kept } = this;
    const found = earlier.size + kept.size > 0 ? digestOf(write, current) : undefined;
    if (!found || !(earlier.has(found) || kept.has(found))) return false;
    kept.add(found);
    return true;
  }

  add(write: DesiredWrite, result: Stored): void {
    const made = digestOf(write, result);
    if (made) this.kept.add(made);
  }
}

/**
 * Not even a digest of a private field goes to Redis, so a write has a digest only if the private fields that it
 * sets were stored unchanged. A patch of a shared CRD has none: a field that is pruned today may be stored tomorrow.
 */
function digestOf({ kind, patchType, body }: DesiredWrite, result: Stored): string | undefined {
  if (kind.sharedCrd && patchType === 'merge') return undefined;
  const [wanted, stored] = [asSent(body), asSent(result)];
  const setsPrivate: unknown[] = [];
  for (const path of privatePaths(kind)) {
    const [values, held] = [valuesAt(wanted, path), valuesAt(stored, path)];
    const isSet = values.some((value) => value !== undefined);
    // Others may add keys to the maps of a Secret, so there the digest covers the names of those that were set.
    const keys = values[0] ?? (patchType === 'apply' ? {} : null);
    const isHeld = isSecret(kind)
      ? isSameJson(merged(held[0], keys) ?? {}, held[0] ?? {})
      : isSameJson(values, held);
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
