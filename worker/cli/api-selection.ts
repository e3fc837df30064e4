import type { Cluster, ClusterList, ControllerList } from '../gateway/api/schemas.ts';
import { harmless } from '../tools/output.ts';
import type { CallApi } from './api-client.ts';

export interface ClusterName {
  tenant: string | undefined;
  cluster: string | undefined;
}

/**
 * Reads `NAME` or `TENANT/NAME`. A context such as an ARN has a slash of its own, so only a namespace's name before
 * the slash counts as a tenant, and only if `--tenant` does not name another.
 */
export function clusterName(operand: string | undefined, tenant: string | undefined): ClusterName {
  const [, prefix, name] = /^([a-z0-9-]{1,63})\/(.+)$/.exec(operand ?? '') ?? [];
  return prefix && (tenant ?? prefix) === prefix
    ? { tenant: prefix, cluster: name }
    : { tenant, cluster: operand };
}

export function pathOf({ tenant, name }: Cluster): string {
  return `/clusters/${encodeURIComponent(tenant)}/${encodeURIComponent(name)}`;
}

/** The one cluster of a name, among those that the token may read. */
export async function findCluster(
  call: CallApi,
  name: ClusterName,
): Promise<ClusterList & { found: Cluster }> {
  const list = await call<ClusterList>('GET', '/clusters', { query: { ...name } });
  if (list.items.length === 1) return { ...list, found: list.items[0]! };
  const matches = list.items.map((cluster) => `${cluster.tenant}/${cluster.name}`).join(', ');
  throw new Error(harmless(`Several tenants have that cluster. Name one of: ${matches}`));
}

/** Reads `NAME` or `NAMESPACE/NAME`. With only one controller in the cluster, that one need not be named. */
export async function namedKey(
  call: CallApi,
  where: ClusterName,
  operand: string,
  given: string | undefined,
): Promise<{ controller: string; namespace?: string; name: string }> {
  const slash = operand.indexOf('/');
  const key = { namespace: slash > 0 ? operand.slice(0, slash) : undefined, name: operand.slice(slash + 1) };
  if (given) return { controller: given, ...key };
  const { items } = await call<ControllerList>('GET', '/controllers', { query: { ...where } });
  const names = items.filter(({ clusters }) => clusters > 0).map(({ name }) => name);
  if (names.length === 1) return { controller: names[0]!, ...key };
  throw new Error(harmless(`A key needs --controller. That cluster has: ${names.join(', ') || 'none'}`));
}
