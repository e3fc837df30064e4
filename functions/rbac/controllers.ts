// The three controllers that turn an RBACDefinition into its children: RoleBindings, ClusterRoleBindings and
// ServiceAccounts. Start reading here. One definition can reach thousands of namespaces, so the work is split into
// scopes. `rbac-namespace` has a key for each definition and namespace, and `rbac-cluster` one for each definition's
// ClusterRoleBindings. `rbac` writes only the status. All three read a snapshot of a scope (snapshot.ts) and pass it to
// one pure function, `planFor` (plan.ts): the first two carry the plan out, and the third reports what is left of it.
import {
  ClusterRoleBinding,
  type Controller,
  defineController,
  Namespace,
  type ObjectKey,
  type ObjectName,
  type Permission,
  type Reader,
  RoleBinding,
  ServiceAccount,
} from 'longshore';
import {
  accountsByOwner,
  clusterRoleBindingsByOwner,
  definitionsByTarget,
  roleBindingsByOwner,
} from './indexes.ts';
import { bindPermissions, type Limits } from './limits.ts';
import { reconcileScope, STATUS_CONTROLLER } from './reconcile-scope.ts';
import { reconcileStatus } from './reconcile-status.ts';
import { RBACDefinition } from './resource.ts';
import { clusterWatches, namespaceWatches } from './watches.ts';

export type RbacOptions = Pick<Limits, 'allowedRoles' | 'confined'>;

/**
 * Setting `blockOwnerDeletion` needs this permission where the admission plugin OwnerReferencesPermissionEnforcement is
 * on, as in OpenShift.
 */
const blockOwnerDeletion: Permission = {
  apiGroups: [RBACDefinition.group],
  resources: [`${RBACDefinition.plural}/finalizers`],
  verbs: ['update'],
  clusterWide: true,
};

const worksFor = ({ name }: ObjectKey): ObjectName => ({ kind: RBACDefinition.kind, name });

export function rbacControllers({ allowedRoles, confined = false }: RbacOptions = {}): Controller[] {
  const settings = { allowedRoles, confined };
  const limitsIn = ({ namespaces }: Reader): Limits => ({
    allowedRoles,
    confined: confined || namespaces !== undefined,
    namespaces,
  });

  const status = defineController({
    name: STATUS_CONTROLLER,
    for: RBACDefinition,
    reads: [Namespace],
    indexes: [
      definitionsByTarget,
      roleBindingsByOwner,
      accountsByOwner,
      ...(confined ? [] : [clusterRoleBindingsByOwner]),
    ],
    settings,
    reconcile: (definition, ctx) => reconcileStatus(definition, ctx, limitsIn(ctx)),
  });

  const inNamespaces = defineController({
    name: 'rbac-namespace',
    watches: namespaceWatches,
    worksFor,
    writes: [RoleBinding, ServiceAccount],
    indexes: [definitionsByTarget, roleBindingsByOwner, accountsByOwner],
    permissions: [
      blockOwnerDeletion,
      ...bindPermissions(settings, 'ClusterRole'),
      ...bindPermissions(settings, 'Role'),
    ],
    settings,
    reconcile: (key, ctx) => reconcileScope(key, ctx, limitsIn(ctx)),
  });

  // This is not part of the status controller, because it must also run for a definition that is gone.
  const inCluster = defineController({
    name: 'rbac-cluster',
    watches: clusterWatches,
    worksFor,
    writes: [ClusterRoleBinding],
    indexes: [definitionsByTarget, clusterRoleBindingsByOwner],
    permissions: [
      blockOwnerDeletion,
      ...bindPermissions(settings, 'ClusterRole').map((rule) => ({ ...rule, clusterWide: true })),
    ],
    settings,
    reconcile: (key, ctx) => (ctx.namespaces ? undefined : reconcileScope(key, ctx, limitsIn(ctx))),
  });

  return confined ? [status, inNamespaces] : [status, inNamespaces, inCluster];
}
