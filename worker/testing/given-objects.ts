// The objects of a test that has no server, as a run reads and changes them. Of what an API server does, this gives
// objects an identity, their resource's defaults and a lifetime. It validates nothing, and runs no other controller.
import { ApiError } from '../../infra/kube/errors.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { asSent, fieldOf, isMapping, isSameJson } from '../../infra/primitives/json.ts';
import { describeObject, keyText } from '../model/key.ts';
import {
  hasFields,
  matchesQuery,
  passesFilter,
  type ObjectQuery,
  type ObjectSource,
} from '../model/object-source.ts';
import { project } from '../model/projection.ts';
import { actionOf, simulatedResult, type WriteRequest } from '../reconcile/sender.ts';
import { isOf } from '../reconcile/writer.ts';
import type { Kind } from '../sdk/kind.ts';
import { isResource } from '../sdk/resource.ts';

const idOf = (object: KubeObject): string => `${object.apiVersion} ${describeObject(object)}`;

export class GivenObjects {
  private readonly byId = new Map<string, Stored>();
  readonly live = this.sourceOf((object, kind) => (kind.metadataOnly ? project(object, { kind }) : object));
  readonly mirror = this.sourceOf((object, kind) => project(object, { kind }));

  /** Of two objects with one name, the later counts. */
  constructor(
    objects: readonly KubeObject[],
    private readonly kinds: readonly Kind[],
  ) {
    for (const object of objects) this.put(asSent(object));
  }

  get all(): Stored[] {
    return asSent([...this.byId.values()]);
  }

  /** Makes a write, and returns the object as it leaves it. A deleted object is returned as it was. */
  write(request: WriteRequest, current: Stored | undefined): Stored {
    const before = current && (this.byId.get(idOf(current)) ?? current);
    const action = actionOf(request, before);
    if (action === 'delete') {
      const deletionTimestamp = new Date().toISOString();
      this.put({ ...before!, metadata: { ...before!.metadata, deletionTimestamp } });
      return asSent(before!);
    }
    const manager = request.patchType === 'apply' ? request.query?.fieldManager : undefined;
    // An apply of an object that the same manager made leaves none of the fields that it no longer sets.
    const isWhole = before?.metadata.managedFields?.some((entry) => manager && entry.manager === manager);
    const after = simulatedResult(request, isWhole ? bare(before!) : before);
    if (request.type.unstored) return after;
    if (before) return this.put(after, before);
    const { uid, resourceVersion, name, ...metadata } = after.metadata;
    const managedFields = manager ? [{ manager, operation: 'Apply' }] : undefined;
    const named = (name: string): KubeObject => ({
      ...after,
      metadata: { ...metadata, name, managedFields },
    });
    for (let number = 1; ; number++) {
      const object = named(name.replace('*', String(number).padStart(5, '0')));
      if (!this.byId.has(idOf(object))) return this.put(object);
      if (!name.endsWith('*'))
        throw new ApiError(409, 'AlreadyExists', `${describeObject(object)} already exists`);
    }
  }

  private put(object: KubeObject, before?: Stored): Stored {
    const kind = this.kinds.find((candidate) => isOf(candidate, object));
    if (kind && isResource(kind)) {
      const served = kind.crd().spec.versions.find(({ name }) => name === kind.version);
      fillDefaults(object, served?.schema?.openAPIV3Schema);
    }
    const id = idOf(object);
    const metadata = { uid: `uid of ${id}`, resourceVersion: '1', generation: 1, ...object.metadata };
    if (before) {
      metadata.resourceVersion = String(Number(before.metadata.resourceVersion) + 1);
      if (!isSameJson(fieldOf(before, 'spec'), fieldOf(object, 'spec'))) metadata.generation++;
    }
    const stored = asSent({ ...object, metadata });
    if (metadata.deletionTimestamp && !metadata.finalizers?.length) this.byId.delete(id);
    else this.byId.set(id, stored);
    return asSent(stored);
  }

  private sourceOf(shown: (object: Stored, kind: Kind) => Stored): ObjectSource {
    const select = (query: ObjectQuery): Stored[] => {
      const { kind, fields } = query;
      return [...this.byId.values()]
        .filter((object) => isOf(kind, object) && passesFilter(kind, object))
        .filter((object) => hasFields(object, fields))
        .map((object) => shown(asSent(object), kind))
        .filter((object) => matchesQuery(query, object));
    };
    return {
      list: async (query) => select(query),
      get: async (kind, key) =>
        select({ kind, namespace: key.namespace }).find(({ metadata }) => keyText(metadata) === keyText(key)),
    };
  }
}

/** The object without the fields that an apply sets. */
function bare(object: Stored): Stored {
  const {
    apiVersion,
    kind,
    metadata: { labels, annotations, ...metadata },
  } = object;
  return { apiVersion, kind, metadata, ...('status' in object && { status: object.status }) };
}

function fillDefaults(value: unknown, schema: unknown): void {
  if (Array.isArray(value)) for (const item of value) fillDefaults(item, fieldOf(schema, 'items'));
  if (!isMapping(value) || !isMapping(schema)) return;
  for (const [name, property] of Object.entries(schema.properties ?? {})) {
    const fallback = fieldOf(property, 'default');
    if (value[name] === undefined && fallback !== undefined) value[name] = fallback;
  }
  for (const [name, inner] of Object.entries(value))
    fillDefaults(inner, fieldOf(schema.properties, name) ?? schema.additionalProperties);
}
