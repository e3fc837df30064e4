// Decides which clusters a request may use. A tenant is a namespace of the hub, and a permission is an RBAC verb on
// the virtual resource `clusters` in that namespace. The administrator has every permission.

import type { Fleet, Registration } from '../../model/cluster.ts';
import { HttpError } from './errors.ts';
import type { ScopeQuery } from './requests.ts';
import type { Verb } from './schemas/overview.ts';

/** The group of the virtual resource. No CRD serves it, so a grant on Longshore's own kinds gives nothing here. */
export const API_GROUP = 'api.longshore.dev';
export const RESOURCE = 'clusters';

/** What a route needs: a verb in the tenant's namespace, the administrator's token, or any valid token. */
export type RequiredAccess = Verb | 'administrator' | 'any-token';

/** A verb on `clusters`, or on a non-resource URL. Without a namespace, it is about all namespaces. */
export type AccessAttributes =
  { verb: Verb; namespace?: string; name?: string } | { verb: Verb; path: string };

/** Whoever holds a valid token. */
export interface ApiCaller {
  /** Their name in the audit log. */
  user: string;
  /** They hold LONGSHORE_API_TOKEN. */
  administrator: boolean;
  may(attributes: AccessAttributes): Promise<boolean>;
  /** Those of `tenants` in which they may use a verb on every cluster. */
  tenantsFor(verb: Verb, tenants: string[]): Promise<string[]>;
}

export const ADMINISTRATOR: ApiCaller = {
  user: 'longshore:administrator',
  administrator: true,
  may: () => Promise.resolve(true),
  tenantsFor: (_verb, tenants) => Promise.resolve(tenants),
};

/** The namespace of a user who is a ServiceAccount. */
export function namespaceOfUser(user: string): string | undefined {
  return /^system:serviceaccount:([^:]+):/.exec(user)?.[1];
}

/** The tenants that a caller might have: those with a cluster, and a ServiceAccount's own namespace. */
export function candidateTenants(fleet: Fleet, caller: ApiCaller): string[] {
  const tenants = fleet.registrations().map(({ ref }) => ref.tenant);
  return [...new Set([...tenants, namespaceOfUser(caller.user) ?? []].flat())].sort();
}

/**
 * The clusters that a request may use. Access is decided before anything is looked up, so the answer about another
 * tenant's cluster is the same whether or not it exists.
 */
export async function clustersInScope(
  fleet: Fleet,
  caller: ApiCaller,
  access: RequiredAccess,
  { tenant, cluster }: ScopeQuery,
): Promise<Registration[]> {
  if (access === 'administrator' && !caller.administrator) {
    throw new HttpError('forbidden', 'This needs the token of the administrator');
  }
  if (access === 'administrator' || access === 'any-token') return [];

  const denial = `${caller.user} may not ${access} ${RESOURCE}.${API_GROUP}`;
  // Reading is granted for a whole tenant, so that a list and its items agree.
  const name = access === 'get' ? undefined : cluster;
  if (tenant && !(await caller.may({ verb: access, namespace: tenant, name }))) {
    throw new HttpError('forbidden', `${denial} in the namespace ${tenant}`);
  }
  if (fleet.unready()) throw new HttpError('unavailable', "The hub's registrations are not known yet");
  const tenants = new Set(
    tenant ? [tenant] : await caller.tenantsFor(access, candidateTenants(fleet, caller)),
  );
  if (tenants.size === 0 && !caller.administrator) {
    throw new HttpError(
      'forbidden',
      `${denial} in any namespace that has a cluster. Name a tenant to ask about it`,
    );
  }

  const clusters = fleet
    .registrations()
    .filter(({ ref }) => tenants.has(ref.tenant) && (cluster === undefined || ref.name === cluster));
  if (cluster !== undefined && clusters.length === 0 && access !== 'create') {
    const where = tenant ? ` in the tenant ${tenant}` : '';
    throw new HttpError('missing', `There is no cluster ${JSON.stringify(cluster)}${where}`);
  }
  return clusters;
}
