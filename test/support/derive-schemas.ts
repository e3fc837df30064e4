// Derives worker/sdk/builtin-schemas.json from an API server's OpenAPI v3 documents. `npm run schemas` writes it.
import type { Admin } from './admin.ts';

const DOCUMENTS = ['api/v1', 'apis/apps/v1', 'apis/batch/v1'];

/** The API server checks these values, though its document does not list them. */
const ENUMS = { 'LabelSelectorRequirement.operator': ['DoesNotExist', 'Exists', 'In', 'NotIn'] };

/** The document calls these required, though the API server fills them in. */
const DEFAULTS = { PodFailurePolicyOnPodConditionsPattern: { status: 'True' } };

const shortName = (name: string) => name.split('.').at(-1)!;

export const referenceOf = (node: any): string | undefined => {
  const reference = (node.allOf?.[0] ?? node).$ref;
  return reference && shortName(reference);
};

/** Every type of the documents, by its name without the package. */
export async function openApiTypes(admin: Admin): Promise<Record<string, any>> {
  const documents = await Promise.all(DOCUMENTS.map((path) => admin.request('GET', `/openapi/v3/${path}`)));
  const types = documents.flatMap(({ components }) => Object.entries(components.schemas));
  return Object.fromEntries(types.map(([name, type]) => [shortName(name), type]));
}

/**
 * The text of the file, with a line for each root and each type inside one. Descriptions are left out, since they would
 * make a CRD too large for `kubectl apply`. So are defaults, which the object that is made from a template gets anyway,
 * except those of a list's keys, without which a CRD is refused.
 */
export function deriveSchemas(types: Record<string, any>, roots: string[]): string {
  const structs = new Map<string, any>();

  function visit(name: string) {
    const { properties, required, 'x-kubernetes-map-type': mapType } = types[name];
    if (!properties || structs.has(name)) return name;
    const fields = Object.entries(properties).map(([field, node]: [string, any]) => {
      const values = ENUMS[`${name}.${field}`] ?? node.enum;
      if (!values) return [field, fieldOf(node)];
      // Go reads an empty string as unset, as in a toleration's `effect: ""`.
      return [field, { enum: required?.includes(field) ? values : [...new Set([...values, ''])] }];
    });
    const atomic = mapType === 'atomic' || undefined;
    structs.set(name, { fields: Object.fromEntries(fields), required, defaults: DEFAULTS[name], atomic });
    return name;
  }

  function fieldOf(node: any) {
    if (referenceOf(node)) return visit(referenceOf(node)!);
    if (node.enum) return { enum: node.enum };
    if (node.additionalProperties) {
      const atomic = node['x-kubernetes-map-type'] === 'atomic' || undefined;
      return { values: fieldOf(node.additionalProperties), atomic };
    }
    if (!node.items) return node.format ?? node.type;
    const [items, keys] = [fieldOf(node.items), node['x-kubernetes-list-map-keys']];
    for (const key of keys ?? []) {
      if (types[items].required?.includes(key)) continue;
      const struct = structs.get(items);
      struct.defaults = { ...struct.defaults, [key]: types[items].properties[key].default };
    }
    return { items, keys, set: node['x-kubernetes-list-type'] === 'set' || undefined };
  }

  roots.forEach(visit);
  const lines = [...structs.keys()].sort().map((name) => `"${name}":${JSON.stringify(structs.get(name))}`);
  return `{\n${lines.join(',\n')}\n}\n`;
}
