// `defineResource` and `withVersion`, and the checks of their arguments. Schemas are checked later, when the CRD is
// first built.
import { z } from 'zod';
import type { KubeObject } from '../../infra/kube/types.ts';
import type { CustomResourceDefinition } from './builtin.ts';
import { buildCrd } from './crd.ts';
import type { AdmissionHooks, AdmissionOptions, Conversion, VersionHooks } from './hooks.ts';
import { defineKind, type FieldsOf, type Kind } from './kind.ts';
import { isDnsLabel, isDnsSubdomain, pluralOf } from './names.ts';
import type { ResourceNames, ResourceObject, VersionDefinition } from './resource-definition.ts';
import { mustBe, type OptionCheck, unknownOption, valuesProblem } from './unknown-option.ts';

/** The API server waits at most 30 s, and the answer that a function took too long must still reach it. */
const LONGEST_TIMEOUT_MS = 29_000;

const LOWER_CASE = 'lower-case letters, digits and inner hyphens, starting with a letter';

/** For an option that is checked as the CRD is built, or by the API server. */
const checkedLater: OptionCheck = () => undefined;
const nameProblem = mustBe(LOWER_CASE, isName);
const namesProblem = mustBe(
  `a list of names in ${LOWER_CASE}`,
  (list) => Array.isArray(list) && list.every(isName),
);
const objectProblem = mustBe('z.object({ ... })', (schema) => schema instanceof z.ZodObject);
const functionProblem = mustBe('a function', isFunction);

const NAME_CHECKS: Record<keyof ResourceNames, OptionCheck> = {
  group: groupProblem,
  kind: mustBe(
    'an UpperCamelCase word of at most 59 characters, such as "Website"',
    (kind) => typeof kind === 'string' && /^[A-Z][A-Za-z0-9]{0,58}$/.test(kind),
  ),
  plural: nameProblem,
  singular: nameProblem,
  scope: mustBe('"Namespaced" or "Cluster"', (scope) => scope === 'Namespaced' || scope === 'Cluster'),
  shortNames: namesProblem,
  categories: namesProblem,
  sharedCrd: mustBe('true or false', (value) => typeof value === 'boolean'),
};

const VERSION_CHECKS: Record<keyof (VersionDefinition & VersionHooks), OptionCheck> = {
  version: mustBe(`${LOWER_CASE}, such as "v1" or "v1beta1"`, isName),
  description: checkedLater,
  spec: mustBe('z.object({ ... })', (schema) => schema instanceof z.ZodType),
  fields: objectProblem,
  status: objectProblem,
  rules: checkedLater,
  columns: checkedLater,
  scale: checkedLater,
  deprecated: checkedLater,
  served: checkedLater,
  validate: functionProblem,
  mutate: functionProblem,
  admission: admissionProblem,
  convert: mustBe('{ toStorage, fromStorage }, two functions', (convert) =>
    ['toStorage', 'fromStorage'].every((name) => isFunction(Reflect.get(Object(convert), name))),
  ),
};

export const ADMISSION_CHECKS: Record<keyof AdmissionOptions, OptionCheck> = {
  failurePolicy: mustBe('"Fail" or "Ignore"', (policy) => policy === 'Fail' || policy === 'Ignore'),
  timeout: mustBe(
    `from 1 to ${LONGEST_TIMEOUT_MS} milliseconds`,
    (ms) => typeof ms === 'number' && ms >= 1 && ms <= LONGEST_TIMEOUT_MS,
  ),
};

/** One version of a kind whose CRD Longshore generates. `T` is its objects as read, and `Input` as written. */
export interface Resource<T extends KubeObject = KubeObject, Input = T> extends Kind<T> {
  /** Builds an object to write. Defaults are left to the API server, so that the writer does not own them. */
  of(fields: FieldsOf<Input> | FieldsOf<T>): T;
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
  const problem = (definition as VersionHooks).convert
    ? 'convert belongs in withVersion: each other version converts to and from this one.'
    : definitionProblem(definition, { ...NAME_CHECKS, ...VERSION_CHECKS });
  if (problem) throw new TypeError(`Resource ${definition.kind}: ${problem}`);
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
      const problem = [storage, ...others].some(({ version }) => version === added.version)
        ? `the version ${added.version} is defined twice.`
        : definitionProblem(added, VERSION_CHECKS);
      if (problem) throw new TypeError(`Resource ${kind}: ${problem}`);
      return { ...assemble(names, storage, [...others, added]), dropped: this.dropped };
    },
  });
}

function withDefaultNames(names: ResourceNames): Required<ResourceNames> {
  const { group, kind, singular = kind.toLowerCase(), scope = 'Namespaced' } = names;
  const { plural = pluralOf(singular), shortNames = [], categories = [], sharedCrd = false } = names;
  return { group, kind, plural, singular, scope, shortNames, categories, sharedCrd };
}

/** The inside of the schemas is left to `crd()`. */
function definitionProblem(
  definition: VersionDefinition,
  checks: Record<string, OptionCheck>,
): string | undefined {
  return (
    unknownOption(definition, Object.keys(checks)) ??
    valuesProblem(definition, checks, { required: ['group', 'kind', 'version'] }) ??
    takenFieldProblem(definition)
  );
}

function groupProblem(group: unknown): string | undefined {
  if (!isDnsSubdomain(group) || !group.includes('.')) {
    return 'group must be a lower-case domain name with a dot, such as "example.com".';
  }
  if (!/(^|\.)(k8s|kubernetes)\.io$/.test(group)) return undefined;
  return `the group ${group} is reserved for Kubernetes. Use your own domain, or defineKind for an existing kind.`;
}

function takenFieldProblem({ status, fields }: VersionDefinition): string | undefined {
  const added = ['conditions', 'observedGeneration'].find((name) => status && name in status.shape);
  if (added) return `status.${added} is added for you. Remove it from the schema.`;
  const own = ['apiVersion', 'kind', 'metadata', 'spec', 'status'];
  const taken = own.find((name) => fields && name in fields.shape);
  if (!taken) return undefined;
  return `fields cannot hold ${taken}. Every object has apiVersion, kind and metadata; spec and status are options.`;
}

function admissionProblem(admission: unknown): string | undefined {
  if (typeof admission !== 'object' || !admission) return 'admission must be { failurePolicy, timeout }.';
  const unknown = unknownOption(admission, Object.keys(ADMISSION_CHECKS));
  if (unknown) return `admission has an ${unknown}`;
  return valuesProblem(admission, ADMISSION_CHECKS, { prefix: 'admission.' });
}

function isFunction(value: unknown): boolean {
  return typeof value === 'function';
}

function isName(text: unknown): boolean {
  return isDnsLabel(text) && /^[a-z]/.test(text);
}
