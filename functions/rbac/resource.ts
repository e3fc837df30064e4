// The RBACDefinition kind: rbac-manager's, with a status and a validating webhook added.
import { defineResource, type ObjectOf, z } from 'longshore';
import { validateDefinition } from './admission.ts';
import { PROBLEM_REASONS } from './problems.ts';
import { DEFINITION_TYPE, entry } from './schema.ts';

const problem = z.object({
  reason: z.enum(PROBLEM_REASONS),
  message: z.string(),
  field: z.string().optional(),
  namespace: z.string().optional(),
});

export const RBACDefinition = defineResource({
  ...DEFINITION_TYPE,
  scope: 'Cluster',
  shortNames: ['rbd', 'rbacdef'],
  description: 'Grants roles to users, groups and ServiceAccounts, and creates those accounts.',
  fields: z.object({ rbacBindings: z.array(entry) }),
  status: z.object({
    problems: z.array(problem).describe('Where the cluster falls short of the definition, worst first.'),
    truncated: z.boolean().describe('There are more problems than are listed.'),
  }),
  columns: [{ name: 'Reason', jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }],
  validate: (definition, ctx) => validateDefinition(definition, ctx),
  // A stopped Longshore must not keep an administrator from revoking access. The status reports the same problems.
  admission: { failurePolicy: 'Ignore', timeout: 2000 },
});

export type RBACDefinition = ObjectOf<typeof RBACDefinition>;
