// The responses about clusters.

import { z } from 'zod';
import { count, Counts, labels, mode, named, next, ofKey, redisProblem, time } from './common.ts';

export const Health = z
  .enum(['healthy', 'syncing', 'degraded', 'unreachable', 'refused', 'unknown'])
  .describe(
    'degraded: an object is not ready, a stream or a key fails, a run is stuck, keys cannot run, or it is over quota. refused: the registration is unusable. unknown: Redis is down',
  );
export type Health = z.infer<typeof Health>;

const Amounts = named('Amounts', {
  bytes: count.describe('Of Redis'),
  keys: count.describe('That are not idle'),
  withheld: count.describe('Keys with writes that observe mode has withheld'),
});
const usage = z.object({ used: Amounts, limit: Amounts });

export const Cluster = named('Cluster', {
  tenant: z.string(),
  name: z.string(),
  source: z.enum(['kubeconfig', 'longshore', 'capi', 'argocd']),
  server: z.string().nullable(),
  agent: z
    .object({
      joined: z.boolean().describe('Whether the join token has been spent'),
      connected: count
        .nullable()
        .describe('Agents with a tunnel to the gateway that answers. Null if it takes none'),
    })
    .nullable()
    .describe('Null for a cluster that is dialled directly'),
  hub: z.boolean(),
  labels,
  namespaces: z.array(z.string()).nullable().describe('Null for all'),
  mode,
  withheld: z
    .object({
      keys: count.describe('With writes that observe mode has held back'),
      incomplete: z.string().nullable().describe('Why there may be more'),
    })
    .nullable()
    .describe('What going active would send. Null if it is active, or is known to have been until its pause'),
  health: Health,
  problem: z.string().nullable().describe('The first thing that is amiss'),
  breaker: z
    .enum(['closed', 'open', 'half-open'])
    .nullable()
    .describe('While it is open, runs are held back, and `problem` says why'),
  streams: z
    .object({
      total: count,
      synced: count,
      problems: z.array(z.object({ stream: z.string(), problem: z.string() })).describe('At most 20'),
    })
    .nullable(),
  stuck: z
    .object({
      total: count,
      runs: z.array(z.object({ ...ofKey, startedAt: time })).describe('The oldest 50'),
    })
    .nullable()
    .describe(
      "Runs that have written nothing for 15 s, and are past their controller's own timeout if it has one",
    ),
  webhooks: z
    .object({ registered: z.boolean(), problem: z.string().nullable().describe('What is amiss') })
    .nullable()
    .describe(
      "Whether a member's API server calls the webhooks. Null for the hub, and where none is enabled",
    ),
  quota: z
    .object({
      exceeded: z.boolean().describe('It is stopped and its data is discarded, and `problem` says why'),
      cluster: usage,
      tenant: usage.describe("With what the tenant's other clusters have reserved"),
    })
    .nullable()
    .describe('Null for a cluster without a quota'),
  counts: Counts.nullable(),
  lanes: z
    .array(z.object({ controller: z.string(), counts: Counts, resyncing: z.boolean() }))
    .nullable()
    .describe('One for each controller that is enabled in it'),
});
export type Cluster = z.infer<typeof Cluster>;

export const RegisteredCluster = named('RegisteredCluster', {
  ...Cluster.shape,
  join: z
    .object({
      manifest: z.string().describe('YAML with the join token, which is stored nowhere and not shown again'),
      fileName: z.string().describe('Under which `command` expects the manifest'),
      command: z.string(),
      expiresAt: time.describe('Of the join token'),
      warnings: z.array(z.string()),
    })
    .nullable()
    .describe('What to apply in a cluster that is registered with `agent`'),
});
export type RegisteredCluster = z.infer<typeof RegisteredCluster>;

export const ClusterList = named('ClusterList', {
  items: z.array(Cluster),
  total: count.describe('That match, on all pages'),
  next,
  redisProblem,
});
export type ClusterList = z.infer<typeof ClusterList>;
