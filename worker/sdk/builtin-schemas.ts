// The schemas of built-in types, to embed in a resource's own. Each is an ordinary zod schema, made on first use from
// builtin-schemas.json, which `npm run schemas` derives from the API server's OpenAPI document.
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import type { models, Wire } from '../../infra/kube/models.ts';
import { atomic, intOrString, listMap, listSet } from './markers.ts';

const NAMES = [
  'Affinity',
  'ConfigMapKeySelector',
  'Container',
  'ContainerPort',
  'DeploymentSpec',
  'DeploymentStrategy',
  'EnvFromSource',
  'EnvVar',
  'JobSpec',
  'JobTemplateSpec',
  'LabelSelector',
  'LocalObjectReference',
  'NodeSelector',
  'ObjectReference',
  'PersistentVolumeClaimSpec',
  'PersistentVolumeClaimTemplate',
  'PodSecurityContext',
  'PodSpec',
  'PodTemplateSpec',
  'Probe',
  'ResourceRequirements',
  'SecretKeySelector',
  'SecurityContext',
  'ServicePort',
  'ServiceSpec',
  'StatefulSetSpec',
  'Toleration',
  'TopologySpreadConstraint',
  'Volume',
  'VolumeMount',
] as const;

type Name = (typeof NAMES)[number];
type Model<N extends Name> = Wire<InstanceType<(typeof models)[`V1${N}`]>>;

/** A built-in type by its name, which the compiler then shows in place of its thousand fields. */
export type Builtin<N extends Name> = { [Key in keyof Model<N>]: Model<N>[Key] };

type ShapeOf<T> = {
  [Key in keyof T]-?: undefined extends T[Key]
    ? z.ZodOptional<z.ZodType<T[Key], T[Key]>>
    : z.ZodType<T[Key], T[Key]>;
};

/** The `z.object` of a built-in type. */
export type BuiltinSchema<T> = z.ZodType<T, T> &
  Pick<z.ZodObject<ShapeOf<T>>, 'shape' | 'extend' | 'safeExtend' | 'pick' | 'omit' | 'partial' | 'required'>;

type Schemas = { readonly [N in Name]: BuiltinSchema<Builtin<N>> } & {
  /** Such as `500m` or `2Gi`. It is typed as in the built-in kinds, though `2` without quotes is read as a number. */
  readonly Quantity: z.ZodType<string, string>;
};

/** The name of a scalar or of another type, or else a list, a map or an enum. */
type Field =
  | string
  | { items: Field; keys?: [string, ...string[]]; set?: true }
  | { values: Field; atomic?: true }
  | { enum: string[] };

/** One entry of builtin-schemas.json. */
interface Struct {
  fields: Record<string, Field>;
  required?: string[];
  defaults?: Record<string, string>;
  atomic?: true;
}

const QUANTITY = /^[+-]?(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$/;

const SCALARS: Record<string, () => z.ZodType> = {
  string: z.string,
  boolean: z.boolean,
  int32: z.int32,
  int64: z.int,
  IntOrString: intOrString,
  Quantity: () => z.union([z.int(), z.string().regex(QUANTITY)]),
  // Go writes an unset time as null, so many manifests have `creationTimestamp: null` in their template.
  Time: () => z.iso.datetime({ offset: true }).nullable(),
  FieldsV1: () => z.looseObject({}),
};

let structs: Record<string, Struct> | undefined;
const made = new Map<string, z.ZodType>();

/** The schemas of built-in types, for a resource's own: `z.object({ template: schemas.PodTemplateSpec })`. */
export const schemas = Object.defineProperties(
  {},
  Object.fromEntries(
    [...NAMES, 'Quantity'].map((name) => [name, { enumerable: true, get: () => schemaNamed(name) }]),
  ),
) as Schemas;

function schemaNamed(name: string): z.ZodType {
  if (!made.has(name)) made.set(name, SCALARS[name]?.() ?? structSchema(structNamed(name)));
  return made.get(name)!;
}

function structNamed(name: string): Struct {
  // The path holds in dist/ too, where this module is in worker/chunks/.
  const file = new URL('../sdk/builtin-schemas.json', import.meta.url);
  structs ??= JSON.parse(readFileSync(file, 'utf8')) as Record<string, Struct>;
  return structs[name]!;
}

function structSchema({ fields, required = [], defaults = {}, atomic: isAtomic }: Struct): z.ZodType {
  const shape = Object.entries(fields).map(([name, field]): [string, z.ZodType] => {
    const schema = fieldSchema(field);
    if (name in defaults) return [name, schema.default(defaults[name])];
    return [name, required.includes(name) ? schema : schema.optional()];
  });
  const object = z.object(Object.fromEntries(shape));
  return isAtomic ? object.check(atomic()) : object;
}

function fieldSchema(field: Field): z.ZodType {
  if (typeof field === 'string') return schemaNamed(field);
  if ('enum' in field) return z.enum(field.enum);
  if ('values' in field) {
    const map = z.record(z.string(), fieldSchema(field.values));
    return field.atomic ? map.check(atomic()) : map;
  }
  const list = z.array(fieldSchema(field.items) as z.ZodType<object>);
  if (field.keys) return list.check(listMap(...field.keys));
  return field.set ? list.check(listSet()) : list;
}
