// The responses about functions.

import { z } from 'zod';
import { count, inCluster, named, next, ofKey, redisProblem, time, Write } from './common.ts';

export const CandidatePage = named('CandidatePage', {
  items: z.array(z.object({ ...inCluster, ...ofKey, at: time, writes: z.array(Write), moreWrites: count })),
  total: count,
  next,
  incomplete: z
    .string()
    .nullable()
    .describe('Why writes may be missing, or be those of an earlier candidate'),
});
export type CandidatePage = z.infer<typeof CandidatePage>;

const someClusters = { count, clusters: z.array(z.string()).describe('The first 50, as TENANT/NAME') };

export const FunctionList = named('FunctionList', {
  items: z
    .array(
      z.object({
        name: z.string(),
        versions: z.array(
          z.object({
            digest: z.string(),
            role: z
              .enum(['current', 'previous', 'candidate'])
              .describe('A previous one runs while the current one has failed'),
            state: z.enum(['Running', 'Observing', 'Failed']),
            error: z.string().nullable().describe('Why it cannot be loaded. For an administrator only'),
            controllers: z.array(z.string()),
            ...someClusters,
          }),
        ),
        problems: z.array(
          z.object({
            digest: z.string(),
            reason: z.enum(['MissingCrd', 'MissingPermission']),
            message: z.string().describe('What these clusters lack'),
            ...someClusters,
          }),
        ),
      }),
    )
    .describe('The deployed functions'),
  bundled: z
    .array(
      z.object({
        name: z.string().describe('That of a bundled function, or of the file of a module'),
        controllers: z.array(z.object({ name: z.string(), version: z.string(), ...someClusters })),
        problems: z.array(
          z.object({
            message: z.string().describe('A kind that cannot be watched, and why'),
            ...someClusters,
          }),
        ),
      }),
    )
    .describe("The functions of the gateway's `--functions`"),
  redisProblem,
});
export type FunctionList = z.infer<typeof FunctionList>;
