import type { KubeObject } from '../../infra/kube/types.ts';
import { ClusterRole, ClusterRoleBinding, Role, RoleBinding, ServiceAccount } from '../sdk/builtin.ts';
import type { Controller, Permission } from '../sdk/controller.ts';
import { mirroredKinds, ownedSources, writableKinds } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { covers, type Grant, policyRules } from './policy-rules.ts';

export interface RbacOptions {
  /** The namespaces that Longshore is confined to, or undefined for all. */
  namespaces: readonly string[] | undefined;
  /** Holds the ServiceAccount. */
  systemNamespace: string;
  /** Default: `longshore`. */
  serviceAccount?: string;
}

/** A grant and where it is needed: cluster-wide, in the watched namespaces, or in `default`. */
interface Need extends Grant {
  scope: 'cluster' | 'watched' | 'default';
}

/** The API server refuses an Event about a cluster-scoped object in a namespace of our own. */
const CLUSTER_EVENTS_NAMESPACE = 'default';

/** The ServiceAccount, roles and bindings that allow what the controllers' declarations need, and nothing else. */
export function rbacOf(controllers: readonly Controller[], options: RbacOptions): KubeObject[] {
  const { namespaces, systemNamespace, serviceAccount = 'longshore' } = options;
  const needs = controllers.flatMap(needsOf);
  const clusterWide = needs.filter(
    ({ scope }) => scope === 'cluster' || (scope === 'watched' && !namespaces),
  );
  const local = needs.filter((need) => !clusterWide.some((wider) => covers(wider, need)));

  // Installations in different system namespaces must not overwrite each other's roles.
  const name = `${systemNamespace}:${serviceAccount}`;
  const binding = (role: Kind): Pick<RoleBinding, 'roleRef' | 'subjects'> => ({
    roleRef: { apiGroup: role.group, kind: role.kind, name },
    subjects: [{ kind: 'ServiceAccount', name: serviceAccount, namespace: systemNamespace }],
  });

  const objects: KubeObject[] = [
    ServiceAccount.of({ metadata: { name: serviceAccount, namespace: systemNamespace } }),
  ];
  if (clusterWide.length > 0) {
    objects.push(
      ClusterRole.of({ metadata: { name }, rules: policyRules(clusterWide) }),
      ClusterRoleBinding.of({ metadata: { name }, ...binding(ClusterRole) }),
    );
  }
  for (const namespace of [...new Set([...(namespaces ?? []), CLUSTER_EVENTS_NAMESPACE])].sort()) {
    const grants = local.filter(({ scope }) =>
      scope === 'watched' ? namespaces?.includes(namespace) : namespace === CLUSTER_EVENTS_NAMESPACE,
    );
    if (grants.length === 0) continue;
    objects.push(
      Role.of({ metadata: { name, namespace }, rules: policyRules(grants) }),
      RoleBinding.of({ metadata: { name, namespace }, ...binding(Role) }),
    );
  }
  return objects;
}

function needsOf(controller: Controller): Need[] {
  const needs = [
    ...mirroredKinds(controller).flatMap((kind) => onKind(kind, ['get', 'list', 'watch'])),
    ...writableKinds(controller).flatMap((kind) => onKind(kind, ['create', 'patch', 'delete'])),
    ...(controller.readsLive ?? []).flatMap((kind) => onKind(kind, ['get', 'list'])),
    ...eventSubjects(controller).map(eventsAbout),
    ...(controller.permissions ?? []).flatMap(fromPermission),
  ];
  if (controller.for) {
    needs.push(...onKind(controller.for, ['patch'], '/status'));
    if (controller.finalize !== undefined) needs.push(...onKind(controller.for, ['patch']));
    // The OwnerReferencesPermissionEnforcement admission plugin asks for this to set blockOwnerDeletion.
    if (ownedSources(controller).length > 0) needs.push(...onKind(controller.for, ['update'], '/finalizers'));
  }
  return needs;
}

/** The kinds that a controller's Events are about. A keyed controller has no object, so it may be any. */
function eventSubjects(controller: Controller): Kind[] {
  return controller.for
    ? [controller.for, ...writableKinds(controller)]
    : [...mirroredKinds(controller), ...(controller.readsLive ?? [])];
}

function eventsAbout({ namespaced }: Kind): Need {
  return { group: '', resource: 'events', verb: 'create', scope: namespaced ? 'watched' : 'default' };
}

function onKind({ group, plural, namespaced }: Kind, verbs: string[], subresource = ''): Need[] {
  const scope = namespaced ? 'watched' : 'cluster';
  return verbs.map((verb) => ({ group, resource: plural + subresource, verb, scope }));
}

function fromPermission({ apiGroups, resources, verbs, resourceNames, clusterWide }: Permission): Need[] {
  const scope = clusterWide ? 'cluster' : 'watched';
  return apiGroups.flatMap((group) =>
    resources.flatMap((resource) =>
      verbs.flatMap((verb) =>
        (resourceNames ?? [undefined]).map((name): Need => ({ group, resource, verb, name, scope })),
      ),
    ),
  );
}
