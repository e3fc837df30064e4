// The responses that sum up the caller's part of the fleet.

import { z } from 'zod';
import { Health } from './clusters.ts';
import { count, Counts, inCluster, mode, named, ofKey, redisProblem, time } from './common.ts';

export const Verb = z.enum(['get', 'create', 'delete', 'pause', 'requeue']);
export type Verb = z.infer<typeof Verb>;

export const Identity = named('Identity', {
  user: z.string(),
  administrator: z.boolean(),
  hub: z.boolean().describe('Without a hub, nothing can be registered, removed or paused'),
  findings: z.boolean().describe('Whether a loaded function publishes findings'),
  version: z.string(),
  tenants: z
    .array(z.object({ name: z.string(), verbs: z.array(Verb) }))
    .describe('The tenants that have a cluster and that the caller may read'),
});
export type Identity = z.infer<typeof Identity>;

export const Summary = named('Summary', {
  clusters: count,
  health: z.record(Health, count),
  modes: z.record(mode, count),
  counts: Counts.nullable(),
  paused: z
    .object({ clusters: count, waiting: count.describe('Keys') })
    .nullable()
    .describe('The paused clusters in which work waits'),
  cells: z
    .array(z.object({ tenant: z.string(), name: z.string(), health: Health, mode }))
    .describe('The worst 500 clusters, worst first'),
  ageMs: count.describe('How long ago the least recently read cluster was read'),
  watchers: count.nullable(),
  workers: count.nullable(),
  redisProblem,
});
export type Summary = z.infer<typeof Summary>;

export const ControllerList = named('ControllerList', {
  items: z.array(
    z.object({
      name: z.string(),
      kind: z.string().nullable().describe('The kind that it reconciles'),
      namespaced: z.boolean().nullable(),
      version: z.string(),
      clusters: count.describe('In how many it is enabled'),
      counts: Counts.nullable(),
    }),
  ),
  redisProblem,
});
export type ControllerList = z.infer<typeof ControllerList>;

export const WorkerList = named('WorkerList', {
  items: z.array(
    z.object({
      id: z.string(),
      host: z.string(),
      version: z.string(),
      startedAt: time,
      controllers: z.array(z.string()),
      concurrency: count,
      running: count.nullable().describe('For an administrator only, since it counts every tenant'),
      runs: z.array(z.object({ ...inCluster, ...ofKey, startedAt: time })).describe('The oldest in progress'),
    }),
  ),
});
export type WorkerList = z.infer<typeof WorkerList>;

const percentile = z.number().nullable().describe('Null without a run');

export const Series = named('Series', {
  stepSeconds: count,
  complete: z.boolean().describe("False, with no points, while a large fleet's hour is still being read"),
  points: z
    .array(
      z.object({
        time,
        due: count.nullable().describe('Queue depth. Null where it was not sampled'),
        runs: count,
        failures: count,
        waitP50Ms: percentile,
        waitP99Ms: percentile,
        runP50Ms: percentile,
        runP99Ms: percentile,
      }),
    )
    .describe('Evenly spaced, oldest first. The step that is under way is left out'),
});
export type Series = z.infer<typeof Series>;

export const BoardSession = named('BoardSession', {
  url: z.string().describe('The path to open, with the cookie that was set'),
  expiresAt: time,
});
export type BoardSession = z.infer<typeof BoardSession>;
