import { isMapping } from '../../../infra/primitives/json.ts';
import type { JsonSchema } from '../../sdk/markers.ts';

const EMPTY: Record<string, unknown> = {
  string: '',
  integer: 0,
  number: 0,
  boolean: false,
  array: [],
  object: {},
};

/** A copy in which every missing field that the schema requires has its default, or is empty. */
export function withRequired(value: unknown, schema: JsonSchema): unknown {
  const { items, properties = {}, required = [] } = schema;
  if (Array.isArray(value)) return items ? value.map((item) => withRequired(item, items)) : value;
  if (!isMapping(value)) return value;
  const blanks = Object.entries(properties)
    .filter(([name, field]) => required.includes(name) || field.default !== undefined)
    .map(([name, field]): [string, unknown] => [name, field.default ?? EMPTY[field.type ?? 'string']]);
  return Object.fromEntries(
    Object.entries({ ...Object.fromEntries(blanks), ...value }).map(([name, member]) => {
      const field = fieldOf(schema, name);
      return [name, field ? withRequired(member, field) : member];
    }),
  );
}

/** The paths of the required fields that are missing, such as `spec.ports[0].name`. */
export function missingRequired(value: unknown, schema: JsonSchema, path = ''): string[] {
  const { items, required = [] } = schema;
  if (Array.isArray(value))
    return items ? value.flatMap((item, index) => missingRequired(item, items, `${path}[${index}]`)) : [];
  if (!isMapping(value)) return [];
  const pathOf = (name: string): string => (path ? `${path}.${name}` : name);
  return [
    ...required.filter((name) => value[name] === undefined).map(pathOf),
    ...Object.entries(value).flatMap(([name, member]) => {
      const field = fieldOf(schema, name);
      return field ? missingRequired(member, field, pathOf(name)) : [];
    }),
  ];
}

function fieldOf(
  { properties = {}, additionalProperties }: JsonSchema,
  name: string,
): JsonSchema | undefined {
  return Object.hasOwn(properties, name) ? properties[name] : additionalProperties;
}
