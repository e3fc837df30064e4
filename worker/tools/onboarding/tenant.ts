// Carries out `tenant add`. A tenant has a Role and a RoleBinding for each level of access that someone has in it, and
// a subject is in one of those bindings at a time.
import { isDeepStrictEqual } from 'node:util';
import { getObject } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject } from '../../../infra/kube/types.ts';
import { API_GROUP, RESOURCE } from '../../gateway/api/authorization.ts';
import { Verb } from '../../gateway/api/schemas.ts';
import { Namespace, type PolicyRule, Role, RoleBinding, ServiceAccount } from '../../sdk/builtin.ts';
import type { Kind } from '../../sdk/kind.ts';
import type { TenantAccess, TenantSubject } from '../settings.ts';

const onClusters = (verbs: string[]): PolicyRule => ({
  apiGroups: [API_GROUP],
  resources: [RESOURCE],
  verbs,
});

const RULES: Record<TenantAccess, PolicyRule[]> = {
  read: [onClusters(['get'])],
  write: [onClusters(Verb.options)],
  // The `cluster` commands work on the Secrets themselves.
  admin: [
    onClusters(Verb.options),
    {
      apiGroups: [''],
      resources: ['secrets'],
      verbs: ['get', 'list', 'create', 'update', 'patch', 'delete'],
    },
  ],
};

export interface TenantRequest {
  name: string;
  access: TenantAccess;
  subjects: TenantSubject[];
}

export interface TenantObject {
  type: Kind;
  body: KubeObject;
}

type Subject = NonNullable<RoleBinding['subjects']>[number];

const roleName = (access: string): string => `longshore-tenant-${access}`;
const idOf = ({ kind, namespace, name }: Subject): string => JSON.stringify([kind, namespace ?? '', name]);

function subjectsOf({ name: tenant, subjects }: TenantRequest): Subject[] {
  const all = subjects.map(({ kind, name, namespace = tenant }): Subject =>
    kind === 'ServiceAccount' ? { kind, name, namespace } : { apiGroup: Role.group, kind, name },
  );
  return [...new Map(all.map((subject) => [idOf(subject), subject])).values()];
}

function bindingOf(
  namespace: string,
  access: string,
  subjects: Subject[],
  resourceVersion?: string,
): TenantObject {
  const name = roleName(access);
  const roleRef = { apiGroup: Role.group, kind: Role.kind, name };
  const metadata = { namespace, name, ...(resourceVersion && { resourceVersion }) };
  return { type: RoleBinding, body: RoleBinding.of({ metadata, roleRef, subjects }) };
}

/** The objects of a new tenant, in order. */
export function tenantObjects(request: TenantRequest): TenantObject[] {
  const { name: namespace, access } = request;
  const subjects = subjectsOf(request);
  const accounts = subjects.filter((each) => each.namespace === namespace);
  return [
    { type: Namespace, body: Namespace.of({ metadata: { name: namespace } }) },
    ...accounts.map(({ name }) => ({
      type: ServiceAccount,
      body: ServiceAccount.of({ metadata: { namespace, name } }),
    })),
    { type: Role, body: Role.of({ metadata: { namespace, name: roleName(access) }, rules: RULES[access] }) },
    bindingOf(namespace, access, subjects),
  ];
}

/** The objects that the hub lacks or has otherwise. Other subjects keep their access. It only reads. */
export async function tenantChanges(client: KubeClient, request: TenantRequest): Promise<TenantObject[]> {
  const { name: namespace } = request;
  const changes: TenantObject[] = [];
  for (const each of tenantObjects(request).filter(({ type }) => type !== RoleBinding)) {
    const found = await getObject(client, each.type, each.body.metadata);
    if (!found || !isDeepStrictEqual((found as Role).rules, (each.body as Role).rules)) changes.push(each);
  }
  const given = subjectsOf(request);
  const ids = new Set(given.map(idOf));
  for (const access of Object.keys(RULES)) {
    const found = await getObject(client, RoleBinding, { namespace, name: roleName(access) });
    const before = found?.subjects ?? [];
    const after = [
      ...before.filter((each) => !ids.has(idOf(each))),
      ...(access === request.access ? given : []),
    ];
    if (after.length !== before.length)
      changes.push(bindingOf(namespace, access, after, found?.metadata.resourceVersion));
  }
  return changes;
}
