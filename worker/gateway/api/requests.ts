// The paths, queries and bodies that the API accepts. Every object is strict, so a mistyped filter is an error and
// never widens a request.

import { z } from 'zod';
import { SEVERITIES } from '../../sdk/severity.ts';
import { ProblemState } from './schemas/problems.ts';
import { Health } from './schemas/clusters.ts';
import { mode } from './schemas/common.ts';

const namespace = z
  .string()
  .regex(/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/, 'must be at most 63 lower-case letters, digits and hyphens');
/** A kubeconfig's context can have any name. */
const cluster = z.string().min(1).max(253);
const controller = z.string().min(1).max(253);
const name = z
  .string()
  .min(1)
  .max(1024)
  .regex(/^[^\p{Cc}\p{Cs}]*$/u, 'must have no control characters');

export const NoQuery = z.strictObject({});

export const TenantQuery = z.strictObject({
  tenant: namespace.optional().describe('A tenant to ask about, even if it has no cluster yet'),
});

export const CLUSTER_PATH = '/clusters/{tenant}/{cluster}';
export const ClusterPath = z.strictObject({ tenant: namespace, cluster });

/** Narrows a route to some of the clusters that the caller may read. */
export const ScopeQuery = z.strictObject({
  tenant: namespace.optional(),
  cluster: cluster.optional().describe('Its name. Without `tenant`, it may match one in each tenant'),
});
export type ScopeQuery = z.infer<typeof ScopeQuery>;

export const PageQuery = z.strictObject({
  controller: controller.optional(),
  limit: z.coerce.number().int().min(1).max(500).default(100),
  cursor: z.string().max(4096).optional().describe('The `next` of the page before'),
});
export type PageQuery = z.infer<typeof PageQuery>;

export const ClustersQuery = z.strictObject({
  ...ScopeQuery.shape,
  q: z.string().max(200).optional().describe('Words, each in its tenant, name, labels, state or problem'),
  health: Health.optional(),
  mode: mode.optional(),
  limit: PageQuery.shape.limit
    .unwrap()
    .optional()
    .describe('Gives pages, worst first. Default: all, by name'),
  cursor: PageQuery.shape.cursor,
});
export type ClustersQuery = z.infer<typeof ClustersQuery>;

export const SearchQuery = z.strictObject({
  ...ScopeQuery.shape,
  q: z.string().trim().pipe(name).describe('Part of a name, or of NAMESPACE/NAME, in either case'),
  kind: name.max(63).optional().describe('Such as Deployment, in either case'),
  limit: PageQuery.shape.limit,
  cursor: PageQuery.shape.cursor,
});
export type SearchQuery = z.infer<typeof SearchQuery>;

export const FailingQuery = z.strictObject({ ...ScopeQuery.shape, ...PageQuery.shape });

export const ProblemsQuery = z.strictObject({
  ...FailingQuery.shape,
  state: ProblemState.optional().describe('Default: both `failing` and `not-ready`'),
});
export type ProblemsQuery = z.infer<typeof ProblemsQuery>;

export const CandidateQuery = z.strictObject({ ...FailingQuery.shape, function: controller.optional() });

export const KeyQuery = z.strictObject({ controller, namespace: namespace.optional(), name });

const severity = z.enum(SEVERITIES).optional().describe('Only this severity and worse ones');

const builtIn = z
  .enum(['true', 'false'])
  .optional()
  .describe('`false` leaves out the objects that come with Kubernetes, such as its default roles');

export const FindingsQuery = z.strictObject({
  ...ScopeQuery.shape,
  controller: controller.optional(),
  namespace: namespace.optional().describe('That of the subjects'),
  builtIn,
});
export type FindingsQuery = z.infer<typeof FindingsQuery>;

export const FindingsSummaryQuery = z.strictObject({
  ...FindingsQuery.shape,
  limit: z.coerce.number().int().min(0).optional().describe('How many of the worst clusters. Default: all'),
});

export const SubjectsQuery = z.strictObject({
  ...FindingsQuery.shape,
  ...PageQuery.shape,
  severity,
  q: name
    .max(200)
    .optional()
    .describe('Words that are each part of the kind, namespace or name. Clean subjects are then listed too'),
  failed: z.literal('true').optional().describe('Only the subjects whose last scan failed'),
  uncovered: z
    .literal('true')
    .optional()
    .describe('Only those with a part that could not be examined. `failed` wins'),
  // This cursor holds a whole key, so it may be longer than the others.
  cursor: z.string().max(8192).optional().describe('The `next` of the page before'),
});
export type SubjectsQuery = z.infer<typeof SubjectsQuery>;

export const OccurrencesQuery = z.strictObject({
  ...FindingsQuery.shape,
  ...PageQuery.shape,
  cursor: SubjectsQuery.shape.cursor,
  id: name.max(128).describe('Such as CVE-2024-3094, or an alias of it, in either case'),
});
export type OccurrencesQuery = z.infer<typeof OccurrencesQuery>;

export const SubjectQuery = z.strictObject({
  kind: name.max(63),
  namespace: namespace.optional(),
  name,
  ...PageQuery.shape,
  severity,
  search: z
    .string()
    .max(200)
    .optional()
    .describe('Text in the id, an alias, the detail or the name of the part'),
});
export type SubjectQuery = z.infer<typeof SubjectQuery>;

const kind = name.max(253).optional();

export const ObjectQuery = z.strictObject({
  kind: kind.describe('As kubectl takes it. Without it, the name must be that of one watched object'),
  namespace: namespace.optional(),
  name,
});

export const Requeue = z
  .strictObject({
    ...ScopeQuery.shape,
    controller: controller.optional(),
    kind: kind.describe('Makes `name` that of an object, of which every key runs'),
    namespace: namespace.optional(),
    name: name.optional().describe('One key or object. Needs `cluster`, and `controller` or `kind`'),
    failing: z.boolean().optional().describe('Only the keys whose last run failed'),
  })
  .refine((it) => it.cluster !== undefined || it.failing, 'needs a cluster, or failing: true')
  .refine((it) => it.name !== undefined || it.namespace === undefined, 'needs a name with its namespace')
  .refine((it) => it.name !== undefined || it.kind === undefined, 'needs a name with its kind')
  .refine(
    (it) => it.name === undefined || (it.controller ?? it.kind),
    'needs a controller or a kind with its name',
  )
  .refine((it) => it.name === undefined || !it.failing, 'takes a name or failing, not both');
export type Requeue = z.infer<typeof Requeue>;
