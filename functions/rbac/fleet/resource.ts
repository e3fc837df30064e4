// The FleetRBACDefinition kind.
import { cel, defineResource, type FieldProblem, listMap, type ObjectOf, z } from 'longshore';
import { validateDefinition } from '../admission.ts';
import { entry } from '../schema.ts';
import { clusterSelection, entriesOf } from './spec.ts';

/** Worst first: `Ready` takes its reason from the first that any cluster is in. */
export const STATES = [
  'Withdrawing',
  'Failed',
  'Conflict',
  'Unusable',
  'Unreachable',
  'Confined',
  'NotReady',
  'Paused',
  'Observed',
  'Pending',
  'Applied',
  'Removed',
] as const;

const requirement = z
  .object({
    key: z.string(),
    operator: z.enum(['DoesNotExist', 'Exists', 'In', 'NotIn']),
    values: z.array(z.string()).optional(),
  })
  .check(
    cel(
      "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
      'In and NotIn need values, and the other operators take none',
    ),
  );

const clusterSelector = z.object({
  matchLabels: z
    .record(z.string(), z.string().nullable())
    // kubectl drops a label with no value, and what is left would select every cluster.
    .check(cel('size(self) > 0', 'has no label with a value; to select every cluster, leave matchLabels out'))
    .nullish(),
  matchExpressions: z.array(requirement).max(64).nullish(),
});

const clusterStatus = z.object({
  name: z.string(),
  state: z.enum(STATES),
  message: z.string().optional(),
  uid: z.string().optional().describe('Of the RBACDefinition in that cluster.'),
  untouched: z.boolean().optional().describe('Nothing was ever sent there, so there is nothing to withdraw.'),
  removedAt: z.string().optional(),
});

export const FleetRBACDefinition = defineResource({
  group: 'longshore.dev',
  version: 'v1alpha1',
  kind: 'FleetRBACDefinition',
  shortNames: ['frbd'],
  description: "An RBACDefinition for each of this namespace's clusters that a selector matches.",
  rules: [{ rule: 'size(self.metadata.name) <= 63', message: 'the name must be at most 63 characters' }],
  spec: z.object({
    clusterSelector: clusterSelector.describe('Every term must hold, so {} selects every cluster.'),
    rbacBindings: z.array(entry).describe('As in an RBACDefinition.'),
  }),
  status: z.object({
    clusters: z
      .array(clusterStatus)
      .check(listMap('name'))
      .describe('Each cluster that is selected, or may still hold a copy.'),
    summary: z.string().describe('Clusters where it is applied, of those selected.'),
    changedAt: z.string().describe("When the spec, or a cluster's state, last changed."),
  }),
  columns: [
    { name: 'Applied', jsonPath: '.status.summary' },
    { name: 'Reason', jsonPath: '.status.conditions[?(@.type=="Ready")].reason' },
  ],
  validate(definition, ctx) {
    const old = ctx.old && { metadata: ctx.old.metadata, rbacBindings: entriesOf(ctx.old) };
    const warn = (message: string): void => ctx.warn(`spec.${message}`);
    const given = { metadata: definition.metadata, rbacBindings: entriesOf(definition) };
    const problems = validateDefinition(given, { old, warn }).map(({ field, message }): FieldProblem => ({
      field: `spec.${field}`,
      message,
    }));
    const message = clusterSelection(definition).problem;
    return message ? [{ field: 'spec.clusterSelector', message }, ...problems] : problems;
  },
  // A stopped Longshore must not keep anyone from recording a revocation.
  admission: { failurePolicy: 'Ignore', timeout: 2000 },
});

export type FleetRBACDefinition = ObjectOf<typeof FleetRBACDefinition>;
export type ClusterStatus = z.output<typeof clusterStatus>;
export type State = ClusterStatus['state'];
