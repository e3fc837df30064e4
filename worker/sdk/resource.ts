import type { z } from 'zod';
import type { KubeObject } from '../../infra/kube/types.ts';
import type { CustomResourceDefinition } from './builtin.ts';
import { checkNames, checkVersion, withDefaultNames } from './check-resource.ts';
import { buildCrd } from './crd.ts';
import type { AdmissionHooks, Conversion, VersionHooks } from './hooks.ts';
import { defineKind, type Kind } from './kind.ts';
import type { ResourceNames, ResourceObject, VersionDefinition } from './resource-definition.ts';

/** One version of a kind whose CRD Longshore generates. `T` is its objects as read, and `Input` as written. */
export interface Resource<T extends KubeObject = KubeObject, Input = T> extends Kind<T> {
  /** Builds an object to write. Defaults are left to the API server, so that the writer does not own them. */
  of(fields: Omit<Input, 'apiVersion' | 'kind'> | Omit<T, 'apiVersion' | 'kind'>): T;
  /**
   * The CRD, with every version, and without the conversion webhook's address, which `manifests crds` adds.
   * Throws a `TypeError` with the path of a field that Kubernetes cannot express.
   */
  crd(): CustomResourceDefinition;
  /** The webhook functions of every version, the storage version first. */
  readonly hooks: readonly VersionHooks[];
}

/** The storage version of a resource, through which its other versions are added and reached. */
export interface StorageResource<
  T extends KubeObject = KubeObject,
  Input = T,
  Versions = unknown,
> extends Resource<T, Input> {
  /** The versions added by `withVersion`, each a kind of its own: `Website.versions.v1beta1`. */
  readonly versions: Versions;
  /** The same resource with one more version. Objects are still stored in this one. */
  withVersion<
    Version extends string,
    Spec extends z.ZodType | undefined = undefined,
    Status extends z.ZodObject | undefined = undefined,
    Fields extends z.ZodObject | undefined = undefined,
  >(
    definition: VersionDefinition<Spec, Status, Fields, Version> &
      AdmissionHooks<NoInfer<ResourceObject<Spec, Status, Fields>>> & {
        /** Needed when the storage version has no field of the same name and type for each of this one's. */
        convert?: Conversion<
          NoInfer<ResourceObject<Spec, Status, Fields>>,
          T,
          NoInfer<ResourceObject<Spec, Status, Fields, 'input'>>,
          Input
        >;
      },
  ): StorageResource<
    T,
    Input,
    Versions &
      Record<
        Version,
        Resource<ResourceObject<Spec, Status, Fields>, ResourceObject<Spec, Status, Fields, 'input'>>
      >
  >;
}

/** Defines a kind of your own from zod schemas, which give both its types and its CRD. */
export function defineResource<
  Spec extends z.ZodType | undefined = undefined,
  Status extends z.ZodObject | undefined = undefined,
  Fields extends z.ZodObject | undefined = undefined,
>(
  definition: ResourceNames &
    VersionDefinition<Spec, Status, Fields> &
    AdmissionHooks<NoInfer<ResourceObject<Spec, Status, Fields>>>,
): StorageResource<ResourceObject<Spec, Status, Fields>, ResourceObject<Spec, Status, Fields, 'input'>>;
export function defineResource(definition: ResourceNames & VersionDefinition): unknown {
  checkNames(definition);
  return assemble(withDefaultNames(definition), definition, []);
}

/** Whether a kind came from `defineResource`, and so has a CRD. */
export function isResource(kind: Kind): kind is Resource {
  return 'crd' in kind && typeof kind.crd === 'function';
}

function assemble(
  names: Required<ResourceNames>,
  storage: VersionDefinition & VersionHooks,
  others: (VersionDefinition & VersionHooks)[],
): Resource {
  const { group, kind, plural, scope, sharedCrd } = names;
  let built: CustomResourceDefinition | undefined;

  function resourceOf({ version, status }: VersionDefinition): Resource {
    return {
      ...defineKind({ group, version, kind, plural, namespaced: scope === 'Namespaced' }),
      sharedCrd,
      standardStatus: status !== undefined,
      hooks: [storage, ...others],
      crd: () => structuredClone((built ??= buildCrd(names, storage, others))),
    };
  }

  return Object.assign(resourceOf(storage), {
    versions: Object.fromEntries(others.map((other) => [other.version, resourceOf(other)])),
    withVersion(this: Resource, added: VersionDefinition & VersionHooks): Resource {
      checkVersion(names.kind, added, [storage, ...others]);
      return { ...assemble(names, storage, [...others, added]), dropped: this.dropped };
    },
  });
}
