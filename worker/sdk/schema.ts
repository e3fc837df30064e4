import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { JsonSchema } from './markers.ts';
import { addChecks, addKeywords } from './schema-checks.ts';
import { goPattern } from './schema-pattern.ts';

type Schema = z.core.$ZodType;

/** Where a schema is: its field's path, and the schemas around it. */
interface Place {
  path: string;
  ancestors: readonly Schema[];
}

const PRESERVE = 'x-kubernetes-preserve-unknown-fields';
const ANYTHING: JsonSchema = { [PRESERVE]: true, nullable: true };
const ONE_OBJECT = 'Use one object with optional fields, and cel() to say which go together.';

const ALTERNATIVES: Partial<Record<Schema['_zod']['def']['type'], string>> = {
  bigint: 'Use z.int().',
  catch: 'The API server refuses a bad value and never replaces it. Use default() for a missing one.',
  custom: 'Use z.unknown() to accept anything, with cel() for rules.',
  date: 'Use z.iso.datetime(), which is a string.',
  intersection: 'Join objects with extend().',
  map: 'Use z.record().',
  pipe: 'Objects are read as stored, with no transform. Convert the value in reconcile.',
  set: 'Use z.array(...).check(listSet()).',
  transform: 'Objects are read as stored. Convert the value in reconcile.',
  tuple: 'Use z.array() or z.object().',
};

/**
 * The structural schema that has the API server enforce a zod schema. What it could not enforce throws a
 * `TypeError` that starts with the field's path. (z.toJSONSchema drops refinements silently, and is not structural.)
 */
export function structuralSchema(schema: Schema, path = ''): JsonSchema {
  return convert(schema, { path, ancestors: [] });
}

function convert(schema: Schema, { path, ancestors }: Place): JsonSchema {
  if (!(schema instanceof z.core.$ZodType))
    fail(path, 'this is not a zod schema. Write z.object({ ... }), z.string() or the like.');
  if (ancestors.includes(schema))
    fail(path, 'a CRD cannot be recursive. Use z.unknown() for the nested part.');
  const node = nodeOfType(schema, { path, ancestors: [...ancestors, schema] });
  addChecks(node, schema, path);
  const { description, title, ...metadata } = z.globalRegistry.get(schema) ?? {};
  const extensions = Object.entries(metadata).filter(([name]) => name.startsWith('x-kubernetes-'));
  addKeywords(node, {
    ...(title && { title }),
    ...(description && { description }),
    ...Object.fromEntries(extensions),
  });
  checkMarkers(node, path);
  return node;
}

function nodeOfType(schema: Schema, place: Place): JsonSchema {
  const { def } = (schema as z.core.$ZodTypes)._zod;
  if ('coerce' in def && def.coerce)
    fail(place.path, 'the API server does not coerce values. Remove z.coerce.');
  switch (def.type) {
    case 'string':
    case 'number':
    case 'boolean':
      return { type: def.type };
    case 'any':
    case 'unknown':
      return { ...ANYTHING };
    case 'enum':
    case 'literal':
      return enumNode([...(schema._zod.values ?? [])], place.path);
    case 'template_literal':
      return { type: 'string', pattern: goPattern(schema._zod.pattern!, place.path) };
    case 'array':
      return { type: 'array', items: convert(def.element, { ...place, path: `${place.path}[]` }) };
    case 'object':
      return objectNode(def, place);
    case 'record':
      return recordNode(def, place);
    case 'union':
      return unionNode(def, place);
    case 'optional':
    case 'nonoptional':
    case 'readonly':
      return convert(def.innerType, place);
    case 'nullable':
      return nullable(convert(def.innerType, place));
    case 'default':
    case 'prefault':
      return { ...convert(def.innerType, place), default: defaultOf(def, place.path) };
    case 'lazy':
      return convert(def.getter(), place);
    default:
      return fail(place.path, `a CRD has no ${def.type}. ${ALTERNATIVES[def.type] ?? 'Use a JSON type.'}`);
  }
}

function objectNode({ shape, catchall }: z.core.$ZodObjectDef, place: Place): JsonSchema {
  const fields = Object.entries(shape);
  const node: JsonSchema = { type: 'object' };
  if (fields.length > 0) {
    node.properties = Object.fromEntries(
      fields.map(([name, field]) => [
        name,
        convert(field, { ...place, path: place.path ? `${place.path}.${name}` : name }),
      ]),
    );
  }
  const required = fields
    .filter(([name, field]) => !field._zod.optin && node.properties?.[name]?.default === undefined)
    .map(([name]) => name);
  if (required.length > 0) node.required = required;
  if (!catchall || catchall._zod.def.type === 'never') return node;
  const others = convert(catchall, { ...place, path: `${place.path}.*` });
  if (isAnything(others)) return { ...node, [PRESERVE]: true };
  if (fields.length === 0) return { ...node, additionalProperties: others };
  return fail(
    place.path,
    'a CRD cannot mix named fields with a typed catchall. Move the rest into a z.record().',
  );
}

function recordNode(def: z.core.$ZodRecordDef, place: Place): JsonSchema {
  const names = def.keyType._zod.values;
  if (names || ('partial' in def && def.partial && def.keyType._zod.def.type !== 'string')) {
    const value = 'partial' in def && def.partial ? z.optional(def.valueType) : def.valueType;
    const shape = Object.fromEntries([...(names ?? [])].map((name) => [String(name), value]));
    return objectNode({ type: 'object', shape }, place);
  }
  const { description: _description, ...key } = convert(def.keyType, place);
  if (!isDeepStrictEqual(key, { type: 'string' })) {
    fail(place.path, "a CRD cannot check a record's keys. Use z.string(), with cel('self.all(key, ...)').");
  }
  const values = convert(def.valueType, { ...place, path: `${place.path}.*` });
  return {
    type: 'object',
    ...(isAnything(values) ? { [PRESERVE]: true } : { additionalProperties: values }),
  };
}

function unionNode({ options }: z.core.$ZodUnionDef, place: Place): JsonSchema {
  const present = options.filter((option) => option._zod.def.type !== 'null');
  const nodes = present.map((option) => convert(option, place));
  const node = nodes.length === 1 ? nodes[0]! : alternativesNode(nodes, place.path);
  return present.length < options.length ? nullable(node) : node;
}

function alternativesNode(nodes: JsonSchema[], path: string): JsonSchema {
  const plain = ['type', 'enum', 'description'];
  const types = [...new Set(nodes.map(({ type }) => type))].sort((a = '', b = '') => a.localeCompare(b));
  if (types.join() === 'integer,string' && nodes.length === 2) return intOrStringNode(nodes, path);
  if (nodes.every((node) => node.enum && Object.keys(node).every((keyword) => plain.includes(keyword)))) {
    return enumNode(
      nodes.flatMap((node) => node.enum ?? []),
      path,
    );
  }
  const advice = types.includes('object') ? ONE_OBJECT : 'Use z.enum(), intOrString() or z.unknown().';
  return fail(path, `a field of a CRD has one type, so it cannot be this union. ${advice}`);
}

/** Bounds apply to numbers alone and patterns to strings alone, so both sides' keywords can share the node. */
function intOrStringNode(nodes: JsonSchema[], path: string): JsonSchema {
  const node: JsonSchema = {
    'x-kubernetes-int-or-string': true,
    anyOf: [{ type: 'integer' }, { type: 'string' }],
  };
  for (const { type: _type, format, ...keywords } of nodes) {
    const shared = ['enum', 'allOf', 'x-kubernetes-validations'].some((keyword) => keyword in keywords);
    if (shared || (format && format !== 'int64')) {
      fail(path, 'the sides of an int-or-string take only bounds and one pattern. Put cel() on the union.');
    }
    Object.assign(node, keywords);
  }
  return node;
}

function enumNode(given: unknown[], path: string): JsonSchema {
  const values = [...new Set(given)].filter((value) => value !== null);
  const type = typeof values[0];
  if (!['string', 'number', 'boolean'].includes(type) || values.some((value) => typeof value !== type)) {
    fail(path, 'the values of an enum must be all strings, all numbers or all booleans.');
  }
  const node = { type: values.every(Number.isInteger) ? 'integer' : type, enum: values };
  return given.includes(null) ? nullable(node) : node;
}

/** The API server refuses null beside an `enum`, even one that lists it, but skips `allOf` for null. */
function nullable({ enum: values, ...node }: JsonSchema): JsonSchema {
  return { ...node, nullable: true, ...(values && { allOf: [...(node.allOf ?? []), { enum: values }] }) };
}

function defaultOf(def: z.core.$ZodDefaultDef | z.core.$ZodPrefaultDef, path: string): unknown {
  // A getter, which calls the function if the default is one.
  const [value, again] = [def.defaultValue, def.defaultValue];
  if (!isDeepStrictEqual(value, again)) fail(path, 'the default of a CRD is one fixed value.');
  const issue = z.safeParse(def.innerType, value).error?.issues[0];
  if (issue) fail([path, ...issue.path].join('.'), `the default is not valid: ${issue.message}`);
  return value;
}

function checkMarkers(node: JsonSchema, path: string): void {
  const { type, items } = node;
  const listType = node['x-kubernetes-list-type'];
  if (listType && type !== 'array') fail(path, 'listMap() and listSet() are for arrays.');
  if ((node['x-kubernetes-map-type'] || node['x-kubernetes-embedded-resource']) && type !== 'object') {
    fail(path, 'atomic() and embeddedResource() are for objects.');
  }
  if (listType === 'set' && items?.type === 'object' && items['x-kubernetes-map-type'] !== 'atomic') {
    fail(path, 'the objects of a listSet() must be atomic(). To tell them apart by a field, use listMap().');
  }
  for (const key of node['x-kubernetes-list-map-keys'] ?? []) {
    const field = items?.properties?.[key];
    if (!field) fail(path, `the items have no field "${key}" for listMap().`);
    const present = items?.required?.includes(key) || field.default !== undefined;
    if (!present || field.nullable || field.type === 'object' || field.type === 'array') {
      fail(`${path}[].${key}`, 'a key of listMap() must be a scalar that is required or has a default.');
    }
  }
}

function isAnything(node: JsonSchema): boolean {
  return isDeepStrictEqual(node, ANYTHING);
}

function fail(path: string, problem: string): never {
  throw new TypeError(`${path}: ${problem}`);
}
