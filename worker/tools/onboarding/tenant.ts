// Carries out `tenant add`. A tenant has a Role and a RoleBinding for each level of access that someone has in it, and
// a subject is in one of those bindings at a time.
import { isDeepStrictEqual } from 'node:util';
import { getObject } from '../../../infra/kube/reads.ts';
import type { KubeClient, KubeObject } from '../../../infra/kube/types.ts';
import { gatewayConfigMapName } from '../../fleet/agents.ts';
import { API_GROUP, RESOURCE } from '../../gateway/api/authorization.ts';
import { Verb } from '../../gateway/api/schemas/overview.ts';
import type { InstallationIdentity } from '../../manifests/admission.ts';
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
  installation: InstallationIdentity;
}

export interface TenantObject {
  type: Kind;
  body: KubeObject;
}

type ObjectKey = { namespace: string; name: string };
type Subject = NonNullable<RoleBinding['subjects']>[number];

const roleName = (access: string): string => `longshore-tenant-${access}`;
const idOf = ({ kind, namespace, name }: Subject): string => JSON.stringify([kind, namespace ?? '', name]);

function subjectsOf({ name: tenant, subjects }: TenantRequest): Subject[] {
  const all = subjects.map(({ kind, name, namespace = tenant }): Subject =>
    kind === 'ServiceAccount' ? { kind, name, namespace } : { apiGroup: Role.group, kind, name },
  );
  return [...new Map(all.map((subject) => [idOf(subject), subject])).values()];
}

function roleOf(metadata: ObjectKey, rules: PolicyRule[]): TenantObject {
  return { type: Role, body: Role.of({ metadata, rules }) };
}

function bindingOf(key: ObjectKey, subjects: Subject[], resourceVersion?: string): TenantObject {
  const roleRef = { apiGroup: Role.group, kind: Role.kind, name: key.name };
  const metadata = { ...key, ...(resourceVersion && { resourceVersion }) };
  return { type: RoleBinding, body: RoleBinding.of({ metadata, roleRef, subjects }) };
}

/** The namespace, and what is in it but the bindings. */
function foundationOf(request: TenantRequest): TenantObject[] {
  const { name: namespace, access } = request;
  const accounts = subjectsOf(request).filter((each) => each.namespace === namespace);
  return [
    { type: Namespace, body: Namespace.of({ metadata: { name: namespace } }) },
    ...accounts.map(({ name }) => ({
      type: ServiceAccount,
      body: ServiceAccount.of({ metadata: { namespace, name } }),
    })),
    roleOf({ namespace, name: roleName(access) }, RULES[access]),
  ];
}

/** Lets a tenant's admins read the gateways' address and CA, for `cluster add --agent`. */
function gatewayAccessOf({ name, installation }: TenantRequest, admins: Subject[]): TenantObject[] {
  const resourceNames = [gatewayConfigMapName(installation)];
  const key = { namespace: installation.systemNamespace, name: `${resourceNames[0]}:${name}` };
  const rule = { apiGroups: [''], resources: ['configmaps'], resourceNames, verbs: ['get'] };
  return [roleOf(key, [rule]), bindingOf(key, admins)];
}

/** The objects of a new tenant, in order. */
export function tenantObjects(request: TenantRequest): TenantObject[] {
  const { name: namespace, access } = request;
  const subjects = subjectsOf(request);
  return [
    ...foundationOf(request),
    bindingOf({ namespace, name: roleName(access) }, subjects),
    ...(access === 'admin' ? gatewayAccessOf(request, subjects) : []),
  ];
}

/** The objects that the hub lacks or has otherwise. Other subjects keep their access. It only reads. */
export async function tenantChanges(client: KubeClient, request: TenantRequest): Promise<TenantObject[]> {
  const changes = await outdated(client, foundationOf(request));
  const given = subjectsOf(request);
  const ids = new Set(given.map(idOf));
  for (const access of Object.keys(RULES)) {
    const key = { namespace: request.name, name: roleName(access) };
    const found = await getObject(client, RoleBinding, key);
    const before = found?.subjects ?? [];
    const isAsked = access === request.access;
    const after = [...before.filter((each) => !ids.has(idOf(each))), ...(isAsked ? given : [])];
    const isChanged = after.length !== before.length;
    if (isChanged) changes.push(bindingOf(key, after, found?.metadata.resourceVersion));
    if (access === 'admin' && (isAsked || isChanged))
      changes.push(...(await outdated(client, gatewayAccessOf(request, after))));
  }
  return changes;
}

async function outdated(client: KubeClient, objects: TenantObject[]): Promise<TenantObject[]> {
  const grantOf = (object: KubeObject): unknown[] => [
    (object as Role).rules,
    new Set((object as RoleBinding).subjects?.map(idOf)),
  ];
  const found = await Promise.all(objects.map(({ type, body }) => getObject(client, type, body.metadata)));
  return objects.filter(
    ({ body }, at) => !found[at] || !isDeepStrictEqual(grantOf(found[at]), grantOf(body)),
  );
}
