// `defineResource` and `withVersion`, and the checks of their arguments. Schemas are checked later, when the CRD is
// first built.
import { z } from 'zod';
import type { KubeObject } from '../../infra/kube/types.ts';
import type { CustomResourceDefinition } from './builtin.ts';
import { buildCrd } from './crd.ts';
import type { AdmissionHooks, AdmissionOptions, Conversion, VersionHooks } from './hooks.ts';
import { defineKind, type Kind } from './kind.ts';
import { isDnsLabel, isDnsSubdomain } from './names.ts';
import type { ResourceNames, ResourceObject, VersionDefinition } from './resource-definition.ts';
import { unknownOption } from './unknown-option.ts';

const NAME_OPTIONS = Object.keys({
  group: 0,
  kind: 0,
  plural: 0,
  singular: 0,
  scope: 0,
  shortNames: 0,
  categories: 0,
  sharedCrd: 0,
} satisfies Record<keyof ResourceNames, 0>);

const VERSION_OPTIONS = Object.keys({
  version: 0,
  description: 0,
  spec: 0,
  fields: 0,
  status: 0,
  rules: 0,
  columns: 0,
  scale: 0,
  deprecated: 0,
  served: 0,
  validate: 0,
  mutate: 0,
  admission: 0,
  convert: 0,
} satisfies Record<keyof (VersionDefinition & VersionHooks), 0>);

const ADMISSION_OPTIONS = Object.keys({ failurePolicy: 0, timeout: 0 } satisfies Record<
  keyof AdmissionOptions,
  0
>);

/** The API server waits at most 30 s, and the answer that a function took too long must still reach it. */
const LONGEST_TIMEOUT_MS = 29_000;

const LOWER_CASE = 'lower-case letters, digits and inner hyphens, starting with a letter';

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

function withDefaultNames(names: ResourceNames): Required<ResourceNames> {
  const { group, kind, singular = kind.toLowerCase(), scope = 'Namespaced' } = names;
  const { plural = pluralOf(singular), shortNames = [], categories = [], sharedCrd = false } = names;
  return { group, kind, plural, singular, scope, shortNames, categories, sharedCrd };
}

/** Checks the argument of `defineResource`, leaving the inside of its schemas to `crd()`. */
function checkNames(definition: ResourceNames & VersionDefinition & VersionHooks): void {
  const problem =
    unknownOption(definition, [...NAME_OPTIONS, ...VERSION_OPTIONS]) ??
    namesProblem(definition) ??
    versionProblem(definition) ??
    (definition.convert &&
      'convert belongs in withVersion: each other version converts to and from this one.') ??
    hooksProblem(definition);
  if (problem) throw new TypeError(`Resource ${definition.kind}: ${problem}`);
}

/** Checks the argument of `withVersion`. */
function checkVersion(
  kind: string,
  added: VersionDefinition & VersionHooks,
  present: VersionDefinition[],
): void {
  const repeated = present.some(({ version }) => version === added.version);
  const problem =
    unknownOption(added, VERSION_OPTIONS) ??
    versionProblem(added) ??
    hooksProblem(added) ??
    (repeated ? `the version ${added.version} is defined twice.` : undefined);
  if (problem) throw new TypeError(`Resource ${kind}: ${problem}`);
}

function namesProblem(given: ResourceNames): string | undefined {
  if (typeof given.kind !== 'string' || !/^[A-Z][A-Za-z0-9]{0,58}$/.test(given.kind)) {
    return 'kind must be an UpperCamelCase word of at most 59 characters, such as "Website".';
  }
  if (!isDnsSubdomain(given.group) || !given.group.includes('.')) {
    return 'group must be a lower-case domain name with a dot, such as "example.com".';
  }
  if (/(^|\.)(k8s|kubernetes)\.io$/.test(given.group)) {
    return `the group ${given.group} is reserved for Kubernetes. Use your own domain, or defineKind for an existing kind.`;
  }
  if (given.singular !== undefined && !isName(given.singular)) return `singular must be ${LOWER_CASE}.`;
  const names = withDefaultNames(given);
  if (!isName(names.plural)) return `plural must be ${LOWER_CASE}.`;
  if (!['Namespaced', 'Cluster'].includes(names.scope)) return 'scope must be "Namespaced" or "Cluster".';
  if (typeof names.sharedCrd !== 'boolean') return 'sharedCrd must be true or false.';
  const list = (['shortNames', 'categories'] as const).find(
    (option) => !Array.isArray(names[option]) || !names[option].every(isName),
  );
  return list && `${list} must be a list of names in ${LOWER_CASE}.`;
}

function versionProblem({ version, spec, status, fields }: VersionDefinition): string | undefined {
  if (!isName(version)) return `version must be ${LOWER_CASE}, such as "v1" or "v1beta1".`;
  if (spec !== undefined && !(spec instanceof z.ZodType)) return 'spec must be z.object({ ... }).';
  if (status !== undefined && !(status instanceof z.ZodObject)) return 'status must be z.object({ ... }).';
  if (fields !== undefined && !(fields instanceof z.ZodObject)) return 'fields must be z.object({ ... }).';
  const added = ['conditions', 'observedGeneration'].find((name) => status && name in status.shape);
  if (added) return `status.${added} is added for you. Remove it from the schema.`;
  const taken = ['apiVersion', 'kind', 'metadata', 'spec', 'status'].find(
    (name) => fields && name in fields.shape,
  );
  return (
    taken &&
    `fields cannot hold ${taken}. Every object has apiVersion, kind and metadata; spec and status are options.`
  );
}

function hooksProblem(hooks: VersionHooks): string | undefined {
  const { convert, admission = {} } = hooks;
  const notFunction = (['validate', 'mutate'] as const).find(
    (name) => !['undefined', 'function'].includes(typeof hooks[name]),
  );
  if (notFunction) return `${notFunction} must be a function.`;
  if (
    convert !== undefined &&
    (typeof convert?.toStorage !== 'function' || typeof convert.fromStorage !== 'function')
  ) {
    return 'convert must be { toStorage, fromStorage }, two functions.';
  }
  if (typeof admission !== 'object' || !admission) return 'admission must be { failurePolicy, timeout }.';
  const { failurePolicy = 'Fail', timeout = 1 } = admission;
  if (!['Fail', 'Ignore'].includes(failurePolicy))
    return 'admission.failurePolicy must be "Fail" or "Ignore".';
  if (typeof timeout !== 'number' || !(timeout >= 1 && timeout <= LONGEST_TIMEOUT_MS)) {
    return `admission.timeout must be from 1 to ${LONGEST_TIMEOUT_MS} milliseconds.`;
  }
  const unknown = unknownOption(admission, ADMISSION_OPTIONS);
  return unknown && `admission has an ${unknown}`;
}

function isName(text: unknown): boolean {
  return isDnsLabel(text) && /^[a-z]/.test(text);
}

function pluralOf(singular: string): string {
  if (/(s|x|z|ch|sh)$/.test(singular)) return `${singular}es`;
  return /[^aeiou]y$/.test(singular) ? `${singular.slice(0, -1)}ies` : `${singular}s`;
}
