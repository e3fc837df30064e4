// Asks a cluster what a client may do. A review changes nothing.

import type { Signal } from '../primitives/waiting.ts';
import type { KubeClient } from './types.ts';

/** A rules review needs a namespace. None can have this name, so only cluster-wide rules answer. */
const NO_NAMESPACE = 'cluster.wide';

interface ResourceRule {
  verbs: string[];
  apiGroups?: string[];
  resources?: string[];
  resourceNames?: string[];
}

type ResourceAttributes = Partial<
  Record<'group' | 'subresource' | 'namespace' | 'name', string | undefined>
> & {
  verb: string;
  resource: string;
};

/** The client's rules in a namespace, or without one those that are cluster-wide. Only RBAC lists its rules. */
export async function reviewRules(
  client: KubeClient,
  namespace: string | undefined,
  signal?: Signal,
): Promise<ResourceRule[]> {
  return (
    (await review(client, 'Rules', { namespace: namespace ?? NO_NAMESPACE }, signal))?.resourceRules ?? []
  );
}

export async function isAllowed(
  client: KubeClient,
  resourceAttributes: ResourceAttributes,
  signal?: Signal,
): Promise<boolean> {
  return (await review(client, 'Access', { resourceAttributes }, signal))?.allowed === true;
}

type ReviewStatus = { resourceRules?: ResourceRule[] | null; allowed?: boolean };

async function review(
  client: KubeClient,
  of: 'Rules' | 'Access',
  spec: object,
  signal?: Signal,
): Promise<ReviewStatus | undefined> {
  const kind = `SelfSubject${of}Review`;
  const plural = `${kind.toLowerCase()}s`;
  const type = { group: 'authorization.k8s.io', version: 'v1', kind, plural, namespaced: false };
  return (await client.request<{ status?: ReviewStatus }>({ method: 'POST', type, body: { spec }, signal }))
    .status;
}
