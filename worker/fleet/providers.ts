// The two ways in which a live fleet learns its clusters. `HubProvider` reads the registrations, decides on them and
// records its decisions. `PoolProvider` is for a pool that may not read the registrations: it takes the decisions from
// those records, and the credentials from Secrets of its own.

import type { Informer } from '../../infra/kube/informer.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { refText } from '../model/cluster.ts';
import { Secret } from '../sdk/builtin.ts';
import { isAgentServer } from './agents.ts';
import { ClaimVerifier } from './claim-verifier.ts';
import { CLUSTER_ANNOTATION, poolSecretName, TYPE_LABEL } from './cluster-secret.ts';
import { type Resolution, resolveConflicts, type VerifiedClaim } from './conflicts.ts';
import { attempt, type Attempted, type ClusterAccess, readAccess } from './registration.ts';
import { type Decision, decisionOf, recordInformer, RecordWriter, type StoredRecord } from './records.ts';
import { type HubDeps, hubInformer, Sources } from './sources.ts';

const SYNC_MS = 1000;
/** Without records, how long a start waits for the uids of contexts that seem to be one cluster. */
const UIDS_MS = 3000;

/** A decision, and how this process connects to the cluster. */
export interface ProvidedCluster {
  decision: Decision;
  access?: ClusterAccess | undefined;
  /** When this process learnt that the decision was current, by `performance.now()`. */
  heardAt: number;
  /** Lists the registration's Secret again. A pool has none, because it reads only the records. */
  reread?: () => void;
  /** Its credentials may lead to another registration's cluster, so nothing may run in it yet. */
  isUnconfirmed?: boolean;
  /** The pools' credentials for it. They are renewed here, since a pool writes no Secret and may be scaled to zero. */
  ofPools?: ClusterAccess[] | undefined;
  isOverLimit?: boolean;
}

export class HubProvider {
  readonly #deps: HubDeps;
  readonly #sources: Sources;
  readonly #verifier: ClaimVerifier;
  /** Undefined without `--hub`. Then no tenant competes, so claims stay in memory and the hub is not written to. */
  readonly #records: Informer<StoredRecord> | undefined;
  readonly #writer: RecordWriter;
  readonly #poolSecrets: Informer<PoolAccess>[];
  #verified = new Map<string, VerifiedClaim>();
  #clusters: (Resolution & ProvidedCluster)[] | undefined;
  /** Something has changed since `read`. Its decisions would then bring back the record of a removed cluster. */
  #isOutdated = false;
  #awaitsUids: boolean;

  constructor(given: HubDeps) {
    const changed = (): void => {
      this.#isOutdated = true;
      given.changed();
    };
    const deps = (this.#deps = { ...given, changed });
    this.#sources = new Sources(deps);
    this.#verifier = new ClaimVerifier(deps);
    this.#records = deps.sources.length > 0 ? recordInformer(deps) : undefined;
    this.#writer = new RecordWriter(deps);
    // Only in the operator's pools: such a Secret says whose it is, and so whose addresses and profiles it may use.
    this.#poolSecrets = (deps.pools ?? []).map((namespace) => poolSecretInformer(deps, namespace));
    this.#awaitsUids = !this.#records;
    const timer = setInterval(() => this.#verifyAndRecord(), SYNC_MS).unref();
    deps.signal.addEventListener('abort', () => clearInterval(timer));
  }

  /** As of the last `read`. */
  get resolutions(): Resolution[] {
    return this.#clusters ?? [];
  }

  unready(): string | undefined {
    return this.#sources.unready() ?? this.#records?.unready;
  }

  /** Undefined while the first decisions wait for uids. */
  read(): ProvidedCluster[] | undefined {
    const isFirst = !this.#clusters;
    this.#isOutdated = false;
    const records = this.#records?.values().flatMap(({ record }) => record ?? []) ?? [];
    const recorded = new Map(records.map(({ key, listing }) => [key, listing]));
    const last = new Map(this.#clusters?.map(({ spec, decision }) => [spec.key, decision]));
    if (this.#records)
      this.#verified = new Map(records.flatMap(({ key, proof }) => (proof ? [[key, proof]] : [])));
    const specs = this.#sources.read();
    const poolAccess = new Map<string, ClusterAccess[]>();
    for (const { secret, value } of this.#poolSecrets.flatMap((informer) => informer.values()))
      if (value) poolAccess.set(secret, [...(poolAccess.get(secret) ?? []), value]);
    this.#clusters = resolveConflicts([...specs.keys()], this.#verified, this.#deps.maxPerTenant).map(
      (each) => {
        const { key, access } = each.spec;
        const decision = decisionOf(each, [recorded.get(key), last.get(key)]);
        const informers = specs.get(each.spec)!;
        const heardAt = Math.max(...informers.map((informer) => informer.heardAt));
        const reread = (): void => informers.forEach((informer) => informer.relist());
        const ofPools = poolAccess
          .get(poolSecretName(decision.ref))
          ?.filter(({ address }) => address === decision.address);
        return { ...each, decision, access, heardAt, reread, ofPools };
      },
    );
    this.#verifyAndRecord();
    for (const each of this.#clusters)
      each.isUnconfirmed = !this.#deps.isBrief && this.#verifier.isUnconfirmed(each);
    this.#awaitsUids &&= contested(this.#clusters).some((each) => this.#verifier.isPending(each));
    if (isFirst && this.#awaitsUids) setTimeout(() => this.#stopAwaitingUids(), UIDS_MS).unref();
    return this.#awaitsUids ? undefined : this.#clusters;
  }

  #stopAwaitingUids(): void {
    if (this.#awaitsUids) this.#deps.changed();
    this.#awaitsUids = false;
  }

  /** Verifies the claims that are due, and brings the records up to date. */
  #verifyAndRecord(): void {
    const { isBrief } = this.#deps;
    if (!this.#clusters || this.#isOutdated || (isBrief && !this.#awaitsUids)) return;
    const fresh = this.#verifier.advance(
      isBrief ? contested(this.#clusters) : this.#clusters,
      this.#verified,
    );
    if (!this.#records) {
      for (const [key, verified] of fresh) this.#verified.set(key, verified);
      if (fresh.size > 0) this.#deps.changed();
      return;
    }
    const stored = this.#records.values();
    // If a record has changed since `read`, its claim is kept, because ours was worked out from the older record.
    const held = new Map(stored.map(({ record }) => [record?.key, record?.proof]));
    const wanted = this.#clusters.flatMap(({ spec: { key, secret }, decision, isOverLimit }) => {
      const proof = (held.get(key) === this.#verified.get(key) && fresh.get(key)) || held.get(key);
      return isOverLimit ? [] : { key, listing: decision, secretVersion: secret?.version, proof };
    });
    this.#writer.sync(wanted, stored, (tenant) => this.#sources.isStale(tenant));
  }
}

/** Both sides of each conflict, in order of priority. */
function contested(resolutions: Resolution[]): Resolution[] {
  const holders = new Set(resolutions.map(({ conflict }) => conflict?.spec));
  return resolutions.filter(({ conflict, spec }) => conflict ?? holders.has(spec));
}

/** One of a pool's Secrets. After a broken edit it has both the last valid access and the problem. */
type PoolAccess = Attempted<ClusterAccess> & { cluster: string; secret: string };

function poolSecretInformer(deps: HubDeps, namespace: string): Informer<PoolAccess> {
  const collection = { type: Secret, namespace, labelSelector: `${TYPE_LABEL}=pool-credentials` };
  return hubInformer<PoolAccess>(deps, collection, async (object, previous) => {
    const cluster = object.metadata.annotations?.[CLUSTER_ANNOTATION] ?? '';
    const [tenant = '', ...rest] = cluster.split('/');
    const ref = { tenant, name: rest.join('/') };
    const access = await attempt(() => readAccess('longshore', object as Stored<Secret>, ref, deps.policy));
    const lastGood = previous?.cluster === cluster ? previous.value : undefined;
    return { cluster, secret: object.metadata.name, value: lastGood, ...access };
  });
}

export class PoolProvider {
  readonly #homeAccess: ClusterAccess;
  readonly #records: Informer<StoredRecord>;
  readonly #secrets: Informer<PoolAccess>;

  /** `namespace` holds the pool's own Secrets. */
  constructor(deps: HubDeps, namespace: string) {
    this.#homeAccess = deps.homeAccess;
    this.#records = recordInformer(deps);
    this.#secrets = poolSecretInformer(deps, namespace);
  }

  /** The hub always has a record, so none at all means that nobody has written them yet. */
  unready(): string | undefined {
    const reason = this.#records.unready ?? this.#secrets.unready;
    if (reason || this.#records.values().length > 0) return reason;
    return 'the hub has no records of the fleet; start a watcher with --hub and the same --service-account';
  }

  read(): ProvidedCluster[] {
    const sorted = this.#secrets.values().sort((a, b) => (a.secret < b.secret ? 1 : -1));
    const byCluster = new Map(sorted.map((each) => [each.cluster, each]));
    return this.#records
      .values()
      .flatMap(({ record, heardAt }) =>
        record
          ? { ...this.#withAccess(record.listing, byCluster.get(refText(record.listing.ref))), heardAt }
          : [],
      );
  }

  #withAccess(decision: Decision, own: PoolAccess | undefined): Omit<ProvidedCluster, 'heardAt'> {
    if (decision.isHub) return { decision, access: this.#homeAccess };
    if (!decision.id) return { decision };
    const refused = (problem?: string): { decision: Decision } => ({
      decision: { ...decision, id: undefined, problem },
    });
    // Through the agent, the pool would have all the permissions that it is meant to lack.
    if (isAgentServer(decision.server)) return refused('a pool with its own credentials cannot use an agent');
    if (!own) return refused(`this pool has no credentials for it in ${this.#secrets.collection.namespace}`);
    const problem = own.problem && `this pool's credentials: ${own.problem}`;
    if (!own.value) return refused(problem);
    // The address is enough, because the pool's Secret and the registration cannot take a new CA at the same moment.
    if (own.value.address !== decision.address && own.value.endpoint !== decision.place)
      return refused("this pool's credentials name another server");
    return { decision: { ...decision, problem: problem ?? decision.problem }, access: own.value };
  }
}
