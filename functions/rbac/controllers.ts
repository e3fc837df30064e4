import {
  ClusterRoleBinding,
  type Controller,
  defineController,
  Namespace,
  type Permission,
  type Reader,
  RoleBinding,
  ServiceAccount,
} from 'longshore';
import {
  accountsByHolder,
  clusterRoleBindingsByHolder,
  definitionsByInterest,
  roleBindingsByHolder,
} from './indexes.ts';
import { bindPermissions, type Limits } from './limits.ts';
import { reconcileScope, STATUS_CONTROLLER } from './reconcile-scope.ts';
import { reconcileStatus } from './reconcile-status.ts';
import { RBACDefinition } from './resource.ts';
import { clusterWatches, namespaceWatches } from './watches.ts';

export type RbacOptions = Pick<Limits, 'allowedRoles' | 'confined'>;

/** Where OwnerReferencesPermissionEnforcement is on, as in OpenShift, `blockOwnerDeletion` needs this. */
const blockOwnerDeletion: Permission = {
  apiGroups: [RBACDefinition.group],
  resources: [`${RBACDefinition.plural}/finalizers`],
  verbs: ['update'],
  clusterWide: true,
};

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
      definitionsByInterest,
      roleBindingsByHolder,
      accountsByHolder,
      ...(confined ? [] : [clusterRoleBindingsByHolder]),
    ],
    settings,
    reconcile: (definition, ctx) => reconcileStatus(definition, ctx, limitsIn(ctx)),
  });

  const inNamespaces = defineController({
    name: 'rbac-namespace',
    watches: namespaceWatches,
    writes: [RoleBinding, ServiceAccount],
    indexes: [definitionsByInterest, roleBindingsByHolder, accountsByHolder],
    permissions: [
      blockOwnerDeletion,
      ...bindPermissions(settings, 'ClusterRole'),
      ...bindPermissions(settings, 'Role'),
    ],
    settings,
    reconcile: (key, ctx) => reconcileScope(key, ctx, limitsIn(ctx)),
  });

  // Keyed, not part of the status controller, so that it also runs for a definition that is gone.
  const inCluster = defineController({
    name: 'rbac-cluster',
    watches: clusterWatches,
    writes: [ClusterRoleBinding],
    indexes: [definitionsByInterest, clusterRoleBindingsByHolder],
    permissions: [
      blockOwnerDeletion,
      ...bindPermissions(settings, 'ClusterRole').map((rule) => ({ ...rule, clusterWide: true })),
    ],
    settings,
    reconcile: (key, ctx) => (ctx.namespaces ? undefined : reconcileScope(key, ctx, limitsIn(ctx))),
  });

  return confined ? [status, inNamespaces] : [status, inNamespaces, inCluster];
}
