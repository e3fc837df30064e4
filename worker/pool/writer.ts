import { isDeepStrictEqual } from 'node:util';
import { isApiError } from '../../infra/kube/api-error.ts';
import { asSent } from '../../infra/kube/json.ts';
import type { ApiRequest, KubeObject, OwnerReference, Stored } from '../../infra/kube/types.ts';
import type { Catalog } from '../runtime/catalog.ts';
import { displayKey, keyText } from '../runtime/keys.ts';
import { MANAGER_PREFIX } from '../runtime/projection.ts';
import { type ReaderSetup, resolveNamespace } from '../runtime/reader.ts';
import type { Context } from '../sdk/context.ts';
import { isSecret, kindId, ownedSources, writableKinds } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { isApplied, receiptOf } from './applied.ts';
import { merged } from './json.ts';

/** Sends a write. `current` is the object that it was decided on, if there is one. */
export type Send = (request: ApiRequest & { type: Kind }, current?: Stored) => Promise<Stored>;

export interface WriterSetup extends ReaderSetup {
  catalog: Catalog;
  send: Send;
  /** The object being reconciled. */
  owner: Stored | undefined;
  /** From the key's previous run, and for its next. */
  receipts: { earlier: ReadonlySet<string>; kept: Set<string> };
  /** Hears of each object that an apply has sent, as the server stored it. */
  onApplied: (kind: Kind, result: Stored) => void;
}

export type Writer = Pick<Context, 'apply' | 'create' | 'patch' | 'delete'>;

const APPLY_ATTEMPTS = 3;

const describe = ({ kind, metadata }: KubeObject): string => `${kind} ${displayKey(keyText(metadata))}`;
const isOf = (kind: Kind, object: KubeObject): boolean =>
  kind.kind === object.kind && kind.apiVersion === object.apiVersion;

/** `stringData` is write-only, so a Secret can be compared only in the form that is stored. */
function withDataOnly(
  secret: KubeObject & { data?: object; stringData?: Record<string, string> },
): KubeObject {
  const { stringData, ...rest } = secret;
  if (!stringData) return rest;
  const encoded = Object.entries(stringData).map(([name, text]) => [
    name,
    Buffer.from(text).toString('base64'),
  ]);
  return Object.assign(rest, { data: { ...rest.data, ...Object.fromEntries(encoded) } });
}

/** A merge patch that the server accepts only for the very object and version that were read. */
export function guardedPatch(type: Kind, current: Stored, patch: object): ApiRequest & { type: Kind } {
  const { name, namespace, uid, resourceVersion } = current.metadata;
  const body =
    'metadata' in patch
      ? { ...patch, metadata: { ...(patch.metadata as object), uid, resourceVersion } }
      : { metadata: { uid, resourceVersion }, ...patch };
  return { method: 'PATCH', patchType: 'merge', type, namespace, name, body };
}

/** The writes of one run, held to what its controller declared. The methods work unbound. */
export function createWriter(setup: WriterSetup): Writer {
  const { controller, catalog, send, owner, receipts } = setup;
  const fieldManager = MANAGER_PREFIX + controller.name;

  function kindOf(object: KubeObject): Kind {
    if (!object?.apiVersion || !object.kind || !object.metadata?.name) {
      throw new TypeError(
        'An object to write needs apiVersion, kind and metadata.name: build it with Kind.of()',
      );
    }
    const kinds = writableKinds(controller).filter((candidate) => isOf(candidate, object));
    const { namespace } = object.metadata;
    const kind = kinds.find(({ onlyIn }) => !onlyIn || !namespace || onlyIn === namespace) ?? kinds[0];
    if (kind) return kind;
    throw new TypeError(
      `${controller.name} writes ${object.kind} (${object.apiVersion}) without declaring it: add it to \`owns\` or \`writes\``,
    );
  }

  function ownerReference(kind: Kind, child: KubeObject): OwnerReference | undefined {
    if (!owner || !ownedSources(controller).some((source) => kindId(source.kind) === kindId(kind)))
      return undefined;
    if (child.metadata.ownerReferences?.some((reference) => reference.controller)) return undefined;
    const { name, namespace, uid } = owner.metadata;
    if (namespace && namespace !== child.metadata.namespace) {
      throw new TypeError(
        `${describe(owner)} cannot own ${describe(child)} in another namespace: declare ${kind.kind} in \`writes\``,
      );
    }
    return {
      apiVersion: owner.apiVersion,
      kind: owner.kind,
      name,
      uid,
      controller: true,
      blockOwnerDeletion: true,
    };
  }

  function prepare(given: KubeObject): { kind: Kind; desired: KubeObject } {
    const kind = kindOf(given);
    const desired = asSent(isSecret(kind) ? withDataOnly(given) : given);
    const { metadata } = desired;
    // An object that was read and edited carries these, and the server sets them.
    for (const field of [
      'uid',
      'resourceVersion',
      'generation',
      'creationTimestamp',
      'managedFields',
    ] as const) {
      delete metadata[field];
    }
    if (kind.namespaced) metadata.namespace = resolveNamespace(setup, kind, metadata);
    else delete metadata.namespace;
    const reference = ownerReference(kind, desired);
    if (reference) metadata.ownerReferences = [...(metadata.ownerReferences ?? []), reference];
    return { kind, desired };
  }

  function refuseIfTaken(desired: KubeObject, current: Stored): void {
    const [ours, theirs] = [desired, current].map(({ metadata }) =>
      metadata.ownerReferences?.find((reference) => reference.controller),
    );
    if (ours && theirs && ours.uid !== theirs.uid) {
      throw new Error(
        `${describe(current)} is already controlled by ${theirs.kind} ${theirs.name} (${theirs.uid})`,
      );
    }
  }

  async function applyOver(kind: Kind, desired: KubeObject, current: Stored | undefined): Promise<Stored> {
    const mirrored = catalog.get(kindId(kind))!;
    const receiptFor = (object: Stored): string | undefined => receiptOf(desired, object, mirrored);
    if (current) {
      refuseIfTaken(desired, current);
      if (isApplied(desired, current, fieldManager)) return current;
      const receipt = receipts.earlier.size > 0 ? receiptFor(current) : undefined;
      if (receipt && receipts.earlier.has(receipt)) {
        receipts.kept.add(receipt);
        return current;
      }
    }
    // Without a uid, the server creates a missing object whatever the version, and refuses an existing one.
    const { uid, resourceVersion } = current?.metadata ?? { resourceVersion: '1' };
    const { name, namespace } = desired.metadata;
    const body = { ...desired, metadata: { uid, resourceVersion, ...desired.metadata } };
    // An apply refuses unknown fields regardless. Validation would only parse it again, for duplicates.
    const query = { fieldManager, force: 'true', fieldValidation: 'Ignore' };
    const result = await send(
      { method: 'PATCH', patchType: 'apply', type: kind, namespace, name, query, body },
      current,
    );
    setup.onApplied(kind, result);
    const receipt = isApplied(desired, result, fieldManager) ? undefined : receiptFor(result);
    if (receipt) receipts.kept.add(receipt);
    return result;
  }

  function holdsSecrets(kind: Kind): boolean {
    return isSecret(kind) || catalog.get(kindId(kind))!.dropped.length > 0;
  }

  return {
    async apply<T extends KubeObject>(given: T) {
      const { kind, desired } = prepare(given);
      for (let attempt = 1; ; attempt++) {
        const source = attempt > 1 || holdsSecrets(kind) ? setup.live : setup.mirror;
        try {
          return (await applyOver(kind, desired, await source.get(kind, desired.metadata))) as Stored<T>;
        } catch (error) {
          if (!isApiError(error, 409) || attempt === APPLY_ATTEMPTS) throw error;
        }
      }
    },

    async create<T extends KubeObject>(given: T) {
      const { kind, desired: body } = prepare(given);
      const { namespace } = body.metadata;
      return (await send({
        method: 'POST',
        type: kind,
        namespace,
        query: { fieldManager },
        body,
      })) as Stored<T>;
    },

    async patch<T extends KubeObject>(current: Stored<T>, given: unknown) {
      // A finalizer already needs this verb, and `writes` would add create and delete.
      const isOwnKind = controller.for && controller.finalize && isOf(controller.for, current);
      const kind = isOwnKind ? controller.for : kindOf(current);
      resolveNamespace(setup, kind, current.metadata);
      const patch = asSent(given) as object;
      if (isDeepStrictEqual(merged(current, patch), current)) return current;
      return (await send(
        { ...guardedPatch(kind, current, patch), query: { fieldManager } },
        current,
      )) as Stored<T>;
    },

    async delete(current: Stored) {
      const kind = kindOf(current);
      const { name, uid, resourceVersion, deletionTimestamp } = current.metadata;
      if (!uid || !resourceVersion)
        throw new TypeError(`Read ${describe(current)} first, and delete what was read`);
      const namespace = resolveNamespace(setup, kind, current.metadata);
      if (deletionTimestamp) return;
      const body = { preconditions: { uid, resourceVersion }, propagationPolicy: 'Background' };
      try {
        await send({ method: 'DELETE', type: kind, namespace, name, body }, current);
      } catch (error) {
        if (!isApiError(error, 404)) throw error;
      }
    },
  };
}
