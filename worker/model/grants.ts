// Decides where a controller runs, and which other clusters its keys may reach. No key ever reaches a cluster of
// another tenant.

import type { Controller } from '../sdk/controller.ts';
import type { ObjectKey } from '../sdk/kind.ts';
import type { Fleet, Member, Registration } from './cluster.ts';

/** An installation that has no hub treats its own cluster as one. */
export function actsAsHub(fleet: Fleet, member: Member): boolean {
  return member.isHub || member.client === fleet.home.client;
}

/** Whether a controller runs in a member: it is enabled there, and not kept to the hub. */
export function runsIn(fleet: Fleet, member: Member, controller: Controller): boolean {
  return member.runs(controller.name) && (!controller.hubOnly || actsAsHub(fleet, member));
}

/** A key, and where it runs. */
export interface Caller {
  controller: Controller;
  cluster: Member;
  key: ObjectKey;
}

/**
 * Decides which clusters a key may reach. In the hub a namespace is a tenant, so a namespaced key there acts for that
 * tenant and never for the hub's own. Any other key acts for the tenant of its cluster. A target must also list the
 * controller in its grants, unless the controller is `hubOnly` and the key is in the tenant's own namespace.
 */
export function grantOf(
  fleet: Fleet,
  { controller, cluster, key }: Caller,
): (target: Pick<Member, 'ref' | 'grants'>) => boolean {
  const keyTenant = actsAsHub(fleet, cluster) ? key.namespace : undefined;
  const tenant = keyTenant ?? cluster.ref.tenant;
  const needsGrant = !(controller.hubOnly && keyTenant !== undefined);
  return ({ ref, grants }) => ref.tenant === tenant && (!needsGrant || grants.includes(controller.name));
}

/** Sorted by name. Of two registrations with one name, the usable one counts. */
export function grantedClusters(fleet: Fleet, caller: Caller): Registration[] {
  const allows = grantOf(fleet, caller);
  const byName = new Map<string, Registration>();
  for (const registration of fleet.registrations()) {
    const { name } = registration.ref;
    if (allows(registration) && !byName.get(name)?.member) byName.set(name, registration);
  }
  return [...byName.keys()].sort().map((name) => byName.get(name)!);
}
