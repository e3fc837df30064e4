// Compares an installed CRD with its definition.
import { isDeepStrictEqual } from 'node:util';
import type { CustomResourceDefinition } from './builtin.ts';
import type { CrdVersion } from './crd.ts';
import type { JsonSchema } from './markers.ts';

/** Keywords that do not affect behaviour, or whose schemas are compared separately. */
const SKIPPED_KEYWORDS = [
  'description',
  'title',
  'example',
  'externalDocs',
  'properties',
  'items',
  'additionalProperties',
];
const UNORDERED = ['required', 'enum', 'shortNames', 'categories'];
const MAX_VALUE_LENGTH = 100;

export interface CrdDifference {
  /** Such as `v1 spec.size`. */
  path: string;
  /** Such as `v1 spec.size: missing`. */
  text: string;
  /** Whether the installed CRD stores something there that the wanted one has no place for. */
  prunes: boolean;
}

/**
 * How an installed CRD differs from the wanted one. Descriptions, metadata and conversion settings are not compared, so
 * an empty list means that the API server treats objects alike.
 */
export function crdDifferences(
  wanted: CustomResourceDefinition,
  installed: CustomResourceDefinition,
): CrdDifference[] {
  const [want, have] = [wanted.spec, installed.spec];
  const byName = (versions: CrdVersion[]): Record<string, CrdVersion> =>
    Object.fromEntries(versions.map((version) => [version.name, version]));
  return [
    ...settingDifferences(
      'CRD',
      { group: want.group, scope: want.scope, ...want.names },
      { group: have.group, scope: have.scope, ...have.names },
    ),
    ...memberDifferences(byName(want.versions), byName(have.versions), (name) => name, versionDifferences),
  ];
}

function difference(path: string, problem: string, prunes = false): CrdDifference {
  return { path, text: `${path}: ${problem}`, prunes };
}

function versionSettings(version: CrdVersion): object {
  const { schema: _schema, subresources, additionalPrinterColumns: columns, ...rest } = version;
  return {
    ...rest,
    'status subresource': subresources?.status !== undefined,
    'scale subresource': subresources?.scale,
    columns: columns?.map(({ name, type, jsonPath, priority = 0 }) => [name, type, jsonPath, priority]),
  };
}

function versionDifferences(name: string, wanted: CrdVersion, installed: CrdVersion): CrdDifference[] {
  const root = ({ schema }: CrdVersion): JsonSchema => (schema?.openAPIV3Schema ?? {}) as JsonSchema;
  return [
    ...settingDifferences(name, versionSettings(wanted), versionSettings(installed)),
    ...schemaDifferences(`${name} `, root(wanted), root(installed)),
  ];
}

/** The path of a root schema is its version and a space, so that a field's path reads `v1 spec.size`. */
function schemaDifferences(path: string, wanted: JsonSchema, installed: JsonSchema): CrdDifference[] {
  const isRoot = path.endsWith(' ');
  const keywords = (node: JsonSchema): object =>
    Object.fromEntries(Object.entries(node).filter(([keyword]) => !SKIPPED_KEYWORDS.includes(keyword)));
  const children = ({ properties, items, additionalProperties }: JsonSchema): Record<string, JsonSchema> => ({
    // The API server knows these three whether or not a schema lists them.
    ...(isRoot && { apiVersion: { type: 'string' }, kind: { type: 'string' }, metadata: { type: 'object' } }),
    ...properties,
    ...(items && { '[]': items }),
    ...(additionalProperties && { '*': additionalProperties }),
  });
  const pathOf = (name: string): string => (isRoot || name === '[]' ? path + name : `${path}.${name}`);
  return [
    ...settingDifferences(path.trimEnd(), keywords(wanted), keywords(installed)),
    ...memberDifferences(children(wanted), children(installed), pathOf, schemaDifferences),
  ];
}

function memberDifferences<T>(
  wanted: Record<string, T>,
  installed: Record<string, T>,
  pathOf: (name: string) => string,
  compare: (path: string, wanted: T, installed: T) => CrdDifference[],
): CrdDifference[] {
  return Object.keys({ ...wanted, ...installed }).flatMap((name) => {
    if (!Object.hasOwn(installed, name)) return difference(pathOf(name), 'missing');
    if (!Object.hasOwn(wanted, name)) return difference(pathOf(name), 'not in the definition', true);
    return compare(pathOf(name), wanted[name]!, installed[name]!);
  });
}

function settingDifferences(path: string, wanted: object, installed: object): CrdDifference[] {
  return Object.keys({ ...wanted, ...installed }).flatMap((name) => {
    const [want, have] = [wanted, installed].map((settings) => normalised(name, Reflect.get(settings, name)));
    if (isDeepStrictEqual(want, have)) return [];
    const prunes = name === 'x-kubernetes-preserve-unknown-fields' && have === true;
    return difference(path, `${name} is ${show(have)}, should be ${show(want)}`, prunes);
  });
}

/** The API server leaves out false and empty settings, but keeps such a default. */
function normalised(name: string, value: unknown): unknown {
  if (value === undefined) return undefined;
  const json: unknown = JSON.parse(JSON.stringify(value));
  if (name === 'default') return json;
  if (json === false || (Array.isArray(json) && json.length === 0)) return undefined;
  if (!Array.isArray(json) || !UNORDERED.includes(name)) return json;
  return json.sort((a, b) => (String(a) < String(b) ? -1 : 1));
}

function show(value: unknown): string {
  const text = JSON.stringify(value) ?? 'unset';
  return text.length > MAX_VALUE_LENGTH ? `${text.slice(0, MAX_VALUE_LENGTH)}…` : text;
}
