// The bodies of the API's responses. Each is checked against the handlers by its type, and listed in the OpenAPI
// document under its name, so names and descriptions are public. The console and the command line import only the
// types.

import { z } from 'zod';
import type { ClusterRef } from '../../model/cluster.ts';
import { parseKey } from '../../model/key.ts';
import { SEVERITIES } from '../../sdk/severity.ts';

/** The names under which the OpenAPI document lists the schemas. */
export const components = z.registry<{ id: string }>();

function named<Shape extends z.ZodRawShape>(id: string, shape: Shape): z.ZodObject<Shape> {
  const schema = z.object(shape);
  components.add(schema, { id });
  return schema;
}

const count = z.int().min(0);
const time = z.iso.datetime();
const mode = z.enum(['active', 'paused', 'observe']);
const labels = z.record(z.string(), z.string());
const inCluster = { tenant: z.string(), cluster: z.string() };
const ofKey = {
  controller: z.string(),
  namespace: z.string().nullable().describe('Null for a cluster-scoped object'),
  name: z.string(),
};
const redisProblem = z.string().nullable().describe('Why Redis cannot be read. What it holds is then null');

export function isoTime(epochMs: number): string {
  return new Date(epochMs).toISOString();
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

export const Counts = named('Counts', {
  due: count.describe('Keys that need a worker now'),
  pending: count,
  queued: count,
  running: count,
  delayed: count,
  failing: count,
});
export type Counts = z.infer<typeof Counts>;

export const Health = z
  .enum(['healthy', 'syncing', 'degraded', 'unreachable', 'refused', 'unknown'])
  .describe(
    'degraded: a stream or a key fails, a run is stuck, keys cannot run, or it is over quota. refused: the registration is unusable. unknown: Redis is down',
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

export const ClusterList = named('ClusterList', { items: z.array(Cluster), redisProblem });
export type ClusterList = z.infer<typeof ClusterList>;

export const Summary = named('Summary', {
  clusters: count,
  health: z.record(Health, count),
  modes: z.record(mode, count),
  counts: Counts.nullable(),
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

const failure = {
  error: z.string().describe('The last one'),
  failures: count.describe('In a row'),
};

export const FailingKey = named('FailingKey', {
  ...inCluster,
  ...ofKey,
  ...failure,
  retrying: z.boolean().describe('False after a terminal error: it rests until it changes or is requeued'),
  nextRunAt: time.nullable().describe('When its backoff ends'),
});
export type FailingKey = z.infer<typeof FailingKey>;

const next = z.string().nullable().describe('The `cursor` of the next page. Null on the last');

export const FailingPage = named('FailingPage', { items: z.array(FailingKey), total: count, next });
export type FailingPage = z.infer<typeof FailingPage>;

export const Write = named('Write', {
  action: z.enum(['create', 'update', 'status', 'delete', 'event']),
  kind: z.string(),
  namespace: z.string().nullable(),
  name: z.string(),
  fields: z.array(z.string()).describe('The paths that an update changes, never their values'),
  cluster: z.string().nullable().describe('Set when it is another than that of the run'),
});
export type Write = z.infer<typeof Write>;

export const Run = named('Run', {
  startedAt: time,
  trigger: z.string().describe('The first of the causes that the run stood for'),
  worker: z.string(),
  waitedMs: z.number(),
  durationMs: z.number(),
  result: z.string(),
  error: z.string().nullable(),
  observed: z.boolean().describe('Its writes were shown and not sent'),
  writes: z.array(Write),
  moreWrites: count.describe('Writes beyond those listed'),
  repeats: count.describe('Runs just like it that came straight before, and are not listed'),
});
export type Run = z.infer<typeof Run>;

export const KeyReport = named('KeyReport', {
  ...inCluster,
  ...ofKey,
  exists: z.boolean().nullable().describe('Whether the mirror has the object. Null if it cannot tell'),
  state: z.enum(['idle', 'pending', 'queued', 'running', 'delayed']),
  nextRunAt: time.nullable().describe('When a delay ends'),
  failure: z.object(failure).nullable(),
  runs: z.array(Run).describe('The most recent ones, newest first'),
});
export type KeyReport = z.infer<typeof KeyReport>;

export const ObservedPage = named('ObservedPage', {
  items: z.array(
    z.object({
      ...ofKey,
      remote: z.boolean().describe('The key runs in another cluster, such as the hub'),
      at: time,
      writes: z.array(Write),
      moreWrites: count,
    }),
  ),
  total: count,
  next,
});
export type ObservedPage = z.infer<typeof ObservedPage>;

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
  items: z.array(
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
  ),
});
export type FunctionList = z.infer<typeof FunctionList>;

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

export const Requeued = named('Requeued', {
  clusters: count,
  keys: count.describe('Keys that were named or failing'),
  controllers: count.describe('Controllers, counted in each cluster, of which every key will run'),
  paused: count.describe('Of the clusters, those in which nothing runs until they are resumed'),
});
export type Requeued = z.infer<typeof Requeued>;

export const BoardSession = named('BoardSession', {
  url: z.string().describe('The path to open, with the cookie that was set'),
  expiresAt: time,
});
export type BoardSession = z.infer<typeof BoardSession>;

export const OpenApiDocument = z
  .record(z.string(), z.unknown())
  .register(components, { id: 'OpenApiDocument' });

const Severity = z.enum(SEVERITIES);
const Totals = z.record(Severity, count).register(components, { id: 'Totals' });
const complete = z
  .boolean()
  .describe('False while findings may be missing or old, or if nothing publishes any');
const finding = {
  id: z.string(),
  severity: Severity,
  detail: z.string(),
  remedy: z.string().describe('What to do about it. May be empty'),
  aliases: z.array(z.string()).describe('Other spellings of the id'),
};
const ofPart = {
  name: z.string().nullable().describe('Null for the whole subject'),
  image: z.string().nullable(),
};

const tally = {
  totals: Totals,
  subjects: count.describe('Clean ones included. One counts for each controller that has looked at it'),
  failed: count.describe('Subjects whose last scan failed'),
  pending: count.describe('Subjects whose first scan has not ended'),
  uncovered: count.describe('Subjects with a part in which nothing could be examined'),
  cut: count.describe('Subjects with more findings than are listed'),
};
export type FindingsTally = z.infer<z.ZodObject<typeof tally>>;

export const FindingsSummary = named('FindingsSummary', {
  complete,
  ...tally,
  controllers: z.array(z.object({ name: z.string(), ...tally })),
  clusters: z
    .array(z.object({ ...inCluster, ...tally, complete }))
    .describe('Worst first. Those in which nothing publishes are left out'),
  gaps: z
    .array(z.object({ ...inCluster, controller: z.string().nullable(), reason: z.string() }))
    .describe('Why it is not complete. At most 20'),
});
export type FindingsSummary = z.infer<typeof FindingsSummary>;

export const Publication = named('Publication', {
  ...inCluster,
  key: z.object(ofKey).describe('The key that published it'),
  subject: z.object({ kind: z.string(), namespace: ofKey.namespace, name: z.string() }),
  changedAt: time,
  totals: Totals,
  parts: z.array(
    z.object({
      ...ofPart,
      totals: Totals,
      error: z.string().nullable().describe('Why its last scan failed. The findings are of an earlier one'),
      pending: z.boolean(),
      uncovered: z
        .string()
        .nullable()
        .describe('Why nothing in it could be examined. It is not known to be clean'),
      cut: z.boolean().describe('Its totals count more findings than are listed'),
    }),
  ),
});
export type Publication = z.infer<typeof Publication>;

export const SubjectPage = named('SubjectPage', {
  items: z.array(Publication),
  total: count,
  next,
  complete,
});
export type SubjectPage = z.infer<typeof SubjectPage>;

export const SubjectReport = named('SubjectReport', {
  publications: z.array(Publication),
  items: z
    .array(z.object({ controller: z.string(), part: ofPart.name, ...finding }))
    .describe('Its findings, worst first'),
  total: count,
  next,
  complete,
});
export type SubjectReport = z.infer<typeof SubjectReport>;

export const OccurrencePage = named('OccurrencePage', {
  items: z
    .array(
      Publication.pick({ tenant: true, cluster: true, key: true, subject: true }).extend({
        parts: z.array(z.object(ofPart)),
        findings: z.array(z.object(finding)).describe('Those with the id, worst first. At most 20'),
      }),
    )
    .describe('One for each subject and set of its parts that have the same findings'),
  total: count,
  exact: z.boolean().describe('If not, there are at least `total`'),
  clusters: count.describe('In how many it occurs'),
  next,
  complete: z.boolean().describe('Also false while any part has failed, or is pending, uncovered or cut'),
});
export type OccurrencePage = z.infer<typeof OccurrencePage>;
