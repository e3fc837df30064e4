import { backoff } from '../../infra/primitives/waiting.ts';
import { type Claim, dateOf, isSameClaim, isSameCluster, type Proof } from './claims.ts';
import type { Verdict } from './conflicts.ts';
import type { Following } from './following.ts';
import type { Probe } from './probe.ts';

/** A cluster may be rebuilt, or let its credentials read more. */
const RECHECK_MS = 600_000;
/** How long a new claim waits for the probe of an older one, so that a race does not decide between them. */
const COURTESY_MS = 3000;
/** How long a registration that has been edited keeps its old claim without proving the new one. */
const LAPSE_MS = 30_000;

interface Trial {
  /** The credentials and the namespaces that are tried. */
  subject: string;
  dueAt: number;
  failures: number;
  isAnswered: boolean;
  /** What a probe has proved and the record does not show yet. */
  proved?: { claim: Claim; at: number } | undefined;
  /** The date that it gets if it is free. It stays put while the record is being written. */
  date?: number | undefined;
  editedAt?: number | undefined;
}

/** Tries each registration's credentials on what it claims. Otherwise a public CA certificate would claim a cluster. */
export class ClaimVerifier {
  readonly #probe: Probe;
  readonly #following: Following;
  readonly #trials = new Map<string, Trial>();
  #latest = 0;

  constructor(probe: Probe, following: Following) {
    this.#probe = probe;
    this.#following = following;
  }

  /** Starts the probes that are due, and gives the proofs that should replace those in `recorded`. */
  advance(verdicts: Verdict[], recorded: ReadonlyMap<string, Proof>): Map<string, Proof> {
    const keys = new Set(verdicts.map(({ entry }) => entry.key));
    for (const key of this.#trials.keys()) if (!keys.has(key)) this.#trials.delete(key);
    const proofs = new Map([...recorded].filter(([key]) => keys.has(key)));
    for (const { since = 0 } of proofs.values()) this.#latest = Math.max(this.#latest, since);
    const fresh = new Map<string, Proof>();
    const unanswered: Claim[] = [];
    for (const verdict of verdicts) {
      const { key } = verdict.entry;
      const held = proofs.get(key);
      const trial = this.#try(verdict, held);
      if (!trial || !verdict.claim) continue;
      const { proved } = trial;
      const yields = proved && performance.now() - proved.at < COURTESY_MS;
      const isWaiting = yields && unanswered.some((older) => isSameCluster(older, proved.claim));
      if (!held && (isWaiting || !trial.isAnswered)) unanswered.push(verdict.claim);
      const proof = isWaiting ? undefined : this.#revise(verdict, trial, held, proofs);
      if (!proof) continue;
      fresh.set(key, proof);
      proofs.set(key, proof);
    }
    return fresh;
  }

  /** Undefined if the recorded proof is right. */
  #revise(
    { claim: current, entry, rival }: Verdict,
    trial: Trial,
    held: Proof | undefined,
    all: Map<string, Proof>,
  ): Proof | undefined {
    const isEdited = held && !isSameClaim(held.claim, current!);
    trial.editedAt = isEdited ? (trial.editedAt ?? performance.now()) : undefined;
    const proved = trial.proved?.claim;
    if (proved && held && isSameClaim(held.claim, proved) && held.claim.uid === proved.uid)
      trial.proved = undefined;
    if (isEdited && !trial.proved) {
      const hasLapsed = entry.source !== 'kubeconfig' && performance.now() - trial.editedAt! > LAPSE_MS;
      return hasLapsed && held.since !== undefined ? { claim: held.claim } : undefined;
    }
    const claim = trial.proved?.claim ?? held?.claim;
    if (!claim) return undefined;
    if (!trial.proved && held?.since !== undefined && !rival) {
      trial.date = undefined;
      return undefined;
    }
    trial.date ??= this.#latest = Math.max(Date.now(), this.#latest + 1);
    const since = dateOf(claim, held, [...all.values()], trial.date);
    if (since === undefined) trial.date = undefined;
    return trial.proved || since !== held?.since ? { claim, since } : undefined;
  }

  #try({ entry, claim }: Verdict, held: Proof | undefined): Trial | undefined {
    const { key, target, terms, source } = entry;
    if (!claim || !target || !terms) return undefined;
    const subject = `${target.revision} ${claim.namespaces?.join()}`;
    const before = this.#trials.get(key);
    const isSettled = !before && held && isSameClaim(held.claim, claim);
    const trial: Trial =
      before?.subject === subject
        ? before
        : {
            subject,
            dueAt: isSettled ? performance.now() + backoff(1, RECHECK_MS, RECHECK_MS) : 0,
            failures: 0,
            isAnswered: false,
            editedAt: before?.editedAt,
          };
    this.#trials.set(key, trial);
    if (performance.now() < trial.dueAt) return trial;

    trial.dueAt = Infinity;
    const { signal, changed } = this.#following;
    // The operator's own kubeconfig has nothing to prove.
    void this.#probe(target.config, source === 'kubeconfig' ? [] : claim.namespaces, signal).then(
      (probed) => {
        const at = performance.now();
        trial.isAnswered = true;
        trial.failures = probed?.hasAccess ? 0 : trial.failures + 1;
        trial.proved = probed?.hasAccess ? { claim: { ...claim, uid: probed.uid }, at } : undefined;
        trial.dueAt = at + (trial.proved ? RECHECK_MS : backoff(trial.failures, 1000, 60_000));
        changed();
      },
    );
    return trial;
  }
}
