import { defineResource, type ObjectOf, z } from 'longshore';
import { PROBLEM_REASONS } from './problems.ts';

// No stricter than rbac-manager's schema, so that every stored definition can still be updated.
// Some fields are nullable so that the API server keeps a blank value for blanks.ts to find.

const textMap = z.record(z.string(), z.string());

const subject = z.object({
  kind: z.enum(['Group', 'ServiceAccount', 'User']),
  name: z.string(),
  namespace: z
    .string()
    .nullish()
    .describe("Where a ServiceAccount is. Without it, each RoleBinding means its own namespace's account."),
  imagePullSecrets: z
    .array(z.string())
    .optional()
    .describe('Added to the ServiceAccount. Secrets that others add stay.'),
  automountServiceAccountToken: z.boolean().optional().describe('Set on the ServiceAccount.'),
  labels: textMap.optional().describe('Set on the ServiceAccount.'),
  annotations: textMap.optional().describe('Set on the ServiceAccount.'),
  create: z.boolean().optional().describe('False binds a ServiceAccount that something else manages.'),
  perNamespace: z
    .boolean()
    .optional()
    .describe("True creates the ServiceAccount in each namespace that this entry's roleBindings reach."),
});

const namespaceSelector = z.object({
  matchLabels: z
    .record(z.string(), z.string().nullable())
    .nullish()
    .describe("An empty map is invalid. To select every namespace, use matchNames: ['*']."),
  matchExpressions: z
    .array(
      z.object({
        key: z.string(),
        operator: z.enum(['DoesNotExist', 'Exists', 'In', 'NotIn']),
        values: z.array(z.string()).optional(),
      }),
    )
    .nullish(),
  matchNames: z
    .array(z.string())
    .nullish()
    .describe('The name must match one of these patterns, where * is any text and ? is one character.'),
});

const roleBinding = z.object({
  clusterRole: z.string().optional().describe('The ClusterRole to grant. It wins over role.'),
  role: z.string().optional().describe('The Role to grant.'),
  namespace: z.string().optional(),
  namespaceSelector: namespaceSelector.optional().describe('Every term must hold. It wins over namespace.'),
});

export const entry = z.object({
  name: z.string().describe('Part of the name of each binding.'),
  subjects: z.array(subject),
  clusterRoleBindings: z.array(z.object({ clusterRole: z.string() })).optional(),
  roleBindings: z.array(roleBinding).optional(),
});

const problem = z.object({
  reason: z.enum(PROBLEM_REASONS),
  message: z.string(),
  field: z.string().optional(),
  namespace: z.string().optional(),
});

export const RBACDefinition = defineResource({
  group: 'rbacmanager.reactiveops.io',
  version: 'v1beta1',
  kind: 'RBACDefinition',
  scope: 'Cluster',
  shortNames: ['rbd', 'rbacdef'],
  description: 'Grants roles to users, groups and ServiceAccounts, and creates those accounts.',
  fields: z.object({ rbacBindings: z.array(entry) }),
  status: z.object({
    problems: z.array(problem).describe('Where the cluster falls short of the definition, worst first.'),
    truncated: z.boolean().describe('There are more problems than are listed.'),
  }),
  columns: [{ name: 'Reason', jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }],
  // Imported late, because the checks depend on modules that import this one.
  validate: async (definition, ctx) => (await import('./admission.ts')).validateDefinition(definition, ctx),
  // A stopped Longshore must not keep an administrator from revoking access. The status reports the same problems.
  admission: { failurePolicy: 'Ignore', timeout: 2000 },
});

export type RBACDefinition = ObjectOf<typeof RBACDefinition>;
export type WrittenEntry = z.output<typeof entry>;
export type WrittenSelector = z.output<typeof namespaceSelector>;

// The same once their nulls are marked.
export interface NamespaceSelector {
  matchLabels?: Record<string, string>;
  matchExpressions?: NonNullable<WrittenSelector['matchExpressions']>;
  matchNames?: string[];
}
export type SubjectEntry = z.output<typeof subject> & { namespace?: string };
export type RoleBindingEntry = Omit<z.output<typeof roleBinding>, 'namespaceSelector'> & {
  namespaceSelector?: NamespaceSelector;
};
export interface Entry extends WrittenEntry {
  subjects: SubjectEntry[];
  roleBindings?: RoleBindingEntry[];
}
