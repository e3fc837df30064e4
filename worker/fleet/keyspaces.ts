import type { KubeClient } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { pause, settlesWithin } from '../../infra/primitives/waiting.ts';
import type { RedisSettings } from '../../infra/redis/settings.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { ClusterIdDirectory, IdProposal, Member } from '../model/cluster.ts';
import { openClusterIds } from '../store/membership/cluster-ids.ts';

/** Well within the 3 s for which a new epoch runs nothing, so that after a loss of data all agree again in time. */
const ROUND_MS = 500;
/** For how long a start waits for Redis and for the home cluster, before it goes on with provisional ids. */
const CONNECT_MS = 1000;
const UID_MS = 3000;
/** A cluster may be rebuilt behind its address. */
const UID_FRESH_MS = 60_000;
/** The roles' own connections and requests report an outage sooner. */
const ROUNDS_BEFORE_WARNING = 20;

/** A cluster of the operator's kubeconfig. */
export interface Candidate {
  name: string;
  /** The id that follows from its present CA. */
  id: string;
  /** Undefined for the home cluster, which has one address in a pod and another outside, and is known by its uid. */
  address?: string | undefined;
}

export type KeyspaceId = Pick<Member, 'id' | 'isProvisional'>;

/**
 * Keeps the ids of clusters across a change of CA, where no hub keeps records of them. The first process to name a
 * cluster's keyspace leaves the name in Redis, and the others use it. After a loss of data each proposes the name that
 * it was using, and those that come too late move.
 */
export class Keyspaces {
  readonly #home: KubeClient;
  readonly #ids: ClusterIdDirectory;
  readonly #log: Logger;
  readonly #closing = new AbortController();
  readonly #agreed = new Map<string, string>();
  #candidates: Candidate[] = [];
  #uid: { value: string | undefined; askedAt: number } | undefined;
  #askingUid: Promise<void> | undefined;
  #problem: string | undefined;
  #changed = (): void => {};

  constructor(home: KubeClient, redis: RedisSettings, log: Logger) {
    this.#home = home;
    this.#log = log;
    this.#ids = openClusterIds(redis, log);
    void this.#follow();
  }

  /**
   * Replaces the clusters, and resolves after one attempt at those that are new. `changed` is called whenever `of`
   * has another answer after that.
   */
  async track(candidates: Candidate[], changed: () => void): Promise<void> {
    const known = new Set(this.#candidates.map(keyOf));
    const keys = new Set(candidates.map(keyOf));
    for (const key of this.#agreed.keys()) if (!keys.has(key)) this.#agreed.delete(key);
    this.#candidates = candidates;
    if (known.size === 0) await this.#ids.whenConnected(CONNECT_MS);
    if ([...keys].some((key) => !known.has(key))) await this.#agree();
    if (known.size === 0 && this.#unsettled() && !this.#problem) {
      await settlesWithin(this.askUid(), UID_MS);
      await this.#agree();
    }
    this.#changed = changed;
  }

  of(candidate: Candidate): KeyspaceId {
    const id = this.#agreed.get(keyOf(candidate));
    return id ? { id } : { id: candidate.id, isProvisional: true };
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#ids.close();
  }

  async #follow(): Promise<void> {
    const { signal } = this.#closing;
    let unsettledRounds = 0;
    for (await pause(ROUND_MS, signal); !signal.aborted; await pause(ROUND_MS, signal)) {
      if (!this.#uid || performance.now() - this.#uid.askedAt > UID_FRESH_MS) void this.askUid();
      await this.#agree();
      const unsettled = this.#unsettled();
      unsettledRounds = unsettled ? unsettledRounds + 1 : 0;
      if (unsettledRounds === ROUNDS_BEFORE_WARNING) {
        const fields = { cluster: unsettled!.name, problem: this.#problem };
        this.#log.warn(fields, "This process runs nothing until it has learnt the cluster's keyspace");
      }
    }
  }

  /** Call it when the home cluster's credentials change, since they may be another cluster's. It never rejects. */
  askUid(): Promise<void> {
    const askedAt = performance.now();
    if (this.#uid) this.#uid.askedAt = askedAt;
    return (this.#askingUid ??= this.#home
      .uid()
      .then(
        (value) => void (this.#uid = { value, askedAt }),
        (error: unknown) => void (this.#problem = messageOf(error)),
      )
      .finally(() => (this.#askingUid = undefined)));
  }

  async #agree(): Promise<void> {
    const candidates = this.#candidates;
    if (candidates.length === 0) return;
    try {
      const ids = await this.#ids.agree(candidates.map((each) => this.#proposalFor(each)));
      let isNews = false;
      for (const [index, key] of candidates.map(keyOf).entries()) {
        const id = ids[index];
        if (!id || id === this.#agreed.get(key)) continue;
        this.#agreed.set(key, id);
        isNews = true;
      }
      if (isNews && !this.#closing.signal.aborted) this.#changed();
    } catch (error) {
      this.#problem = `Redis: ${messageOf(error)}`;
    }
  }

  /**
   * The home cluster's CA is an alias too, so that a start seldom waits for the uid. Each alias covers the name, so no
   * answer of a cluster leads to a keyspace of another name.
   */
  #proposalFor(candidate: Candidate): IdProposal {
    const { name, id, address } = candidate;
    const marks = address ? [address] : [this.#uid?.value ?? [], id].flat();
    const mayPropose = address ?? this.#uid ?? this.#agreed.has(keyOf(candidate));
    return {
      aliases: marks.map((mark) => hexDigest(name, mark)),
      id: mayPropose ? this.of(candidate).id : undefined,
    };
  }

  #unsettled(): Candidate | undefined {
    return this.#candidates.find((each) => !this.#agreed.has(keyOf(each)));
  }
}

function keyOf({ name, address }: Candidate): string {
  return `${address} ${name}`;
}
