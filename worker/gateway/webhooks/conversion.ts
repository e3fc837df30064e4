import { setImmediate as nextTurn } from 'node:timers/promises';
import { z } from 'zod';
import { asSent, encodeJson, isMapping } from '../../../infra/primitives/json.ts';
import type { KubeObject } from '../../../infra/kube/types.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import { conversionPath } from '../../manifests/webhooks.ts';
import type { Conversion, Converted, HookContext } from '../../sdk/hooks.ts';
import type { JsonSchema } from '../../sdk/markers.ts';
import type { Resource } from '../../sdk/resource.ts';
import { missingRequired, withRequired } from './required.ts';
import { type Endpoint, listOf, parseReview } from './review.ts';

/** A review can hold a whole list. */
const MOST_BYTES = 64 * 2 ** 20;
const MOST_OBJECTS = 200_000;
const TIMEOUT_MS = 25_000;
/** How long a list may keep timers, probes and other requests waiting. */
const TURN_MS = 5;
const REVIEW = { apiVersion: 'apiextensions.k8s.io/v1', kind: 'ConversionReview' } as const;

type Versioned = KubeObject & { status?: { conditions?: unknown; observedGeneration?: unknown } };

interface Version {
  apiVersion: string;
  schema: JsonSchema;
  convert: Conversion | undefined;
}

export function conversionEndpoint(resource: Resource): Endpoint {
  const versions = versionsOf(resource);
  const known = z.enum(versions.map(({ apiVersion }) => apiVersion));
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
      // Each is encoded by itself, so that a deep one or one with a bigint slows down no other.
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
          converted.push(encodeJson(await convert(versions, object, desiredAPIVersion, ctx)));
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

/**
 * For the storage version's `mutate`, the API server converts a write there and back before it checks the schema.
 * The result finds the required fields that a write lacks and that this trip would make up.
 */
export function inventedFieldsOf(
  resource: Resource,
): (object: KubeObject, ctx: HookContext) => Promise<string[]> {
  const versions = versionsOf(resource);
  return async (object, ctx) => {
    const { apiVersion, schema } = versionOf(versions, object.apiVersion);
    const missing = missingRequired(object, schema);
    if (missing.length === 0) return [];
    try {
      const stored = await convert(versions, object, versions[0]!.apiVersion, ctx);
      const stillMissing = new Set(missingRequired(await convert(versions, stored, apiVersion, ctx), schema));
      return missing.filter((field) => !stillMissing.has(field));
    } catch {
      return missing;
    }
  };
}

/** The storage version comes first. */
function versionsOf(resource: Resource): Version[] {
  const schemas = new Map(
    resource.crd().spec.versions.map(({ name, schema }) => [name, schema?.openAPIV3Schema]),
  );
  return resource.hooks.map((hooks) => ({
    apiVersion: `${resource.group}/${hooks.version}`,
    schema: schemas.get(hooks.version) as JsonSchema,
    convert: hooks.convert,
  }));
}

function versionOf(versions: Version[], name: string): Version {
  return versions.find(({ apiVersion }) => apiVersion === name)!;
}

async function convert(
  versions: Version[],
  object: Versioned,
  apiVersion: string,
  ctx: HookContext,
): Promise<Versioned> {
  const [from, storage, to] = [
    versionOf(versions, object.apiVersion),
    versions[0]!,
    versionOf(versions, apiVersion),
  ];
  if (from === to) return object;
  const stored = await hop(
    object,
    from,
    storage,
    from.convert && ((input) => from.convert!.toStorage(input, ctx)),
  );
  return hop(stored, storage, to, to.convert && ((input) => to.convert!.fromStorage(input, ctx)));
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
    fields = await call(asSent(object));
  } catch (error) {
    // To find what an apply removes, the API server converts the object with that manager's fields taken out.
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
