// Decides which registrations are admitted. Each claims some namespaces of a cluster, and no two admitted claims
// overlap. The hub comes first, then the kubeconfig's clusters, then whoever has held a verified claim the longest, and
// last the others by age. So neither an old Secret nor one whose credentials do not work can displace a holder.
//
// The result depends on nothing but the specs and the recorded claims, so every process comes to the same one.

import { refText } from '../model/cluster.ts';
import { joinProblems, type RegistrationSpec } from './registration.ts';

const SOURCE_ORDER = ['kubeconfig', 'longshore', 'capi', 'argocd'];

/** The part of a cluster that a registration works in. `address` and `authority` are those of `ClusterAccess`. */
export interface Claim {
  address: string;
  authority?: string | undefined;
  /** The uid of the namespace kube-system, where the credentials may read it. */
  uid?: string | undefined;
  /** Undefined for all. */
  namespaces?: string[] | undefined;
}

/** A claim whose credentials were seen to work. */
export interface VerifiedClaim {
  claim: Claim;
  /** Since when it has been held. It is undefined while another holds the claim, so waiting earns no priority. */
  since?: number | undefined;
}

/** How one spec fares against the others. */
export interface Resolution {
  spec: RegistrationSpec;
  claim?: Claim | undefined;
  /** The earlier wins a conflict. It is negative for the kubeconfig's clusters, and Infinity for a claim not held. */
  heldSince: number;
  isAdmitted: boolean;
  isOverLimit: boolean;
  /** Whether no earlier registration claims any part of its cluster. Only the first has the cluster-scoped objects. */
  isFirst: boolean;
  /** The registration that holds what this one claims. */
  conflict?: Resolution | undefined;
  problem: string | undefined;
}

interface Holder {
  resolution: Resolution;
  claim: Claim;
  rank: number;
}

const marksOf = ({ address, uid, authority }: Claim): string[] =>
  [address, uid ?? [], authority ?? []].flat();

/** The registrations that hold a claim. They are indexed, since a large fleet resolves all of its claims at each change. */
class Holders {
  /** By each of a cluster's marks: alone, and with each namespace that is claimed or `*`. */
  private readonly index = new Map<string, Holder[]>();
  private count = 0;

  add(resolution: Resolution, claim: Claim): void {
    const holder = { resolution, claim, rank: this.count++ };
    for (const key of [...marksOf(claim), ...this.keysOf(claim, claim.namespaces ?? ['*'])]) {
      if (!this.index.get(key)?.push(holder)) this.index.set(key, [holder]);
    }
  }

  hasClusterOf(claim: Claim): boolean {
    return marksOf(claim).some((mark) =>
      this.index.get(mark)?.some((its) => isSameCluster(its.claim, claim)),
    );
  }

  firstOverlapping(claim: Claim): Resolution | undefined {
    const keys = claim.namespaces ? this.keysOf(claim, [...claim.namespaces, '*']) : marksOf(claim);
    const found = keys.flatMap((key) => this.index.get(key)?.find((its) => overlaps(its.claim, claim)) ?? []);
    return found.sort((a, b) => a.rank - b.rank)[0]?.resolution;
  }

  private keysOf(claim: Claim, namespaces: string[]): string[] {
    return marksOf(claim).flatMap((mark) => namespaces.map((namespace) => `${mark} ${namespace}`));
  }
}

/** Gives one resolution for each name, in order of priority. `verified` is by the specs' keys. */
export function resolveConflicts(
  specs: readonly RegistrationSpec[],
  verified: ReadonlyMap<string, VerifiedClaim>,
  maxPerTenant: number,
): Resolution[] {
  const resolutions = resolveNames(byAge(specs), maxPerTenant);
  const withinLimit = resolutions.filter(({ isOverLimit }) => !isOverLimit);
  const all = withinLimit.flatMap(({ spec }) => verified.get(spec.key) ?? []);
  for (const each of withinLimit) {
    const { spec } = each;
    const own = verified.get(spec.key);
    // A broken Secret keeps its claim, because another process may still work with its last valid settings.
    each.claim = claimOf(spec, own) ?? own?.claim;
    if (spec.source === 'kubeconfig') each.heldSince = spec.isHub ? -2 : -1;
    else if (each.claim) each.heldSince = heldSince(each.claim, own, all);
  }
  resolutions.sort((a, b) => (a.heldSince === b.heldSince ? 0 : a.heldSince - b.heldSince));

  const holders = new Holders();
  for (const each of resolutions) {
    const { spec, claim } = each;
    if (!claim) continue;
    each.conflict = holders.firstOverlapping(claim);
    if (each.conflict) {
      each.problem = joinProblems(each.problem, conflictProblem(spec, claim, each.conflict));
      continue;
    }
    each.isAdmitted = spec.access !== undefined && spec.options !== undefined;
    each.isFirst = !holders.hasClusterOf(claim);
    holders.add(each, claim);
  }
  return resolutions;
}

/** A claim is stored in the hub, so it takes only digests from the access. */
export function claimOf({ access, options }: RegistrationSpec, verified?: VerifiedClaim): Claim | undefined {
  if (!access || !options) return undefined;
  const uid = verified && isSameServer(verified.claim, access) ? verified.claim.uid : undefined;
  return { address: access.address, authority: access.authority, uid, namespaces: options.namespaces };
}

/** Different clusters can share a CA, and an address too, so their uids decide where both are known. */
export function isSameCluster(a: Claim, b: Claim): boolean {
  if (a.uid && b.uid) return a.uid === b.uid;
  return a.address === b.address || (a.authority !== undefined && a.authority === b.authority);
}

export function overlaps(a: Claim, b: Claim): boolean {
  if (!isSameCluster(a, b)) return false;
  return !a.namespaces || !b.namespaces || a.namespaces.some((name) => b.namespaces?.includes(name));
}

function isSameServer(a: Claim, b: Claim): boolean {
  return a.address === b.address && a.authority === b.authority;
}

export function isSameClaim(a: Claim, b: Claim): boolean {
  return isSameServer(a, b) && a.namespaces?.join() === b.namespaces?.join();
}

/**
 * Since when a registration has held what it claims now, or Infinity. An edit keeps the old date only if it takes
 * nothing from another, so an old Secret cannot be edited to displace a newer one.
 */
function heldSince(claim: Claim, own: VerifiedClaim | undefined, all: readonly VerifiedClaim[]): number {
  if (own?.since === undefined) return Infinity;
  if (isSameClaim(own.claim, claim) && own.claim.uid === claim.uid) return own.since;
  const intrudesOn = (other: VerifiedClaim): boolean =>
    overlaps(other.claim, claim) ||
    (isSameCluster(other.claim, claim) && !isSameCluster(other.claim, own.claim));
  return all.some((other) => other !== own && other.since !== undefined && intrudesOn(other))
    ? Infinity
    : own.since;
}

/** The `since` to record for a verified claim: the old one, or else `now`, and none if another holds any of it. */
export function sinceToRecord(
  claim: Claim,
  own: VerifiedClaim | undefined,
  all: readonly VerifiedClaim[],
  now: number,
): number | undefined {
  const since = Math.min(heldSince(claim, own, all), now);
  const isHeld = all.some(
    (other) => other !== own && (other.since ?? Infinity) < since && overlaps(other.claim, claim),
  );
  return isHeld ? undefined : since;
}

/** Names the other registration only to its own tenant. */
export function conflictProblem(spec: RegistrationSpec, claim: Claim, holder: Resolution): string {
  const { ref } = holder.spec;
  const known = ref.tenant === spec.ref.tenant ? ` as ${ref.name}` : '';
  const isGuess = !(claim.uid && holder.claim?.uid);
  const advice =
    '. If two clusters only share an address or a CA, let the credentials of both get the namespace kube-system';
  return `this cluster is registered already${known}, with overlapping namespaces${isGuess ? advice : ''}`;
}

export function limitProblem(maxPerTenant: number): string {
  return `the tenant has reached its limit of ${maxPerTenant} clusters`;
}

/** The oldest spec of each name gets that name, and a tenant's oldest specs fill its limit. */
function resolveNames(oldestFirst: RegistrationSpec[], maxPerTenant: number): Resolution[] {
  const byName = new Map<string, Resolution>();
  const counts = new Map<string, number>();
  const clashed = new Set<Resolution>();
  for (const spec of oldestFirst) {
    const { ref, source, secret } = spec;
    const holder = byName.get(refText(ref));
    if (holder) {
      const other = source === 'kubeconfig' ? 'a context' : `the ${source} Secret ${secret?.name}`;
      if (!clashed.has(holder))
        holder.problem = joinProblems(holder.problem, `${other} has the same name, and is ignored`);
      clashed.add(holder);
      continue;
    }
    const count = source === 'kubeconfig' ? 0 : (counts.get(ref.tenant) ?? 0) + 1;
    if (count > 0) counts.set(ref.tenant, count);
    const isOverLimit = count > maxPerTenant;
    const problem = isOverLimit ? limitProblem(maxPerTenant) : spec.problem;
    byName.set(refText(ref), {
      spec,
      heldSince: Infinity,
      isAdmitted: false,
      isOverLimit,
      isFirst: false,
      problem,
    });
  }
  return [...byName.values()];
}

function byAge(specs: readonly RegistrationSpec[]): RegistrationSpec[] {
  const order = ({ isHub, createdAt, source, ref, key }: RegistrationSpec): string =>
    `${isHub ? 0 : 1} ${createdAt} ${SOURCE_ORDER.indexOf(source)} ${refText(ref)} ${key}`;
  const ranked = specs.map((spec) => ({ spec, order: order(spec) }));
  return ranked.sort((a, b) => (a.order < b.order ? -1 : 1)).map(({ spec }) => spec);
}
