import { z } from 'zod';

/** The names under which the OpenAPI document lists the schemas. */
export const components = z.registry<{ id: string }>();

export function named<Schema extends z.ZodType>(id: string, schema: Schema): Schema {
  components.add(schema, { id });
  return schema;
}

export const count = z.int().min(0);
export const time = z.iso.datetime();
const mode = z.enum(['active', 'paused', 'observe']);
const labels = z.record(z.string(), z.string());
export const inCluster = { tenant: z.string(), cluster: z.string() };
export const ofKey = {
  controller: z.string(),
  namespace: z.string().nullable().describe('Null for a cluster-scoped object'),
  name: z.string(),
};
const redisProblem = z.string().nullable().describe('Why Redis cannot be read. What it holds is then null');

export const Problem = named(
  'Problem',
  z.object({ error: z.string().describe('The cause, for a person'), code: z.string() }),
);
export type Problem = z.infer<typeof Problem>;

export const Verb = z.enum(['get', 'create', 'delete', 'pause', 'requeue']);
export type Verb = z.infer<typeof Verb>;

export const Identity = named(
  'Identity',
  z.object({
    user: z.string(),
    administrator: z.boolean(),
    hub: z.boolean().describe('Without a hub, nothing can be registered, removed or paused'),
    findings: z.boolean().describe('Whether a loaded function publishes findings'),
    version: z.string(),
    tenants: z
      .array(z.object({ name: z.string(), verbs: z.array(Verb) }))
      .describe('The tenants that have a cluster and that the caller may read'),
  }),
);
export type Identity = z.infer<typeof Identity>;

export const Counts = named(
  'Counts',
  z.object({
    due: count.describe('Keys that need a worker now'),
    pending: count,
    queued: count,
    running: count,
    delayed: count,
    failing: count,
  }),
);
export type Counts = z.infer<typeof Counts>;

export const Health = z
  .enum(['healthy', 'syncing', 'degraded', 'unreachable', 'refused', 'unknown'])
  .describe(
    'degraded: a stream or a key fails, a run is stuck, or keys cannot run. refused: the registration is unusable. unknown: Redis is down',
  );
export type Health = z.infer<typeof Health>;

export const Cluster = named(
  'Cluster',
  z.object({
    tenant: z.string(),
    name: z.string(),
    source: z.enum(['kubeconfig', 'longshore', 'capi', 'argocd']),
    server: z.string().nullable(),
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
    counts: Counts.nullable(),
    lanes: z
      .array(z.object({ controller: z.string(), counts: Counts, resyncing: z.boolean() }))
      .nullable()
      .describe('One for each controller that is enabled in it'),
  }),
);
export type Cluster = z.infer<typeof Cluster>;

export const ClusterList = named('ClusterList', z.object({ items: z.array(Cluster), redisProblem }));
export type ClusterList = z.infer<typeof ClusterList>;

export const Summary = named(
  'Summary',
  z.object({
    clusters: count,
    health: z.record(Health, count),
    modes: z.record(mode, count),
    counts: Counts.nullable(),
    watchers: count.nullable(),
    workers: count.nullable(),
    redisProblem,
  }),
);
export type Summary = z.infer<typeof Summary>;

export const ControllerList = named(
  'ControllerList',
  z.object({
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
  }),
);
export type ControllerList = z.infer<typeof ControllerList>;

const failure = {
  error: z.string().describe('The last one'),
  failures: count.describe('In a row'),
};

export const FailingKey = named(
  'FailingKey',
  z.object({
    ...inCluster,
    ...ofKey,
    ...failure,
    retrying: z.boolean().describe('False after a terminal error: it rests until it changes or is requeued'),
    nextRunAt: time.nullable().describe('When its backoff ends'),
  }),
);
export type FailingKey = z.infer<typeof FailingKey>;

export const next = z.string().nullable().describe('The `cursor` of the next page. Null on the last');

export const FailingPage = named('FailingPage', z.object({ items: z.array(FailingKey), total: count, next }));
export type FailingPage = z.infer<typeof FailingPage>;

export const Write = named(
  'Write',
  z.object({
    action: z.enum(['create', 'update', 'status', 'delete', 'event']),
    kind: z.string(),
    namespace: z.string().nullable(),
    name: z.string(),
    fields: z.array(z.string()).describe('The paths that an update changes, never their values'),
    cluster: z.string().nullable().describe('Set when it is another than that of the run'),
  }),
);
export type Write = z.infer<typeof Write>;

export const Run = named(
  'Run',
  z.object({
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
  }),
);
export type Run = z.infer<typeof Run>;

export const KeyReport = named(
  'KeyReport',
  z.object({
    ...inCluster,
    ...ofKey,
    exists: z.boolean().nullable().describe('Whether the mirror has the object. Null if it cannot tell'),
    state: z.enum(['idle', 'pending', 'queued', 'running', 'delayed']),
    nextRunAt: time.nullable().describe('When a delay ends'),
    failure: z.object(failure).nullable(),
    runs: z.array(Run).describe('The most recent ones, newest first'),
  }),
);
export type KeyReport = z.infer<typeof KeyReport>;

export const ObservedPage = named(
  'ObservedPage',
  z.object({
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
  }),
);
export type ObservedPage = z.infer<typeof ObservedPage>;

export const WorkerList = named(
  'WorkerList',
  z.object({
    items: z.array(
      z.object({
        id: z.string(),
        host: z.string(),
        version: z.string(),
        startedAt: time,
        controllers: z.array(z.string()),
        concurrency: count,
        running: count.nullable().describe('For an administrator only, since it counts every tenant'),
        runs: z
          .array(z.object({ ...inCluster, ...ofKey, startedAt: time }))
          .describe('The oldest in progress'),
      }),
    ),
  }),
);
export type WorkerList = z.infer<typeof WorkerList>;

const percentile = z.number().nullable().describe('Null without a run');

export const Series = named(
  'Series',
  z.object({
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
  }),
);
export type Series = z.infer<typeof Series>;

export const Requeued = named(
  'Requeued',
  z.object({
    clusters: count,
    keys: count.describe('Keys that were named or failing'),
    controllers: count.describe('Controllers, counted in each cluster, of which every key will run'),
    paused: count.describe('Of the clusters, those in which nothing runs until they are resumed'),
  }),
);
export type Requeued = z.infer<typeof Requeued>;

export const BoardSession = named(
  'BoardSession',
  z.object({ url: z.string().describe('The path to open, with the cookie that was set'), expiresAt: time }),
);
export type BoardSession = z.infer<typeof BoardSession>;

export const OpenApiDocument = named('OpenApiDocument', z.record(z.string(), z.unknown()));
