// Translates a zod schema into a CRD's structural schema: first its type, then its checks and patterns. Whatever the
// API server could not enforce is refused, and never dropped.
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type JsonSchema, markerKeywords } from './markers.ts';

type Schema = z.core.$ZodType;
/** Converts a schema inside the current one. The path defaults to the current one's. */
type ConvertInner = (schema: Schema, path?: string) => JsonSchema;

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
  return convert(schema, path, []);
}

/** `ancestors` are the schemas around this one. */
function convert(schema: Schema, path: string, ancestors: Schema[]): JsonSchema {
  if (!(schema instanceof z.core.$ZodType))
    fail(path, 'this is not a zod schema. Write z.object({ ... }), z.string() or the like.');
  if (ancestors.includes(schema))
    fail(path, 'a CRD cannot be recursive. Use z.unknown() for the nested part.');
  const node = nodeOfType(schema, path, (inner, at = path) => convert(inner, at, [...ancestors, schema]));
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

function nodeOfType(schema: Schema, path: string, inner: ConvertInner): JsonSchema {
  const { def } = (schema as z.core.$ZodTypes)._zod;
  if ('coerce' in def && def.coerce) fail(path, 'the API server does not coerce values. Remove z.coerce.');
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
      return enumNode([...(schema._zod.values ?? [])], path);
    case 'template_literal':
      return { type: 'string', pattern: goPattern(schema._zod.pattern!, path) };
    case 'array':
      return { type: 'array', items: inner(def.element, `${path}[]`) };
    case 'object':
      return objectNode(def, path, inner);
    case 'record':
      return recordNode(def, path, inner);
    case 'union':
      return unionNode(def, path, inner);
    case 'optional':
    case 'nonoptional':
    case 'readonly':
      return inner(def.innerType);
    case 'nullable':
      return nullable(inner(def.innerType));
    case 'default':
    case 'prefault':
      return { ...inner(def.innerType), default: defaultOf(def, path) };
    case 'lazy':
      return inner(def.getter());
    default:
      return fail(path, `a CRD has no ${def.type}. ${ALTERNATIVES[def.type] ?? 'Use a JSON type.'}`);
  }
}

function objectNode(
  { shape, catchall }: z.core.$ZodObjectDef,
  path: string,
  inner: ConvertInner,
): JsonSchema {
  const fields = Object.entries(shape);
  const node: JsonSchema = { type: 'object' };
  if (fields.length > 0) {
    node.properties = Object.fromEntries(
      fields.map(([name, field]) => [name, inner(field, path ? `${path}.${name}` : name)]),
    );
  }
  const required = fields
    .filter(([name, field]) => !field._zod.optin && node.properties?.[name]?.default === undefined)
    .map(([name]) => name);
  if (required.length > 0) node.required = required;
  if (!catchall || catchall._zod.def.type === 'never') return node;
  const others = inner(catchall, `${path}.*`);
  if (isAnything(others)) return { ...node, [PRESERVE]: true };
  if (fields.length === 0) return { ...node, additionalProperties: others };
  return fail(path, 'a CRD cannot mix named fields with a typed catchall. Move the rest into a z.record().');
}

function recordNode(def: z.core.$ZodRecordDef, path: string, inner: ConvertInner): JsonSchema {
  const names = def.keyType._zod.values;
  if (names || ('partial' in def && def.partial && def.keyType._zod.def.type !== 'string')) {
    const value = 'partial' in def && def.partial ? z.optional(def.valueType) : def.valueType;
    const shape = Object.fromEntries([...(names ?? [])].map((name) => [String(name), value]));
    return objectNode({ type: 'object', shape }, path, inner);
  }
  const { description: _description, ...key } = inner(def.keyType);
  if (!isDeepStrictEqual(key, { type: 'string' })) {
    fail(path, "a CRD cannot check a record's keys. Use z.string(), with cel('self.all(key, ...)').");
  }
  const values = inner(def.valueType, `${path}.*`);
  return {
    type: 'object',
    ...(isAnything(values) ? { [PRESERVE]: true } : { additionalProperties: values }),
  };
}

function unionNode({ options }: z.core.$ZodUnionDef, path: string, inner: ConvertInner): JsonSchema {
  const present = options.filter((option) => option._zod.def.type !== 'null');
  const nodes = present.map((option) => inner(option));
  const node = nodes.length === 1 ? nodes[0]! : alternativesNode(nodes, path);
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

type ZodCheck = z.core.$ZodChecks['_zod']['def'];
type StringFormat = z.core.$ZodCheckStringFormatDef;
type FormatOptions = Partial<Omit<z.core.$ZodURLDef, 'format'> & Omit<z.core.$ZodISODateTimeDef, 'format'>>;

/** Zod's string formats that the API server knows, by its name for them. It ignores a format that it does not know. */
const FORMATS: Record<string, string> = {
  base64: 'byte',
  date: 'date',
  datetime: 'date-time',
  email: 'email',
  hostname: 'hostname',
  ipv4: 'ipv4',
  ipv6: 'ipv6',
  url: 'uri',
  uuid: 'uuid',
};

/** Formats whose pattern in zod is missing, only a first filter, or beyond Go. The API server's check stands in. */
const FORMAT_ALONE = ['base64', 'email', 'hostname', 'ipv6', 'url'];

/** Formats that zod checks in code, and the API server not at all. */
const UNENFORCEABLE = ['base64url', 'credit_card', 'iban', 'jwt'];

/** The API server does not check the range that a format implies. */
const NUMBER_FORMATS: Record<z.core.$ZodNumberFormats, JsonSchema> = {
  safeint: { type: 'integer', format: 'int64' },
  int32: { type: 'integer', format: 'int32', minimum: -(2 ** 31), maximum: 2 ** 31 - 1 },
  uint32: { type: 'integer', format: 'int64', minimum: 0, maximum: 2 ** 32 - 1 },
  float32: { format: 'float' },
  float64: { format: 'double' },
};

/** Adds the keywords for a zod schema's checks to its node. Throws for one that the API server cannot enforce. */
function addChecks(node: JsonSchema, schema: z.core.$ZodType, path: string): void {
  const { def } = schema._zod;
  // A schema such as z.int() or z.email() is its own first check.
  const checks = [...('check' in def ? [def] : []), ...(def.checks ?? []).map((check) => check._zod.def)];
  for (const check of checks as ZodCheck[]) {
    const keywords = markerKeywords(check);
    if (keywords) addKeywords(node, keywords);
    else addCheck(node, check, path);
  }
}

/** Sets keywords on a node. CEL rules add up. */
export function addKeywords(node: JsonSchema, keywords: JsonSchema): void {
  const rules = [node, keywords].flatMap((part) => part['x-kubernetes-validations'] ?? []);
  Object.assign(node, structuredClone(keywords), rules.length > 0 && { 'x-kubernetes-validations': rules });
}

function addCheck(node: JsonSchema, check: ZodCheck, path: string): void {
  switch (check.check) {
    case 'greater_than':
      return addBound(node, 'minimum', Number(check.value), check.inclusive);
    case 'less_than':
      return addBound(node, 'maximum', Number(check.value), check.inclusive);
    case 'multiple_of':
      return addAlso(node, 'multipleOf', Math.abs(Number(check.value)));
    case 'number_format':
      return addNumberFormat(node, check.format);
    case 'min_length':
      return addLength(node, 'min', check.minimum);
    case 'max_length':
      return addLength(node, 'max', check.maximum);
    case 'length_equals':
      addLength(node, 'min', check.length);
      return addLength(node, 'max', check.length);
    case 'string_format':
      return addStringFormat(node, check, path);
    case 'overwrite':
      return fail(
        path,
        'the API server does not rewrite values, as trim() or toLowerCase() would. Refuse them with regex().',
      );
    default:
      // These two carry a description or metadata, and check nothing.
      if (['describe', 'meta'].includes(check.check)) return;
      return fail(
        path,
        `the API server cannot run a refinement. Write it in CEL: .check(cel('self...', 'message')).`,
      );
  }
}

function addBound(node: JsonSchema, side: 'minimum' | 'maximum', value: number, inclusive: boolean): void {
  const exclusive = side === 'minimum' ? 'exclusiveMinimum' : 'exclusiveMaximum';
  const present = node[side] ?? (side === 'minimum' ? -Infinity : Infinity);
  const tighter = side === 'minimum' ? value > present : value < present;
  if (!Number.isFinite(value) || !(tighter || (value === present && !inclusive))) return;
  node[side] = value;
  if (inclusive) delete node[exclusive];
  else node[exclusive] = true;
}

function addLength(node: JsonSchema, side: 'min' | 'max', length: number): void {
  const keyword = `${side}${node.type === 'array' ? 'Items' : 'Length'}` as const;
  node[keyword] = Math[side === 'min' ? 'max' : 'min'](length, node[keyword] ?? length);
}

function addNumberFormat(node: JsonSchema, name: z.core.$ZodNumberFormats): void {
  const { minimum, maximum, ...keywords } = NUMBER_FORMATS[name];
  if (node.format !== 'int32') Object.assign(node, keywords);
  if (minimum !== undefined) addBound(node, 'minimum', minimum, true);
  if (maximum !== undefined) addBound(node, 'maximum', maximum, true);
}

function addStringFormat(node: JsonSchema, check: StringFormat, path: string): void {
  const { format, pattern } = check;
  const options = check as FormatOptions;
  if (format === 'url' && (options.hostname || options.protocol || options.normalize)) {
    return fail(path, 'the API server has no options for a URL. Use z.url() with regex() or cel().');
  }
  // z.stringFormat and z.email({ pattern }) bring a check of their own, whatever the format is called.
  const custom =
    ('fn' in check && format !== 'hostname') || (format === 'email' && pattern !== z.regexes.email);
  const alone = !custom && FORMAT_ALONE.includes(format);
  if (UNENFORCEABLE.includes(format) || !(alone || pattern)) {
    return fail(path, `the API server cannot check the format "${format}". Use regex() or cel().`);
  }
  // A time without a zone or without seconds is no RFC 3339 date-time.
  const known = custom || options.local || options.precision === -1 ? undefined : FORMATS[format];
  if (known) addAlso(node, 'format', known);
  if (pattern && !alone) addAlso(node, 'pattern', goPattern(pattern, path));
}

/** A node holds one of each keyword, so a second goes into `allOf`. */
function addAlso<K extends 'pattern' | 'format' | 'multipleOf'>(
  node: JsonSchema,
  keyword: K,
  value: JsonSchema[K],
): void {
  if (node[keyword] === undefined) node[keyword] = value;
  else (node.allOf ??= []).push({ [keyword]: value });
}

/** An escape, the start of a special group, a counted repeat, an empty class, or one character. */
const TOKEN = /\\u\{\w+\}|\\u[\da-fA-F]{4}|\\[pP]\{[^}]*\}|\\.|\(\?<?[=!]|\{\d+(?:,\d*)?\}|\[\^?\]|./gsu;
const MAX_REPEAT = 1000;

/** The same regular expression in the syntax of Go, which runs it in the API server. */
function goPattern({ source, flags }: RegExp, path: string): string {
  function refuse(what: string): never {
    const problem = `the API server's regular expressions have no ${what}, as in /${source}/.`;
    fail(path, `${problem} Rewrite it, or use cel().`);
  }

  if (/[vy]/.test(flags)) refuse('v or y flag');
  let inClass = false;
  const pattern = source.replace(TOKEN, (token) => {
    if (/^\\u./.test(token)) return `\\x{${token.replace(/^\\u|[{}]/g, '')}}`;
    if (/^\\[pP]\{/.test(token)) return token.replace(/\{\w+=/, '{');
    if (/^\\[1-9k]/.test(token)) refuse('backreferences');
    if (/^\\[a-zA-Z]/.test(token) && !/[bBdDfnrsStvwWx]/.test(token)) refuse(`escape ${token}`);
    if (inClass) {
      inClass = !token.endsWith(']') || token === '\\]';
      return token.startsWith('[') ? `\\${token}` : token;
    }
    if (token === '[]' || token === '[^]') refuse('empty classes');
    if (token.startsWith('(?')) refuse('lookahead or lookbehind');
    if (token.startsWith('{') && token.match(/\d+/g)?.some((count) => Number(count) > MAX_REPEAT)) {
      refuse(`repeats above ${MAX_REPEAT}`);
    }
    inClass = token === '[';
    return token;
  });
  const modes = flags.replace(/[^ims]/g, '');
  return modes ? `(?${modes})${pattern}` : pattern;
}
