// The schema of a definition's entries. It is no stricter than rbac-manager's, so that every stored definition can
// still be updated. Some fields are nullable so that the API server keeps a blank value for blanks.ts to find.
import { z } from 'longshore';

export const DEFINITION_TYPE = {
  group: 'rbacmanager.reactiveops.io',
  version: 'v1beta1',
  kind: 'RBACDefinition',
} as const;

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

export type WrittenEntry = z.output<typeof entry>;
export type WrittenSelector = z.output<typeof namespaceSelector>;

// The types above are as the user wrote them, with nulls. Those below are the same once blanks.ts has replaced each
// null.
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
