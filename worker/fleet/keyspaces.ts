// Keeps a cluster's id, which names its keyspace in Redis, across a change of its CA, where no hub keeps records. The
// first process to propose an id leaves it in Redis, and the others use it. After a loss of data each proposes the id
// that it was using, and those that come too late move to the winner's. Until a process has an answer its id is
// provisional, and it runs nothing in that cluster.

import type { KubeClient } from '../../infra/kube/types.ts';
import { hexDigest } from '../../infra/primitives/digest.ts';
import { pause, settlesWithin } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Cluster, ClusterIdDirectory, IdProposal, Member } from '../model/cluster.ts';
import { SimpleFleet } from './members.ts';
import type { Decision } from './records.ts';

/** Well within the 3 s for which a new epoch runs nothing, so that after a loss of data all agree again in time. */
const ROUND_MS = 1000;
/** For how long a start waits for Redis and for the home cluster, before it goes on with provisional ids. */
const CONNECT_MS = 1000;
const UID_MS = 3000;
/** The uid is read again this often, because a cluster may be rebuilt behind its address. */
const UID_FRESH_MS = 60_000;
/** The warning comes late, because the roles' own connections and requests report an outage sooner. */
const ROUNDS_BEFORE_WARNING = 10;

/** A cluster of the operator's kubeconfig, with the id that follows from its present CA. A refused one has none. */
type ProposedCluster = Pick<Decision, 'name' | 'id' | 'address' | 'isHub'>;

export class Keyspaces {
  readonly #home: KubeClient;
  readonly #ids: ClusterIdDirectory;
  readonly #log: Logger;
  readonly #closing = new AbortController();
  readonly #agreed = new Map<string, string>();
  #clusters: ProposedCluster[] = [];
  #uid: { value: string | undefined; askedAt: number } | undefined;
  #askingUid: Promise<void> | undefined;
  #problem: string | undefined;
  #changed = (): void => {};

  /** It takes over `ids`, and closes it. */
  constructor(home: KubeClient, ids: ClusterIdDirectory, log: Logger) {
    this.#home = home;
    this.#log = log;
    this.#ids = ids;
    void this.#keepAgreeing();
  }

  /**
   * Replaces the clusters, and resolves after one attempt at those that are new. `changed` is called whenever `of`
   * has another answer after that.
   */
  async track(all: ProposedCluster[], changed: () => void): Promise<void> {
    const clusters = all.filter(({ id }) => id);
    const known = new Set(this.#clusters.map(keyOf));
    const keys = new Set(clusters.map(keyOf));
    for (const key of this.#agreed.keys()) if (!keys.has(key)) this.#agreed.delete(key);
    this.#clusters = clusters;
    if (known.size === 0) await this.#ids.whenConnected(CONNECT_MS);
    if ([...keys].some((key) => !known.has(key))) await this.#agree();
    if (known.size === 0 && this.#provisional() && !this.#problem) {
      await settlesWithin(this.askUid(), UID_MS);
      await this.#agree();
    }
    this.#changed = changed;
  }

  of(cluster: ProposedCluster): Partial<Pick<Member, 'id' | 'isProvisional'>> {
    if (!cluster.id) return {};
    const id = this.#agreed.get(keyOf(cluster));
    return id ? { id } : { id: cluster.id, isProvisional: true };
  }

  async close(): Promise<void> {
    this.#closing.abort();
    await this.#ids.close();
  }

  async #keepAgreeing(): Promise<void> {
    const { signal } = this.#closing;
    let provisionalRounds = 0;
    for (await pause(ROUND_MS, signal); !signal.aborted; await pause(ROUND_MS, signal)) {
      if (!this.#uid || performance.now() - this.#uid.askedAt > UID_FRESH_MS) void this.askUid();
      await this.#agree();
      const provisional = this.#provisional();
      provisionalRounds = provisional ? provisionalRounds + 1 : 0;
      if (provisionalRounds === ROUNDS_BEFORE_WARNING) {
        const fields = { cluster: provisional!.name, problem: this.#problem };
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
    const clusters = this.#clusters;
    if (clusters.length === 0) return;
    try {
      const ids = await this.#ids.agree(clusters.map((each) => this.#proposalFor(each)));
      let hasChanged = false;
      for (const [index, key] of clusters.map(keyOf).entries()) {
        const id = ids[index];
        if (!id || id === this.#agreed.get(key)) continue;
        this.#agreed.set(key, id);
        hasChanged = true;
      }
      if (hasChanged && !this.#closing.signal.aborted) this.#changed();
    } catch (error) {
      this.#problem = `Redis: ${messageOf(error)}`;
    }
  }

  /**
   * The home cluster is known by its uid, and by its CA so that a start seldom waits for the uid. Each alias includes
   * the name, so a cluster cannot reach the keyspace of another name by lying about its uid.
   */
  #proposalFor(cluster: ProposedCluster): IdProposal {
    const address = addressOf(cluster);
    const marks = address ? [address] : [this.#uid?.value ?? [], cluster.id].flat();
    const mayPropose = address ?? this.#uid ?? this.#agreed.has(keyOf(cluster));
    return {
      aliases: marks.map((mark) => hexDigest(cluster.name, mark)),
      id: mayPropose ? this.of(cluster).id : undefined,
    };
  }

  #provisional(): ProposedCluster | undefined {
    return this.#clusters.find((each) => !this.#agreed.has(keyOf(each)));
  }
}

/** A single cluster without a hub, under the id that the installation's processes agree on. */
export class LoneFleet extends SimpleFleet {
  private constructor(
    home: Cluster,
    private readonly keyspaces: Keyspaces,
  ) {
    super(home, []);
  }

  static async open(home: Cluster, member: Member, ids: ClusterIdDirectory, log: Logger): Promise<LoneFleet> {
    const fleet = new LoneFleet(home, new Keyspaces(home.client, ids, log));
    await fleet.keyspaces.track([member], () => fleet.rename(member));
    fleet.rename(member);
    return fleet;
  }

  override async close(): Promise<void> {
    await Promise.all([this.keyspaces.close(), super.close()]);
  }

  private rename(member: Member): void {
    const renamed = { ...member, ...this.keyspaces.of(member) };
    for (const { id } of this.members()) if (id !== renamed.id) this.drop(id);
    this.view = renamed.id;
    this.put(renamed);
  }
}

/** The home cluster's address does not identify it, because it has one in a pod and another outside. */
function addressOf({ address, isHub }: ProposedCluster): string | undefined {
  return isHub ? undefined : address;
}

function keyOf(cluster: ProposedCluster): string {
  return `${addressOf(cluster)} ${cluster.name}`;
}
