// Checks a CRD that no API server may have seen, and keeps what decides the types of its objects.
import { z } from 'zod';
import type { ResourceType } from '../../../infra/kube/types.ts';
import { fieldOf, isMapping } from '../../../infra/primitives/json.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { CustomResourceDefinition } from '../../sdk/builtin.ts';
import { defineKind } from '../../sdk/kind.ts';

/** The deepest CRDs in use have about 25 levels. */
const MAX_DEPTH = 100;

export interface Crd {
  /** `PLURAL.GROUP`. */
  name: string;
  group: string;
  kind: string;
  /** Those that are served, with the one that kubectl prefers first. */
  versions: Version[];
}

export interface Version {
  type: ResourceType;
  schema: Schema;
  /** The warning, if the version is deprecated. */
  deprecation?: string;
}

export interface Schema {
  type?: 'array' | 'boolean' | 'integer' | 'number' | 'object' | 'string' | 'int-or-string';
  description?: string;
  default?: unknown;
  enum?: unknown[];
  nullable: boolean;
  /** Whether fields that the schema does not name are kept. */
  open: boolean;
  /** Whether it is a whole Kubernetes object. */
  embedded: boolean;
  fields: { name: string; required: boolean; schema: Schema }[];
  items?: Schema;
  /** The values of a map. */
  values?: Schema;
}

// The API server reads null as unset.
const flag = z.boolean().nullish();
const text = z.string().nullish();
const list = z.array(z.unknown()).nullish();
/** Unlike `z.record`, this keeps a key named `__proto__`. */
const mapping = z.custom<Record<string, unknown>>(isMapping, 'Invalid input: expected object');

const DEFINITION = z.object({
  apiVersion: z.literal(
    CustomResourceDefinition.apiVersion,
    `must be ${CustomResourceDefinition.apiVersion}, the only one since Kubernetes 1.22`,
  ),
  spec: z.object({
    group: z.string().min(1),
    scope: z.enum(['Namespaced', 'Cluster']),
    names: z.object({ kind: z.string(), plural: z.string() }),
    versions: z.array(
      z.object({
        name: z.string(),
        served: flag,
        deprecated: flag,
        deprecationWarning: text,
        schema: z.object({ openAPIV3Schema: mapping }),
      }),
    ),
  }),
});

/** One level of a schema. */
const NODE = z.object({
  type: z.enum(['array', 'boolean', 'integer', 'number', 'object', 'string', '']).nullish(),
  description: text,
  default: z.unknown().optional(),
  enum: list,
  allOf: z.array(z.object({ enum: list })).nullish(),
  nullable: flag,
  required: z.array(z.string()).nullish(),
  properties: mapping.nullish(),
  items: mapping.nullish(),
  additionalProperties: z.union([z.boolean(), mapping]).nullish(),
  $ref: z.null('a CRD cannot have references').optional(),
  'x-kubernetes-embedded-resource': flag,
  'x-kubernetes-int-or-string': flag,
  'x-kubernetes-preserve-unknown-fields': flag,
});

/** Throws with the CRD's name and the path of what is wrong. */
export function parseCrd(object: unknown): Crd {
  try {
    const { group, scope, names, versions } = check(DEFINITION, object, '').spec;
    const served = versions
      .filter((version) => version.served)
      .sort((a, b) => byPriority(a.name, b.name))
      .map(({ name: version, schema, deprecated, deprecationWarning }): Version => {
        const type = { group, version, ...names, namespaced: scope === 'Namespaced' };
        // What the module would throw as it loads is thrown now.
        defineKind(type);
        return {
          type,
          schema: parseSchema(schema.openAPIV3Schema, version, 0),
          ...(deprecated && { deprecation: deprecationWarning ?? '' }),
        };
      });
    return { name: `${names.plural}.${group}`, group, kind: names.kind, versions: served };
  } catch (cause) {
    const name = fieldOf(fieldOf(object, 'metadata'), 'name');
    throw new Error(`CRD ${typeof name === 'string' ? name : 'with no name'}: ${messageOf(cause)}`, {
      cause,
    });
  }
}

function parseSchema(value: unknown, path: string, depth: number): Schema {
  if (depth > MAX_DEPTH) throw new Error(`${path.slice(0, 60)}…: nested more than ${MAX_DEPTH} levels deep`);
  const node = check(NODE, value, path);
  const { items, additionalProperties: values } = node;
  const properties = node.properties ?? {};
  const required = new Set(node.required);
  return {
    type: node['x-kubernetes-int-or-string'] ? 'int-or-string' : node.type || undefined,
    description: node.description ?? undefined,
    default: node.default ?? undefined,
    // A nullable enum has its values in `allOf`.
    enum: node.enum ?? node.allOf?.find((part) => part.enum)?.enum ?? undefined,
    nullable: node.nullable === true,
    open: node['x-kubernetes-preserve-unknown-fields'] === true || values === true,
    embedded: node['x-kubernetes-embedded-resource'] === true,
    // They are sorted as the API server sorts them, so that a file and the cluster give the same module.
    fields: Object.keys(properties)
      .sort()
      .map((name) => ({
        name,
        required: required.has(name),
        schema: parseSchema(properties[name], `${path}.${name}`, depth + 1),
      })),
    ...(items && { items: parseSchema(items, `${path}[]`, depth + 1) }),
    ...(isMapping(values) && { values: parseSchema(values, `${path}.*`, depth + 1) }),
  };
}

function check<T>(schema: z.ZodType<T>, value: unknown, path: string): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const issue = error.issues[0]!;
  throw new Error([path, issue.path.join('.'), issue.message].filter(Boolean).join(': '));
}

/** Kubernetes' order: stable, beta, alpha, each from the highest number down, and then any other name. */
function byPriority(a: string, b: string): number {
  const [first, second] = [rankOf(a), rankOf(b)];
  return second.map((part, index) => part - first[index]!).find(Boolean) ?? a.localeCompare(b, 'en');
}

function rankOf(version: string): number[] {
  const [, major, stage = 'stable', minor = 0] = /^v(\d+)(?:(alpha|beta)(\d+))?$/.exec(version) ?? [];
  return major ? [['alpha', 'beta', 'stable'].indexOf(stage), Number(major), Number(minor)] : [-1, 0, 0];
}
