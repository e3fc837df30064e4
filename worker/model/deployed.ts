// The kind `Function`: a function that is deployed to a running installation, and no part of its image. It lies in the
// hub's system namespace, and names each version by the digest of a bundle. bundle.ts has that format.
import { z } from 'zod';
import type { Stored } from '../../infra/kube/types.ts';
import type { ObjectOf } from '../sdk/kind.ts';
import { atomic, cel } from '../sdk/markers.ts';
import { defineResource } from '../sdk/resource.ts';

/** How many earlier versions a Function keeps for a rollback. */
export const MOST_HISTORY = 5;
/** A list of clusters in the status names this many, and counts the rest. */
export const MOST_NAMED_CLUSTERS = 50;
export const MOST_PROBLEMS = 20;
export const LONGEST_MESSAGE = 1000;

const digest = z.string().regex(/^sha256:[0-9a-f]{64}$/);

const selector = z
  .object({
    matchLabels: z.record(z.string(), z.string()).optional(),
    matchExpressions: z
      .array(
        z.object({
          key: z.string(),
          operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']),
          values: z.array(z.string()).optional(),
        }),
      )
      .optional(),
  })
  .check(atomic());

const someClusters = {
  count: z.int().describe('How many clusters.'),
  clusters: z.array(z.string()).max(MOST_NAMED_CLUSTERS).describe('The first of them, as TENANT/NAME.'),
};

const versionStatus = z.object({
  digest,
  role: z
    .enum(['current', 'candidate', 'previous'])
    .describe('A previous version goes on only while the one that should replace it cannot be loaded.'),
  state: z.enum(['Running', 'Observing', 'Failed']),
  error: z.string().optional().describe('Why it cannot be loaded.'),
  ...someClusters,
});

const problemStatus = z.object({
  digest,
  reason: z.enum(['MissingCrd', 'MissingPermission']),
  message: z.string().describe('What these clusters lack.'),
  ...someClusters,
});

export const DeployedFunction = defineResource({
  group: 'longshore.dev',
  version: 'v1alpha1',
  kind: 'Function',
  description:
    'Code that Longshore runs with all the permissions of its workers. `longshore deploy` writes it.',
  spec: z
    .object({
      installation: z
        .string()
        .default('longshore')
        .describe(
          'The --service-account of the installation that runs it, since several can share a namespace.',
        ),
      current: digest.optional().describe('The version that runs wherever no active candidate does.'),
      candidate: z
        .object({
          digest,
          clusters: selector
            .optional()
            .describe('Selects by the labels that --enable sees. Default: every cluster.'),
          mode: z
            .enum(['active', 'observe'])
            .describe(
              'active runs in place of the current version. observe runs beside it, and writes nothing.',
            ),
        })
        .optional(),
      history: z
        .array(digest)
        .max(MOST_HISTORY)
        .optional()
        .describe('Earlier current versions, the latest first.'),
    })
    .check(cel('has(self.current) || has(self.candidate)', 'needs a current version or a candidate')),
  status: z.object({
    versions: z.array(versionStatus).max(4).describe('Which version runs where.'),
    problems: z.array(problemStatus).max(MOST_PROBLEMS),
  }),
  columns: [
    { name: 'Clusters', jsonPath: '.status.versions[?(@.role=="current")].count', type: 'integer' },
    { name: 'Candidate', jsonPath: '.spec.candidate.mode' },
    { name: 'Reason', jsonPath: '.status.conditions[?(@.type=="Ready")].reason' },
    { name: 'Current', jsonPath: '.spec.current', priority: 1 },
  ],
});

export type DeployedFunction = ObjectOf<typeof DeployedFunction>;
export type FunctionSpec = DeployedFunction['spec'];
export type VersionStatus = z.infer<typeof versionStatus>;
export type ProblemStatus = z.infer<typeof problemStatus>;

/** Whether a Function of the system namespace is for the installation of this `--service-account`. */
export function isFor(object: Stored, serviceAccount: string): object is Stored<DeployedFunction> {
  return (object as Stored<DeployedFunction>).spec.installation === serviceAccount;
}

/** A set of clusters as the status holds it. Their order makes no difference, so an equal set causes no write. */
export function clustersInStatus(names: Iterable<string>): Pick<VersionStatus, 'count' | 'clusters'> {
  const sorted = [...new Set(names)].sort();
  return { count: sorted.length, clusters: sorted.slice(0, MOST_NAMED_CLUSTERS) };
}

/** A version as people read it. */
export function shortDigest(full: string): string {
  return full.replace('sha256:', '').slice(0, 12);
}

/** Every version that a spec names. */
export function digestsOf({ current, candidate, history = [] }: FunctionSpec): string[] {
  return [current, candidate?.digest, ...history].filter((digest) => digest !== undefined);
}
