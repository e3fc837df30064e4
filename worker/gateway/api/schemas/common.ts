// What the bodies of the API's responses share. Each body is checked against its handler by its type, and listed in the
// OpenAPI document under its name, so names and descriptions are public. The console and the command line import only
// the types.

import { z } from 'zod';
import type { ClusterRef } from '../../../model/cluster.ts';
import { parseKey } from '../../../model/key.ts';

/** The names under which the OpenAPI document lists the schemas. */
export const components = z.registry<{ id: string }>();

export function named<Shape extends z.ZodRawShape>(id: string, shape: Shape): z.ZodObject<Shape> {
  const schema = z.object(shape);
  components.add(schema, { id });
  return schema;
}

export const count = z.int().min(0);
export const time = z.iso.datetime();
export const mode = z.enum(['active', 'paused', 'observe']);
export const labels = z.record(z.string(), z.string());
export const inCluster = { tenant: z.string(), cluster: z.string() };
export const ofKey = {
  controller: z.string(),
  namespace: z.string().nullable().describe('Null for a cluster-scoped object'),
  name: z.string(),
};
export const redisProblem = z
  .string()
  .nullable()
  .describe('Why Redis cannot be read. What it holds is then null');

export function isoTime(epochMs: number): string {
  return new Date(epochMs).toISOString();
}

export function optionalTime(epochMs: number | undefined): string | null {
  return epochMs === undefined ? null : isoTime(epochMs);
}

export function clusterFields({ tenant, name }: ClusterRef): z.infer<z.ZodObject<typeof inCluster>> {
  return { tenant, cluster: name };
}

export function keyFields(controller: string, key: string): z.infer<z.ZodObject<typeof ofKey>> {
  const { namespace = null, name } = parseKey(key);
  return { controller, namespace, name };
}

export const Problem = named('Problem', {
  error: z.string().describe('The cause, for a person'),
  code: z.string(),
});
export type Problem = z.infer<typeof Problem>;

export const Counts = named('Counts', {
  due: count.describe('Keys that need a worker now'),
  pending: count,
  queued: count,
  running: count,
  delayed: count,
  failing: count,
  notReady: count.describe('Objects whose conditions say so, apart from those whose key is failing'),
  progressing: count.describe('Objects that are only in progress, likewise'),
});
export type Counts = z.infer<typeof Counts>;

export const next = z.string().nullable().describe('The `cursor` of the next page. Null on the last');

export const Write = named('Write', {
  action: z.enum(['create', 'update', 'status', 'delete', 'event', 'call']),
  kind: z.string(),
  namespace: z.string().nullable(),
  name: z.string(),
  fields: z.array(z.string()).describe('The paths that an update changes, never their values'),
  request: z
    .string()
    .optional()
    .describe('Of a call to a Service, the method and the path without its query'),
  cluster: z.string().nullable().describe('Set when it is another than that of the run'),
});
export type Write = z.infer<typeof Write>;

export const OpenApiDocument = z
  .record(z.string(), z.unknown())
  .register(components, { id: 'OpenApiDocument' });
