import { z } from 'zod';
import { CustomResourceDefinition } from './builtin.ts';
import type { VersionHooks } from './hooks.ts';
import type { JsonSchema } from './markers.ts';
import type { PrinterColumn, ResourceNames, ScalePaths, VersionDefinition } from './resource-definition.ts';
import { addKeywords } from './schema-checks.ts';
import { structuralSchema } from './schema.ts';

export type CrdVersion = CustomResourceDefinition['spec']['versions'][number];

/** Without the patterns and lengths of metav1.Condition: a long error message must not cost the status write. */
const STANDARD_STATUS: Record<string, JsonSchema> = {
  conditions: {
    type: 'array',
    description: 'The latest observations of the state, one of each type.',
    'x-kubernetes-list-type': 'map',
    'x-kubernetes-list-map-keys': ['type'],
    items: {
      type: 'object',
      required: ['type', 'status', 'reason', 'message', 'lastTransitionTime'],
      properties: {
        type: { type: 'string' },
        status: { type: 'string', enum: ['True', 'False', 'Unknown'] },
        reason: { type: 'string' },
        message: { type: 'string' },
        lastTransitionTime: { type: 'string', format: 'date-time' },
        observedGeneration: { type: 'integer', format: 'int64' },
      },
    },
  },
  observedGeneration: {
    type: 'integer',
    format: 'int64',
    description: 'The metadata.generation that this status describes.',
  },
};

const READY: PrinterColumn = { name: 'Ready', jsonPath: '.status.conditions[?(@.type=="Ready")].status' };
const AGE: PrinterColumn = { name: 'Age', jsonPath: '.metadata.creationTimestamp', type: 'date' };

export function buildCrd(
  { group, scope, kind, plural, singular, shortNames, categories }: Required<ResourceNames>,
  storage: VersionDefinition & VersionHooks,
  others: (VersionDefinition & VersionHooks)[],
): CustomResourceDefinition {
  const versions = [storage, ...others].map((definition) => {
    try {
      const version = buildVersion(definition, definition === storage);
      if (definition !== storage && !definition.convert)
        checkStorable(rootSchema(definition), rootSchema(storage), '');
      return version;
    } catch (cause) {
      throw new TypeError(`Resource ${kind} ${definition.version}: ${(cause as Error).message}`, { cause });
    }
  });
  const names = {
    kind,
    listKind: `${kind}List`,
    plural,
    singular,
    ...(shortNames.length > 0 && { shortNames }),
    ...(categories.length > 0 && { categories }),
  };
  return CustomResourceDefinition.of({
    metadata: { name: `${plural}.${group}` },
    spec: { group, names, scope, versions },
  });
}

function buildVersion(definition: VersionDefinition, storage: boolean): CrdVersion {
  const { version, status, scale, deprecated, served = true } = definition;
  const root = rootSchema(definition);
  const columns = columnsOf(definition, root);
  const subresources = {
    ...(status && { status: {} }),
    ...(scale && { scale: scaleOf(scale === true ? {} : scale, root) }),
  };
  return {
    name: version,
    served,
    storage,
    ...(deprecated && { deprecated: true }),
    ...(deprecated && deprecated !== true && { deprecationWarning: deprecated }),
    ...(columns.length > 0 && { additionalPrinterColumns: columns }),
    ...((status || scale) && { subresources }),
    schema: { openAPIV3Schema: root },
  };
}

function rootSchema({
  spec,
  status,
  fields = z.object({}),
  description,
  rules,
}: VersionDefinition): JsonSchema {
  const root = structuralSchema(fields);
  root.properties = {
    apiVersion: { type: 'string' },
    kind: { type: 'string' },
    metadata: { type: 'object' },
    ...root.properties,
  };
  if (spec) {
    const node = (root.properties.spec = structuralSchema(spec, 'spec'));
    if (!spec._zod.optin) {
      // Either way a reader finds a spec. A rule might refuse an empty one, and with it the CRD.
      const mayBeEmpty = node.type === 'object' && !node.required && !node['x-kubernetes-validations'];
      if (mayBeEmpty) node.default = {};
      else root.required = [...(root.required ?? []), 'spec'];
    }
  }
  if (status) {
    const { required: _required, ...node } = structuralSchema(status, 'status');
    root.properties.status = { ...node, properties: { ...node.properties, ...STANDARD_STATUS } };
  }
  addKeywords(root, {
    ...(description && { description }),
    ...(rules?.length && { 'x-kubernetes-validations': rules }),
  });
  return root;
}

function columnsOf(
  { status, columns = [] }: VersionDefinition,
  root: JsonSchema,
): NonNullable<CrdVersion['additionalPrinterColumns']> {
  if (!status && columns.length === 0) return [];
  const unlessGiven = (column: PrinterColumn): PrinterColumn[] =>
    columns.some(({ name }) => name.toLowerCase() === column.name.toLowerCase()) ? [] : [column];
  return [...(status ? unlessGiven(READY) : []), ...columns, ...unlessGiven(AGE)].map((column) => {
    const field = fieldAt(root, column.jsonPath, `column "${column.name}"`);
    const scalar = ['integer', 'number', 'boolean'].find((type) => type === field?.type) ?? 'string';
    return { ...column, type: column.type ?? (field?.format === 'date-time' ? 'date' : scalar) };
  });
}

function scaleOf(paths: ScalePaths, root: JsonSchema): NonNullable<CrdVersion['subresources']>['scale'] {
  const scale = { specReplicasPath: '.spec.replicas', statusReplicasPath: '.status.replicas', ...paths };
  for (const [option, path] of Object.entries(scale)) {
    const wanted = option === 'labelSelectorPath' ? 'string' : 'integer';
    const type = fieldAt(root, path, `scale.${option}`)?.type ?? wanted;
    if (type !== wanted)
      throw new TypeError(`scale.${option}: ${path} must be of type ${wanted}, not ${type}.`);
  }
  return scale;
}

/** The schema at a JSONPath, or undefined where that cannot be told. The API server accepts a path to nothing. */
function fieldAt(root: JsonSchema, jsonPath: string, user: string): JsonSchema | undefined {
  if (!jsonPath.startsWith('.')) throw new TypeError(`${user}: the path ${jsonPath} must start with a dot.`);
  if (!/^(\.[\w-]+)+$/.test(jsonPath) || jsonPath.startsWith('.metadata.')) return undefined;
  let node = root;
  for (const name of jsonPath.slice(1).split('.')) {
    const field = node.properties?.[name] ?? node.additionalProperties;
    if (!field && node['x-kubernetes-preserve-unknown-fields']) return undefined;
    if (!field) throw new TypeError(`${user}: the schema has no field ${jsonPath}.`);
    node = field;
  }
  return node;
}

/** With no conversion, the API server changes only `apiVersion`, and silently drops what storage has no field for. */
function checkStorable(node: JsonSchema, stored: JsonSchema | undefined, path: string): void {
  if (stored?.['x-kubernetes-preserve-unknown-fields'] && !stored.type) return;
  if (!stored || stored.type !== node.type) {
    throw new TypeError(
      `${path}: the storage version has no field of this name and type to keep it in. Give this version a convert.`,
    );
  }
  if (node.items) checkStorable(node.items, stored.items, `${path}[]`);
  const fields = Object.entries(node.properties ?? {});
  if (node.additionalProperties) fields.push(['*', node.additionalProperties]);
  for (const [name, field] of fields) {
    const counterpart = stored.properties?.[name] ?? stored.additionalProperties;
    if (!counterpart && stored['x-kubernetes-preserve-unknown-fields']) continue;
    checkStorable(field, counterpart, path ? `${path}.${name}` : name);
  }
}
