import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { isMapping } from '../../../infra/kube/fields.ts';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { conversionPath } from '../../manifests/webhooks.ts';
import type { Conversion, Converted, HookContext } from '../../sdk/hooks.ts';
import type { JsonSchema } from '../../sdk/markers.ts';
import type { Resource } from '../../sdk/resource.ts';
import { type Endpoint, parseReview } from './review.ts';

/** A review can hold a whole list. */
const MOST_BYTES = 64 * 2 ** 20;
const TIMEOUT_MS = 25_000;
const REVIEW = { apiVersion: 'apiextensions.k8s.io/v1', kind: 'ConversionReview' } as const;
const EMPTY: Record<string, unknown> = {
  string: '',
  integer: 0,
  number: 0,
  boolean: false,
  array: [],
  object: {},
};

type Versioned = KubeObject & { status?: { conditions?: unknown; observedGeneration?: unknown } };

interface Version {
  apiVersion: string;
  schema: JsonSchema;
  convert: Conversion | undefined;
}

export function conversionEndpoint(resource: Resource): Endpoint {
  const schemas = new Map(
    resource.crd().spec.versions.map(({ name, schema }) => [name, schema?.openAPIV3Schema]),
  );
  const versions = resource.hooks.map(({ version, convert }): Version => ({
    apiVersion: `${resource.group}/${version}`,
    schema: schemas.get(version) as JsonSchema,
    convert,
  }));
  const versionOf = (name: string): Version => versions.find(({ apiVersion }) => apiVersion === name)!;
  const known = z.enum(versions.map(({ apiVersion }) => apiVersion));
  const schema = z.object({
    apiVersion: z.literal(REVIEW.apiVersion),
    kind: z.literal(REVIEW.kind),
    request: z.object({
      uid: z.string(),
      desiredAPIVersion: known,
      objects: z.array(
        z.object({
          apiVersion: known,
          kind: z.literal(resource.kind),
          metadata: z.object({ name: z.string().optional() }).optional(),
        }),
      ),
    }),
  });

  async function convert(object: Versioned, to: Version, ctx: HookContext): Promise<Versioned> {
    const [from, storage] = [versionOf(object.apiVersion), versions[0]!];
    if (from === to) return object;
    const stored = await hop(
      object,
      from,
      storage,
      from.convert && ((input) => from.convert!.toStorage(input, ctx)),
    );
    return hop(stored, storage, to, to.convert && ((input) => to.convert!.fromStorage(input, ctx)));
  }

  return {
    path: conversionPath(resource),
    timeout: TIMEOUT_MS,
    mostBytes: MOST_BYTES,
    async answer(body, ctx) {
      const { uid, desiredAPIVersion, objects } = parseReview(body, schema, REVIEW.kind).request;
      const convertedObjects: Versioned[] = [];
      for (const sent of objects) {
        const object = { metadata: {}, ...sent } as Versioned;
        ctx.signal.throwIfAborted();
        try {
          convertedObjects.push(await convert(object, versionOf(desiredAPIVersion), ctx));
        } catch (error) {
          const key = [object.metadata.namespace, object.metadata.name].filter(Boolean).join('/');
          const message = `${resource.kind} ${key} cannot be converted to ${desiredAPIVersion}: ${messageOf(error)}`;
          ctx.log.error({ error: message }, 'A webhook failed');
          return {
            result: 'error',
            body: { ...REVIEW, response: { uid, result: { status: 'Failure', message } } },
          };
        }
      }
      return {
        result: 'converted',
        body: { ...REVIEW, response: { uid, result: { status: 'Success' }, convertedObjects } },
      };
    },
  };
}

async function hop(
  object: Versioned,
  from: Version,
  { apiVersion }: Version,
  call: ((input: KubeObject) => Converted<Versioned> | Promise<Converted<Versioned>>) | undefined,
): Promise<Versioned> {
  if (!call) return { ...object, apiVersion };
  let fields: Converted<Versioned>;
  try {
    fields = await call(structuredClone(object));
  } catch (error) {
    // To find what an apply removes, the API server converts the object with that manager's fields taken out.
    const filled = withRequired(object, from.schema) as Versioned;
    if (isDeepStrictEqual(filled, object)) throw error;
    fields = await call(structuredClone(filled));
  }
  if (!isMapping(fields as unknown)) throw new TypeError("convert must return the other version's fields");

  const metadata = { ...object.metadata };
  for (const part of ['labels', 'annotations'] as const) {
    if (!fields.metadata?.[part]) continue;
    const merged = Object.entries({ ...metadata[part], ...fields.metadata[part] });
    metadata[part] = Object.fromEntries(
      merged.filter((entry): entry is [string, string] => entry[1] !== undefined),
    );
  }
  const { conditions, observedGeneration } = object.status ?? {};
  const status = fields.status ? { ...fields.status, conditions, observedGeneration } : object.status;
  return { ...fields, apiVersion, kind: object.kind, metadata, ...(status && { status }) };
}

/** A copy in which every missing field that the schema requires has its default, or is empty. */
function withRequired(value: unknown, schema: JsonSchema): unknown {
  const { items, properties = {}, additionalProperties, required = [] } = schema;
  if (Array.isArray(value)) return items ? value.map((item) => withRequired(item, items)) : value;
  if (!isMapping(value)) return value;
  const blanks = Object.entries(properties)
    .filter(([name, field]) => required.includes(name) || field.default !== undefined)
    .map(([name, field]): [string, unknown] => [name, field.default ?? EMPTY[field.type ?? 'string']]);
  return Object.fromEntries(
    Object.entries({ ...Object.fromEntries(blanks), ...value }).map(([name, member]) => {
      const field = Object.hasOwn(properties, name) ? properties[name] : additionalProperties;
      return [name, field ? withRequired(member, field) : member];
    }),
  );
}
