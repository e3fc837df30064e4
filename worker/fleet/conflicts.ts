import { type Claim, isSameCluster, isSameSite, overlaps, type Proof, seniorityOf } from './claims.ts';
import { type Entry, refText } from './entry.ts';

/** What becomes of an entry among the others. */
export interface Verdict {
  entry: Entry;
  claim: Claim | undefined;
  /** Lower wins. Infinity until its claim is proved. */
  seniority: number;
  isAdmitted: boolean;
  isOverLimit: boolean;
  /** Whether it is the senior registration of its cluster, and so has the cluster-scoped objects. */
  isFirst: boolean;
  /** The registration that it duplicates. */
  rival: Verdict | undefined;
  problem: string | undefined;
}

const SOURCE_ORDER = ['kubeconfig', 'longshore', 'capi', 'argocd'];

/** One verdict for each name, seniors first. It depends on nothing but its arguments, so every process agrees. */
export function admit(
  entries: readonly Entry[],
  proofOf: (key: string) => Proof | undefined,
  maxPerTenant: number,
): Verdict[] {
  const verdicts = settleNames(entries.toSorted(byAge), maxPerTenant);
  const contenders = verdicts.filter(({ isOverLimit }) => !isOverLimit);
  const proofs = contenders.flatMap(({ entry }) => proofOf(entry.key) ?? []);
  for (const verdict of contenders) {
    const { entry } = verdict;
    const proof = proofOf(entry.key);
    // A broken Secret may still run on its last valid settings in another process.
    verdict.claim = claimOf(entry, proof) ?? proof?.claim;
    if (entry.source === 'kubeconfig') verdict.seniority = entry.isHub ? -2 : -1;
    else if (verdict.claim) verdict.seniority = seniorityOf(verdict.claim, proof, proofs);
  }
  verdicts.sort((a, b) => (a.seniority === b.seniority ? 0 : a.seniority - b.seniority));

  const holders: (Verdict & { claim: Claim })[] = [];
  for (const verdict of verdicts) {
    const { entry, claim } = verdict;
    if (!claim) continue;
    const neighbours = holders.filter((holder) => isSameCluster(holder.claim, claim));
    verdict.rival = neighbours.find((holder) => overlaps(holder.claim, claim));
    if (verdict.rival) {
      addProblem(verdict, duplicateProblem(entry, claim, verdict.rival));
      continue;
    }
    verdict.isAdmitted = entry.target !== undefined && entry.terms !== undefined;
    verdict.isFirst = neighbours.length === 0;
    holders.push(Object.assign(verdict, { claim }));
  }
  return verdicts;
}

export function claimOf({ target, terms }: Entry, proof?: Proof): Claim | undefined {
  if (!target || !terms) return undefined;
  const uid = proof && isSameSite(proof.claim, target.site) ? proof.claim.uid : undefined;
  return { ...target.site, uid, namespaces: terms.namespaces };
}

/** Names the other registration only to its own tenant. */
export function duplicateProblem(entry: Entry, claim: Claim, rival: Verdict): string {
  const { ref } = rival.entry;
  const known = ref.tenant === entry.ref.tenant ? ` as ${ref.name}` : '';
  const isGuess = claim.address !== rival.claim?.address && !(claim.uid && rival.claim?.uid);
  const advice =
    '. If two clusters only share a CA, let the credentials of both get the namespace kube-system';
  return `this cluster is registered already${known}, with overlapping namespaces${isGuess ? advice : ''}`;
}

export function limitProblem(maxPerTenant: number): string {
  return `the tenant has reached its limit of ${maxPerTenant} clusters`;
}

function settleNames(oldestFirst: Entry[], maxPerTenant: number): Verdict[] {
  const byName = new Map<string, Verdict>();
  const counts = new Map<string, number>();
  const clashed = new Set<Verdict>();
  for (const entry of oldestFirst) {
    const { ref, source, secret, problem } = entry;
    const holder = byName.get(refText(ref));
    if (holder) {
      const other = source === 'kubeconfig' ? 'a context' : `the ${source} Secret ${secret?.name}`;
      if (!clashed.has(holder)) addProblem(holder, `${other} has the same name, and is ignored`);
      clashed.add(holder);
      continue;
    }
    const count = source === 'kubeconfig' ? 0 : (counts.get(ref.tenant) ?? 0) + 1;
    if (count > 0) counts.set(ref.tenant, count);
    const isOverLimit = count > maxPerTenant;
    byName.set(refText(ref), {
      entry,
      claim: undefined,
      seniority: Infinity,
      isAdmitted: false,
      isOverLimit,
      isFirst: false,
      rival: undefined,
      problem: isOverLimit ? limitProblem(maxPerTenant) : problem,
    });
  }
  return [...byName.values()];
}

function addProblem(verdict: Verdict, problem: string): void {
  verdict.problem = verdict.problem ? `${verdict.problem}; ${problem}` : problem;
}

function byAge(a: Entry, b: Entry): number {
  const order = ({ isHub, createdAt, source, ref, key }: Entry): string =>
    `${isHub ? 0 : 1} ${createdAt} ${SOURCE_ORDER.indexOf(source)} ${refText(ref)} ${key}`;
  return order(a) < order(b) ? -1 : 1;
}
