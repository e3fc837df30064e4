// Names Longshore's account in a member, says what it is for, and makes its roles.
import { z } from 'zod';
import type { KubeClient, KubeObject, Stored } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import type { ClusterRef } from '../model/cluster.ts';
import type { Kind } from '../sdk/kind.ts';
import type { Resource } from '../sdk/resource.ts';
import { type Definition, isController, resourcesOf } from './crds.ts';
import { rbacOf } from './rbac.ts';

/** On every object that is made for an account, with the account's name. */
export const ACCOUNT_LABEL = 'onboarding.longshore.dev/account';
/** On a registration: `NAMESPACE/NAME` of its ServiceAccount in the member. */
export const ACCOUNT_ANNOTATION = 'onboarding.longshore.dev/account';
export const FIELD_MANAGER = 'longshore-cluster-add';

export const specSchema = z.object({
  /** Used only in a message. A module path that comes from a member is never loaded. */
  functions: z.array(z.string()).optional(),
  controllers: z.array(z.string()),
  namespaces: z.array(z.string()).optional(),
  installCrds: z.boolean().optional(),
  webhooks: z.boolean().optional(),
  subjects: z.array(z.object({ kind: z.enum(['User', 'Group']), name: z.string() })),
  tokenLifetime: z.union([z.number(), z.literal('never')]),
});

/**
 * What an account was made for. It is kept in the member: a tenant can edit its registration, and must not thereby
 * widen what the next rotation grants.
 */
export type AccountSpec = z.infer<typeof specSchema>;

export interface AccountRef {
  namespace: string;
  name: string;
}

/** Differs for each hub, tenant, cluster name and pool, so that no two registrations share an account. */
export function accountName(hubIdentity: string, { tenant, name }: ClusterRef, pool?: string): string {
  const readable = [tenant, name, pool]
    .join('-')
    .replace(/[^a-z\d]+/g, '-')
    .slice(0, 40)
    .replace(/-+$/, '');
  return `longshore-${readable}-${hexDigest(hubIdentity, tenant, name, pool).slice(0, 10)}`;
}

/** The ServiceAccount, roles and bindings that the definitions need in a member, within the account's spec. */
export function memberRbac(definitions: Definition[], account: AccountRef, spec: AccountSpec): KubeObject[] {
  const { namespaces, installCrds, webhooks, subjects, tokenLifetime } = spec;
  const identity = { systemNamespace: account.namespace, serviceAccount: account.name };
  const renewsToken = subjects.length === 0 && tokenLifetime !== 'never';
  return rbacOf(definitions, { ...identity, namespaces, installCrds, webhooks, renewsToken, member: true });
}

/** The resources whose CRDs a member needs. */
export function memberResources(definitions: Definition[]): Resource[] {
  return resourcesOf(definitions.filter((each) => isController(each) && !each.hubOnly));
}

export function applyObject(client: KubeClient, type: Kind, body: KubeObject): Promise<Stored> {
  const { name, namespace } = body.metadata;
  const query = { fieldManager: FIELD_MANAGER, force: 'true' };
  return client.request({ method: 'PATCH', patchType: 'apply', type, name, namespace, query, body });
}

export function controllerNames(definitions: Definition[]): string[] {
  return definitions
    .filter(isController)
    .map(({ name }) => name)
    .sort();
}
