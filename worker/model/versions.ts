// A controller's version in a cluster covers its code and what it can see of the fleet: the cluster's labels and
// namespaces, and with `remote` the registrations. A change to any of those therefore runs every key, as new code
// would, and is not lost if processes are down or hear of it late.

import { digest } from '../../infra/primitives/digest.ts';
import type { Member, MemberChange, Registration } from './cluster.ts';
import { loadedControllers } from './functions.ts';
import { actsAsHub } from './grants.ts';
import type { LoadedController, Runtime } from './runtime.ts';

/** Subscribers are not told when a refused registration changes, so the digests are kept only this long. */
const FRESH_MS = 250;
/** No tenant has this name. */
const WHOLE_FLEET = '';

export function labelsOf({ labels }: Pick<Member, 'labels'>): string[] {
  return Object.entries(labels)
    .map((label) => label.join('='))
    .sort();
}

function factsOf(registration: Registration): string {
  const { ref, mode, namespaces, grants, member } = registration;
  return JSON.stringify([ref.tenant, ref.name, labelsOf(registration), mode, namespaces, grants, member?.id]);
}

export class Versions {
  readonly close: () => void;
  private readonly digests = new Map<string, string>();
  private clearedAt = 0;

  constructor(private readonly runtime: Runtime) {
    this.close = runtime.fleet.subscribe(() => this.digests.clear());
  }

  /** What a worker announces, and what a watcher makes a resync with. */
  ofRuns(member: Member, { controller, version }: LoadedController): string {
    const seen = labelsOf(member);
    if (controller.remote) {
      seen.push(this.digestOf(actsAsHub(this.runtime.fleet, member) ? WHOLE_FLEET : member.ref.tenant));
    }
    if (member.namespaces) seen.push(digest(member.namespaces.toSorted()));
    return seen.length > 0 ? `${version}.${digest(seen)}` : version;
  }

  /** The members in which a change may have changed a version. */
  touchedBy({ before, after }: MemberChange): string[] {
    const { fleet } = this.runtime;
    const remote = loadedControllers(this.runtime).filter(({ controller }) => controller.remote);
    if (remote.length === 0) return after ? [after.id] : [];
    const { tenant } = (after ?? before)!.ref;
    const seesIt = (member: Member): boolean =>
      remote.some(
        ({ controller }) => actsAsHub(fleet, member) || (!controller.hubOnly && member.ref.tenant === tenant),
      );
    return fleet.members().flatMap((member) => (member.id === after?.id || seesIt(member) ? member.id : []));
  }

  private digestOf(tenant: string): string {
    if (performance.now() - this.clearedAt > FRESH_MS) {
      this.digests.clear();
      this.clearedAt = performance.now();
    }
    if (!this.digests.has(tenant)) {
      const all = this.runtime.fleet.registrations();
      const seen = all.filter(({ ref }) => tenant === WHOLE_FLEET || ref.tenant === tenant);
      this.digests.set(tenant, digest(seen.map(factsOf).sort()));
    }
    return this.digests.get(tenant)!;
  }
}
