// Answers a ConversionReview with a resource's `convert` functions. Every conversion goes through the storage
// version. A function can change an object's fields, labels and annotations, but not its other metadata or its
// conditions.

import { setImmediate as nextTurn } from 'node:timers/promises';
import { z } from 'zod';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { asSent, encodeJson, isMapping } from '../../../infra/primitives/json.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { conversionPath } from '../../manifests/webhooks.ts';
import type { Conversion, Converted, HookContext } from '../../sdk/hooks.ts';
import type { JsonSchema } from '../../sdk/markers.ts';
import type { Resource } from '../../sdk/resource.ts';
import { listOf, parseReview, type WebhookEndpoint } from './review.ts';

/** A review can hold a whole list. */
const MOST_BYTES = 64 * 2 ** 20;
const MOST_OBJECTS = 200_000;
const TIMEOUT_MS = 25_000;
/** How long a list may keep timers, probes and other requests waiting. */
const TURN_MS = 5;
const REVIEW = { apiVersion: 'apiextensions.k8s.io/v1', kind: 'ConversionReview' } as const;

type Versioned = KubeObject & { status?: { conditions?: unknown; observedGeneration?: unknown } };

interface ServedVersion {
  apiVersion: string;
  schema: JsonSchema;
  convert: Conversion | undefined;
}

export function conversionEndpoint(resource: Resource): WebhookEndpoint {
  const converter = new Converter(resource);
  const known = z.enum(converter.versions.map(({ apiVersion }) => apiVersion));
  const schema = z.object({
    apiVersion: z.literal(REVIEW.apiVersion),
    kind: z.literal(REVIEW.kind),
    request: z.object({
      uid: z.string(),
      desiredAPIVersion: known,
      objects: listOf(
        z.object({
          apiVersion: known,
          kind: z.literal(resource.kind),
          metadata: z.object({ name: z.string().optional() }).optional(),
        }),
        MOST_OBJECTS,
      ),
    }),
  });

  return {
    path: conversionPath(resource),
    timeout: TIMEOUT_MS,
    mostBytes: MOST_BYTES,
    async answer(body, ctx) {
      const { uid, desiredAPIVersion, objects } = parseReview(body, schema, REVIEW.kind).request;
      // Each object is encoded by itself, so that a deep one or one with a bigint slows down no other.
      const converted: string[] = [];
      let turnEndsAt = performance.now() + TURN_MS;
      for (const sent of objects) {
        if (performance.now() > turnEndsAt) {
          await nextTurn();
          turnEndsAt = performance.now() + TURN_MS;
        }
        const object = { metadata: {}, ...sent } as Versioned;
        ctx.signal.throwIfAborted();
        try {
          converted.push(encodeJson(await converter.convert(object, desiredAPIVersion, ctx)));
        } catch (error) {
          const key = [object.metadata.namespace, object.metadata.name].filter(Boolean).join('/');
          const message = `${resource.kind} ${key} cannot be converted to ${desiredAPIVersion}: ${messageOf(error)}`;
          ctx.log.error({ error: message }, 'A webhook failed');
          return {
            result: 'error',
            json: encodeJson({ ...REVIEW, response: { uid, result: { status: 'Failure', message } } }),
          };
        }
      }
      const head = encodeJson({ ...REVIEW, response: { uid, result: { status: 'Success' } } }).slice(0, -2);
      return { result: 'converted', json: `${head},"convertedObjects":[${converted.join()}]}}` };
    },
  };
}

export class Converter {
  /** The storage version comes first. */
  readonly versions: ServedVersion[];

  constructor(resource: Resource) {
    const { versions } = resource.crd().spec;
    this.versions = resource.hooks.map(({ version, convert }) => ({
      apiVersion: `${resource.group}/${version}`,
      schema: versions.find(({ name }) => name === version)?.schema?.openAPIV3Schema as JsonSchema,
      convert,
    }));
  }

  async convert(object: Versioned, apiVersion: string, ctx: HookContext): Promise<Versioned> {
    const [from, storage, to] = [
      this.versionOf(object.apiVersion),
      this.versions[0]!,
      this.versionOf(apiVersion),
    ];
    if (from === to) return object;
    const stored = await hop(
      object,
      from,
      storage,
      from.convert && ((it) => from.convert!.toStorage(it, ctx)),
    );
    return hop(stored, storage, to, to.convert && ((it) => to.convert!.fromStorage(it, ctx)));
  }

  /**
   * For the storage version's `mutate`, the API server converts a write there and back before it checks the schema.
   * This finds the required fields that a write lacks and that the round trip would make up.
   */
  async inventedFields(object: KubeObject, ctx: HookContext): Promise<string[]> {
    const { apiVersion, schema } = this.versionOf(object.apiVersion);
    const missing = missingRequired(object, schema);
    if (missing.length === 0) return [];
    try {
      const stored = await this.convert(object, this.versions[0]!.apiVersion, ctx);
      const stillMissing = new Set(missingRequired(await this.convert(stored, apiVersion, ctx), schema));
      return missing.filter((field) => !stillMissing.has(field));
    } catch {
      return missing;
    }
  }

  private versionOf(name: string): ServedVersion {
    return this.versions.find(({ apiVersion }) => apiVersion === name)!;
  }
}

/** Converts to or from the storage version. Without a function, the two versions have the same fields. */
async function hop(
  object: Versioned,
  from: ServedVersion,
  { apiVersion }: ServedVersion,
  call: ((input: KubeObject) => Converted<Versioned> | Promise<Converted<Versioned>>) | undefined,
): Promise<Versioned> {
  if (!call) return { ...object, apiVersion };
  let fields: Converted<Versioned>;
  try {
    fields = await call(asSent(object));
  } catch (error) {
    // To find what an apply removes, the API server converts the object with that manager's fields taken out.
    // So a function that throws is tried again with blanks in the required fields.
    const filled = withRequired(object, from.schema) as Versioned;
    const wasWhole = encodeJson(filled).length === encodeJson(object).length;
    if (wasWhole) throw error;
    fields = await call(asSent(filled));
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

const EMPTY: Record<string, unknown> = {
  string: '',
  integer: 0,
  number: 0,
  boolean: false,
  array: [],
  object: {},
};

/** A copy in which every missing field that the schema requires has its default, or is empty. */
function withRequired(value: unknown, schema: JsonSchema): unknown {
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
function missingRequired(value: unknown, schema: JsonSchema, path = ''): string[] {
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
