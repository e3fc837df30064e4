import type { Fleet, Registration } from '../../model/cluster.ts';
import type { Caller } from './caller.ts';
import { API_GROUP, homeOf } from './hub-reviews.ts';
import { Refusal } from './refusal.ts';
import type { Route, Target } from './route.ts';

/** The tenants that a caller might have: those with a cluster, and a ServiceAccount's own namespace. */
export function candidateTenants(fleet: Fleet, caller: Caller): string[] {
  const tenants = fleet.registrations().map(({ ref }) => ref.tenant);
  return [...new Set([...tenants, homeOf(caller.user) ?? []].flat())].sort();
}

/**
 * The clusters that a request may use. Access is decided before anything is looked up, so the answer about another
 * tenant's cluster is the same whether or not it exists.
 */
export async function clustersInScope(
  fleet: Fleet,
  caller: Caller,
  { access, resource = 'clusters' }: Pick<Route, 'access' | 'resource'>,
  { tenant, cluster }: Target,
): Promise<Registration[]> {
  if (access === 'administrator' && !caller.administrator) {
    throw new Refusal('forbidden', 'This needs the token of the administrator');
  }
  if (access === 'administrator' || access === 'any-token') return [];

  const denial = `${caller.user} may not ${access} ${resource}.${API_GROUP}`;
  // Reading is granted for a whole tenant, so that a list and its items agree.
  const name = access === 'get' ? undefined : cluster;
  if (tenant && !(await caller.may({ verb: access, resource, namespace: tenant, name }))) {
    throw new Refusal('forbidden', `${denial} in the namespace ${tenant}`);
  }
  if (fleet.unready()) throw new Refusal('unavailable', "The hub's registrations are not known yet");
  const tenants = new Set(
    tenant ? [tenant] : await caller.tenantsFor(access, resource, candidateTenants(fleet, caller)),
  );
  if (tenants.size === 0 && !caller.administrator) {
    throw new Refusal(
      'forbidden',
      `${denial} in any namespace that has a cluster. Name a tenant to ask about it`,
    );
  }

  const clusters = fleet
    .registrations()
    .filter(({ ref }) => tenants.has(ref.tenant) && (cluster === undefined || ref.name === cluster));
  if (cluster !== undefined && clusters.length === 0 && access !== 'create') {
    const where = tenant ? ` in the tenant ${tenant}` : '';
    throw new Refusal('missing', `There is no cluster ${JSON.stringify(cluster)}${where}`);
  }
  return clusters;
}
