import { z } from 'zod';
import { type JsonSchema, markerKeywords } from './markers.ts';
import { goPattern } from './schema-pattern.ts';

type Check = z.core.$ZodChecks['_zod']['def'];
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
export function addChecks(node: JsonSchema, schema: z.core.$ZodType, path: string): void {
  const { def } = schema._zod;
  // A schema such as z.int() or z.email() is its own first check.
  const checks = [...('check' in def ? [def] : []), ...(def.checks ?? []).map((check) => check._zod.def)];
  for (const check of checks as Check[]) {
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

function addCheck(node: JsonSchema, check: Check, path: string): void {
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
      throw new TypeError(
        `${path}: the API server does not rewrite values, as trim() or toLowerCase() would. Refuse them with regex().`,
      );
    default:
      // These two carry a description or metadata, and check nothing.
      if (['describe', 'meta'].includes(check.check)) return;
      throw new TypeError(
        `${path}: the API server cannot run a refinement. Write it in CEL: .check(cel('self...', 'message')).`,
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
    throw new TypeError(
      `${path}: the API server has no options for a URL. Use z.url() with regex() or cel().`,
    );
  }
  // z.stringFormat and z.email({ pattern }) bring a check of their own, whatever the format is called.
  const custom =
    ('fn' in check && format !== 'hostname') || (format === 'email' && pattern !== z.regexes.email);
  const alone = !custom && FORMAT_ALONE.includes(format);
  if (UNENFORCEABLE.includes(format) || !(alone || pattern)) {
    throw new TypeError(`${path}: the API server cannot check the format "${format}". Use regex() or cel().`);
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
