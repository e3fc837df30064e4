// JSON as the API server reads and writes it. Kubernetes has 64-bit integers, which `JSON.parse` rounds, and accepts
// nesting that overflows `JSON.stringify`. Every object from or for a cluster goes through these two functions.

/** No integer of fewer than 16 digits is rounded. With the digits first and spelt out, V8 searches five times faster. */
const LONG_NUMBER = new RegExp(String.raw`${'\\d'.repeat(16)}(?<=(?:^|[:,[])\s*-?\d{16})`);
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|[-\d][-+.\deE]*/g;

/** A deeper value might overflow the stack, or contain itself. */
const MAX_COPIED_LEVELS = 100;

type JsonNode = Record<string, unknown>;

const isNode = (value: unknown): value is JsonNode => typeof value === 'object' && value !== null;
const isRounded = (token: string): boolean => /^-?\d{16,19}$/.test(token) && String(Number(token)) !== token;

/** `JSON.parse`, except that an integer of up to 19 digits which a number would change becomes a bigint. */
export function decodeJson(text: string): unknown {
  const root: JsonNode = { value: JSON.parse(text) };
  if (!LONG_NUMBER.test(text)) return root.value;
  const quoted = text.replace(STRING_OR_NUMBER, (token) => (isRounded(token) ? `"${token}"` : token));
  if (quoted.length === text.length) return root.value;
  const pending: [rounded: JsonNode, exact: JsonNode][] = [[root, { value: JSON.parse(quoted) }]];
  for (const [rounded, exact] of pending) {
    for (const [name, value] of Object.entries(exact)) {
      if (isNode(value)) pending.push([rounded[name] as JsonNode, value]);
      else if (typeof value !== typeof rounded[name]) rounded[name] = BigInt(value as string);
    }
  }
  return root.value;
}

/** `JSON.stringify`, except that it writes a bigint as an integer, and takes any depth. */
export function encodeJson(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch {
    return encodeWithoutRecursion(value);
  }
}

function encodeWithoutRecursion(root: unknown): string {
  const open: { node: JsonNode; rest: Iterator<[string | number, unknown]>; comma: string }[] = [];
  const ancestors = new Set<JsonNode>();

  function begin(given: unknown): string | undefined {
    const value = isNode(given) && typeof given.toJSON === 'function' ? (given.toJSON() as unknown) : given;
    if (!isNode(value)) return typeof value === 'bigint' ? String(value) : JSON.stringify(value);
    if (ancestors.has(value)) throw new TypeError('A value that contains itself cannot be written as JSON');
    ancestors.add(value);
    const isList = Array.isArray(value);
    open.push({ node: value, rest: isList ? value.entries() : Object.entries(value).values(), comma: '' });
    return isList ? '[' : '{';
  }

  let text = begin(root)!;
  for (let parent; (parent = open.at(-1));) {
    const isList = Array.isArray(parent.node);
    const next = parent.rest.next();
    if (next.done) {
      text += isList ? ']' : '}';
      ancestors.delete(open.pop()!.node);
      continue;
    }
    const [name, value] = next.value;
    const start = begin(value) ?? (isList ? 'null' : undefined);
    if (start === undefined) continue;
    text += isList ? parent.comma + start : `${parent.comma}${JSON.stringify(name)}:${start}`;
    parent.comma = ',';
  }
  return text;
}

/** A copy as the API server would receive it: no `undefined`, and dates as text. */
export function asSent<T>(value: T): T {
  return copyOf(value, MAX_COPIED_LEVELS) as T;
}

/** Plain data is copied directly, which is several times faster. Whatever JSON may change goes through its text. */
function copyOf(value: unknown, levels: number): unknown {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null || value === undefined)
    return value;
  if (Number.isFinite(value)) return value || 0;
  if (levels === 0 || !isPlain(value)) return (decodeJson(encodeJson({ value })) as JsonNode).value;
  if (Array.isArray(value)) return [...(value as unknown[])].map((item) => copyOf(item, levels - 1) ?? null);
  const copy: JsonNode = {};
  for (const name of Object.keys(value)) {
    const field = copyOf(value[name], levels - 1);
    if (field !== undefined) setField(copy, name, field);
  }
  return copy;
}

function isPlain(value: unknown): value is JsonNode {
  if (!isNode(value) || value.toJSON) return false;
  return Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
}

/** Whether two decoded values are equal, whatever the order of their fields. */
export function isSameJson(a: unknown, b: unknown): boolean {
  if (a === b || !isNode(a) || !isNode(b)) return Object.is(a, b);
  if (Array.isArray(a))
    return Array.isArray(b) && a.length === b.length && a.every((item, i) => isSameJson(item, b[i]));
  const names = Object.keys(a);
  return (
    !Array.isArray(b) &&
    names.length === Object.keys(b).length &&
    names.every((name) => Object.hasOwn(b, name) && isSameJson(a[name], b[name]))
  );
}

/** Undefined for text that is not JSON. The parser's own error would quote the text, which may be a secret. */
export function parseJson(text: string): unknown {
  try {
    return decodeJson(text);
  } catch {
    return undefined;
  }
}

/** A JSON object, as opposed to a list, a scalar or null. */
export function isMapping(value: unknown): value is Record<string, unknown> {
  return isNode(value) && !Array.isArray(value);
}

/** Objects from a cluster can have any name as a field, `constructor` included. */
export function fieldOf(fields: unknown, name: string): unknown {
  return isMapping(fields) && Object.hasOwn(fields, name) ? fields[name] : undefined;
}

/** An assignment to `__proto__` would set the prototype instead. */
export function setField(fields: Record<string, unknown>, name: string, value: unknown): void {
  if (name !== '__proto__') fields[name] = value;
  else Object.defineProperty(fields, name, { value, writable: true, enumerable: true, configurable: true });
}
