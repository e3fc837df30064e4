import { FleetRBACDefinition } from '../../../functions/rbac/fleet/index.ts';
import { ClusterRoleBinding, RoleBinding } from '../../../worker/sdk/index.ts';
import type { Admin } from '../../support/admin.ts';

/** Lets the users view the whole of each cluster with `env: prod`, and edit in its `default`. The key is `tenant/name`. */
export function fleetDefinition(
  key: string,
  users = ['ann'],
  clusterSelector: object = { matchLabels: { env: 'prod' } },
) {
  const [namespace, name] = key.split('/') as [string, string];
  const entry = {
    name: 'team',
    subjects: users.map((user) => ({ kind: 'User' as const, name: user })),
    clusterRoleBindings: [{ clusterRole: 'view' }],
    roleBindings: [{ clusterRole: 'edit', namespace: 'default' }],
  };
  return FleetRBACDefinition.of({
    metadata: { namespace, name },
    spec: { clusterSelector, rbacBindings: [entry] },
  });
}

export const copyNameOf = (key: string) => `fleet.${key.replace('/', '.')}`;

/** Everyone whom a cluster's bindings for the definition name. */
export async function granted(member: Admin, key: string): Promise<string[]> {
  const bindings = (await Promise.all([member.list(ClusterRoleBinding), member.list(RoleBinding)])).flat();
  const own = bindings.filter(({ metadata }) => metadata.name.startsWith(`${copyNameOf(key)}-`));
  return [
    ...new Set<string>(own.flatMap(({ subjects = [] }) => subjects.map(({ name }: any) => name))),
  ].sort();
}

/** The status as `east=Applied west=Paused`; `gone` without the definition, and `stale` until it has caught up. */
export async function states(hub: Admin, key: string): Promise<string> {
  const { metadata, status } = (await hub.get(FleetRBACDefinition, key)) ?? {};
  if (!metadata) return 'gone';
  if (status?.observedGeneration !== metadata.generation) return 'stale';
  return (status.clusters ?? []).map(({ name, state }: any) => `${name}=${state}`).join(' ');
}
