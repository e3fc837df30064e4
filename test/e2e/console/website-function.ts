// What the console has to show: each Website keeps a ConfigMap and a Service, or fails as its spec says.
import { setTimeout as delay } from 'node:timers/promises';
import {
  ConfigMap,
  defineController,
  defineResource,
  Service,
  SEVERITIES,
  TerminalError,
  z,
} from 'longshore';

export const Website = defineResource({
  group: 'test.longshore.dev',
  version: 'v1',
  kind: 'Website',
  spec: z.object({
    release: z.string().default('1'),
    /** Milliseconds that a run takes. */
    wait: z.number().optional(),
    /** The messages of an error that is retried, and of one that is not. */
    error: z.string().optional(),
    invalid: z.string().optional(),
    /** The message of `Ready=False`. */
    unready: z.string().optional(),
    /** What it publishes as its findings. */
    parts: z
      .array(
        z.object({
          name: z.string(),
          image: z.string().optional(),
          error: z.string().optional(),
          pending: z.boolean().optional(),
          uncovered: z.string().optional(),
          findings: z.array(
            z.object({
              id: z.string(),
              severity: z.enum(SEVERITIES),
              detail: z.string(),
              remedy: z.string().optional(),
              aliases: z.array(z.string()).optional(),
            }),
          ),
        }),
      )
      .optional(),
  }),
  status: z.object({ release: z.string() }),
});

export default defineController({
  name: 'website',
  for: Website,
  owns: [ConfigMap, Service],
  findings: true,
  async reconcile({ metadata: { name }, spec }, ctx) {
    if (spec.wait) await delay(spec.wait, undefined, { signal: ctx.signal });
    if (spec.invalid) throw new TerminalError(spec.invalid);
    if (spec.error) throw new Error(spec.error);
    ctx.publishFindings({ subject: { kind: Website, name }, parts: spec.parts ?? [] });
    await ctx.apply(ConfigMap.of({ metadata: { name }, data: { release: spec.release } }));
    await ctx.apply(Service.of({ metadata: { name }, spec: { clusterIP: 'None', selector: { app: name } } }));
    const ready = { type: 'Ready', status: false, reason: 'CertificatePending', message: spec.unready };
    return { status: { release: spec.release }, ...(spec.unready && { conditions: [ready] }) };
  },
});
