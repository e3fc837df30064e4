// Tries each registration's credentials on the namespaces that it claims. Without that, a cluster's address and CA
// certificate, which are public, would be enough to claim it.
//
// A registration is probed when it is new or edited, with backoff while it fails, and every ten minutes after that. A
// success is proposed as a `VerifiedClaim` until the recorded one shows it. A failure takes no recorded claim away, so
// an outage costs a tenant nothing. A claim loses its priority to an unverified edit, or in a lost conflict.
//
// Where clusters share an address, only their uids keep two registrations of one cluster apart, and a recorded uid goes
// out of date with new credentials or a rebuild. So there a registration runs only once this process has seen its uid
// with its present credentials. A new uid is recorded, and runs, only once the others at the address have been probed
// again. That holds in each process, also in one that learns of the uid from another's record.

import { createClient } from '../../infra/kube/client.ts';
import type { ClusterConfig } from '../../infra/kube/config.ts';
import { isApiError } from '../../infra/kube/errors.ts';
import { getObject, unlessForbidden } from '../../infra/kube/reads.ts';
import type { KubeClient, ResourceType } from '../../infra/kube/types.ts';
import { Semaphore } from '../../infra/primitives/limiters.ts';
import { backoff, onAbort, settlesWithin } from '../../infra/primitives/waiting.ts';
import { USER_AGENT } from '../model/release.ts';
import { Namespace } from '../sdk/builtin.ts';
import {
  type Claim,
  isSameClaim,
  isSameCluster,
  type Resolution,
  sinceToRecord,
  type VerifiedClaim,
} from './conflicts.ts';
import type { HubDeps } from './sources.ts';

const PROBE_MS = 20_000;
/** Hundreds of TLS handshakes at once would all time out. A probe that takes longer than its turn no longer counts. */
const PROBES_AT_ONCE = 8;
const TURN_MS = 1000;
/** A verified claim is probed again, because its cluster may be rebuilt, or may let the credentials read its uid. */
const RECHECK_MS = 600_000;
/** How long a new claim waits for the probe of an older one, so that a race does not decide between them. */
const YIELD_MS = 3000;
/** How long a registration that has been edited keeps its old claim without verifying the new one. */
const LAPSE_MS = 30_000;

/** The probes of one registration. */
interface ProbeState {
  /** The credentials and the namespaces that are tried. */
  subject: string;
  dueAt: number;
  failures: number;
  isAnswered: boolean;
  /** The claim as it was last resolved, with the recorded uid. */
  claim: Claim;
  /** The uid in the last answer, unless it has been doubted and the next probe got none. */
  uid?: string | undefined;
  /** Its recorded uid is in doubt until a probe ends, because another has been seen at its address. */
  isDoubted?: boolean;
  /** The others that its uid has put in doubt, until each has been probed. */
  doubted: ProbeState[];
  /** What a probe has verified and the record does not show yet. */
  verified?: { claim: Claim; at: number } | undefined;
  /** The `since` that it gets if nobody holds the claim. It does not change while the record is being written. */
  date?: number | undefined;
  editedAt?: number | undefined;
}

export class ClaimVerifier {
  readonly #deps: HubDeps;
  readonly #states = new Map<string, ProbeState>();
  readonly #turns = new Semaphore(PROBES_AT_ONCE);
  /** The latest `since` that is known. A new one is later, even if this process's clock is behind. */
  #latest = 0;
  /** The addresses at which more than one uid is recorded. */
  #shared = new Set<string>();

  constructor(deps: HubDeps) {
    this.#deps = deps;
  }

  /** Starts the probes that are due, and gives the verified claims that should replace those in `recorded`. */
  advance(
    resolutions: Resolution[],
    recorded: ReadonlyMap<string, VerifiedClaim>,
  ): Map<string, VerifiedClaim> {
    const keys = new Set(resolutions.map(({ spec }) => spec.key));
    for (const key of this.#states.keys()) if (!keys.has(key)) this.#forget(key);
    const claims = new Map([...recorded].filter(([key]) => keys.has(key)));
    for (const { since = 0 } of claims.values()) this.#latest = Math.max(this.#latest, since);
    this.#shared = sharedAddresses(resolutions);
    const fresh = new Map<string, VerifiedClaim>();
    const unanswered: Claim[] = [];
    for (const resolution of resolutions) {
      const { key } = resolution.spec;
      const held = claims.get(key);
      const state = this.#probeIfDue(resolution, held);
      if (!state || !resolution.claim) continue;
      state.doubted = state.doubted.filter(({ isDoubted }) => isDoubted);
      const { verified } = state;
      const yields = verified && performance.now() - verified.at < YIELD_MS;
      const isWaiting =
        (yields && unanswered.some((older) => isSameCluster(older, verified.claim))) ||
        (verified && state.doubted.length > 0);
      if (!held && (isWaiting || !state.isAnswered)) unanswered.push(resolution.claim);
      const revised = isWaiting ? undefined : this.#revise(resolution, state, held, claims);
      if (!revised) continue;
      fresh.set(key, revised);
      claims.set(key, revised);
    }
    return fresh;
  }

  /** Whether a registration shares its address with another cluster, and may not lead to the one that is recorded. */
  isUnconfirmed({ spec, claim }: Resolution): boolean {
    if (!claim || !this.#shared.has(claim.address)) return false;
    const state = this.#states.get(spec.key);
    return state?.uid !== claim.uid || Boolean(state?.doubted.length);
  }

  /** Whether a registration's first probe is under way, or what a probe has found is yet to be resolved. */
  isPending({ spec }: Resolution): boolean {
    const state = this.#states.get(spec.key);
    return state !== undefined && (!state.isAnswered || state.verified !== undefined);
  }

  /** Gives what should be recorded for one registration, or undefined if the record is right. */
  #revise(
    { claim: current, spec, conflict }: Resolution,
    state: ProbeState,
    held: VerifiedClaim | undefined,
    all: Map<string, VerifiedClaim>,
  ): VerifiedClaim | undefined {
    const isEdited = held && !isSameClaim(held.claim, current!);
    state.editedAt = isEdited ? (state.editedAt ?? performance.now()) : undefined;
    const verified = state.verified?.claim;
    if (verified && held && isSameClaim(held.claim, verified) && held.claim.uid === verified.uid)
      state.verified = undefined;
    if (isEdited && !state.verified) {
      const hasLapsed = spec.source !== 'kubeconfig' && performance.now() - state.editedAt! > LAPSE_MS;
      return hasLapsed && held.since !== undefined ? { claim: held.claim } : undefined;
    }
    const claim = state.verified?.claim ?? held?.claim;
    if (!claim) return undefined;
    if (!state.verified && held?.since !== undefined && !conflict) {
      state.date = undefined;
      return undefined;
    }
    state.date ??= this.#latest = Math.max(Date.now(), this.#latest + 1);
    const since = sinceToRecord(claim, held, [...all.values()], state.date);
    if (since === undefined) state.date = undefined;
    return state.verified || since !== held?.since ? { claim, since } : undefined;
  }

  /** Starts a probe if one is due. Other credentials or namespaces begin a new state. */
  #probeIfDue({ spec, claim }: Resolution, held: VerifiedClaim | undefined): ProbeState | undefined {
    const { key, access, options, source } = spec;
    if (!claim || !access || !options) {
      this.#forget(key);
      return undefined;
    }
    // A renewed token leads where its predecessor did, so it stops no run at a shared address.
    const subject = `${(access.renewable ?? access).revision} ${claim.namespaces?.join()}`;
    const before = this.#states.get(key);
    const isRecorded = !before && held && isSameClaim(held.claim, claim);
    const state: ProbeState =
      before?.subject === subject
        ? before
        : {
            subject,
            dueAt: isRecorded ? performance.now() + backoff(1, RECHECK_MS, RECHECK_MS) : 0,
            failures: 0,
            isAnswered: false,
            claim,
            doubted: [],
            editedAt: before?.editedAt,
          };
    if (state !== before) this.#forget(key);
    this.#states.set(key, state);
    const isRecordedAnew = state === before ? state.claim.uid !== claim.uid : !before;
    if (isRecordedAnew && claim.uid && claim.uid !== state.uid && this.#shared.has(claim.address))
      this.#doubtOthers(state, claim.uid, ({ isAnswered }) => isAnswered);
    const isOutdated = !state.isAnswered || (state.claim.uid !== claim.uid && state.uid !== claim.uid);
    const isUrgent = state.isDoubted || (isOutdated && this.#shared.has(claim.address));
    state.claim = claim;
    if (state.dueAt === Infinity || (performance.now() < state.dueAt && !isUrgent)) return state;

    state.dueAt = Infinity;
    // The operator's own kubeconfig is trusted, so its clusters are only asked for their uid.
    const namespaces = source === 'kubeconfig' ? [] : claim.namespaces;
    void this.#probeInTurn(key, state, access.config, namespaces).then((probed) => {
      const at = performance.now();
      const uid = probed || state.isDoubted ? probed?.uid : state.uid;
      const isNews = probed && uid !== state.uid && uid !== state.claim.uid;
      if (isNews) this.#doubtOthers(state, uid);
      const isAwaited = state.isDoubted || (uid !== state.uid && this.#shared.has(claim.address));
      [state.uid, state.isAnswered, state.isDoubted] = [uid, true, false];
      state.failures = probed?.hasAccess ? 0 : state.failures + 1;
      state.verified = probed?.hasAccess ? { claim: { ...claim, uid }, at } : undefined;
      state.dueAt = at + (state.verified ? RECHECK_MS : backoff(state.failures, 1000, 60_000));
      // Most probes only confirm the record, and a change costs a pass over every registration.
      const changesNothing =
        held && isSameClaim(held.claim, claim) && (!state.verified || probed?.uid === held.claim.uid);
      if (isAwaited || !changesNothing) this.#deps.changed();
    });
    return state;
  }

  /** Has the others at an address probed again if they are recorded with another uid. */
  #doubtOthers(state: ProbeState, uid: string | undefined, may = (_: ProbeState): boolean => true): void {
    state.doubted = [...this.#states.values()].filter(
      (other) =>
        other !== state &&
        other.claim.address === state.claim.address &&
        (other.claim.uid ?? uid) !== uid &&
        may(other),
    );
    for (const other of state.doubted) other.isDoubted = true;
  }

  #forget(key: string): void {
    const state = this.#states.get(key);
    // Others would wait for ever for its next probe.
    if (state) state.isDoubted = false;
    this.#states.delete(key);
  }

  /** Those that have failed go last, so that clusters which hang do not hold up a new one. */
  async #probeInTurn(
    key: string,
    state: ProbeState,
    config: ClusterConfig,
    namespaces: string[] | undefined,
  ): ReturnType<typeof probe> {
    const { kinds, signal } = this.#deps;
    await this.#turns.acquire(undefined, state.failures === 0);
    const isWanted = !signal.aborted && this.#states.get(key) === state;
    const probing = isWanted ? probe(config, namespaces, kinds, signal) : Promise.resolve(undefined);
    void settlesWithin(probing, TURN_MS).then(() => this.#turns.release());
    return probing;
  }
}

function sharedAddresses(resolutions: Resolution[]): Set<string> {
  const uids = new Map<string, string>();
  const shared = new Set<string>();
  for (const { claim } of resolutions) {
    if (!claim?.uid) continue;
    if ((uids.get(claim.address) ?? claim.uid) !== claim.uid) shared.add(claim.address);
    uids.set(claim.address, claim.uid);
  }
  return shared;
}

/**
 * Asks a cluster for its uid, and whether the credentials may list one of the kinds in each namespace. It only reads,
 * and gives undefined if there is no answer.
 */
export async function probe(
  config: ClusterConfig,
  namespaces: string[] | undefined,
  kinds: readonly ResourceType[],
  stop?: AbortSignal,
): Promise<{ hasAccess: boolean; uid: string | undefined } | undefined> {
  const client = await createClient(config, { userAgent: USER_AGENT }).catch(() => {});
  if (!client) return undefined;
  const close = (): void => void client.close();
  const timer = setTimeout(close, PROBE_MS);
  const stopListening = onAbort(stop, close);
  try {
    stop?.throwIfAborted();
    const kubeSystem = await getObject(client, Namespace, { name: 'kube-system' }).catch(unlessForbidden);
    const uid = kubeSystem && /^[\w-]{1,64}$/.exec(kubeSystem.metadata.uid)?.[0];
    for (const namespace of namespaces ?? [undefined]) {
      if (!(await mayListAny(client, kinds, namespace))) return { hasAccess: false, uid };
    }
    return { hasAccess: true, uid };
  } catch {
    return undefined;
  } finally {
    clearTimeout(timer);
    stopListening();
    close();
  }
}

/** Only a namespaced kind shows access to a namespace, so the others count only if there is none. */
async function mayListAny(
  client: KubeClient,
  kinds: readonly ResourceType[],
  namespace: string | undefined,
): Promise<boolean> {
  const namespaced = kinds.filter((kind) => kind.namespaced);
  for (const type of namespaced.length > 0 ? namespaced : kinds) {
    try {
      await client.list({ type, namespace, metadataOnly: true }, 1)[Symbol.asyncIterator]().next();
      return true;
    } catch (error) {
      // A CRD that is not installed gives 404, but only to those who may list it.
      if (isApiError(error, 404)) return true;
      if (!isApiError(error, 403)) throw error;
    }
  }
  return false;
}
