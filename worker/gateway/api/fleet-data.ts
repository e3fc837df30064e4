// The API's access to Redis: one connection, and reads that are shared, however many consoles are open. Ask whatever
// concerns every cluster of a request through `survey`. Nothing here checks access. Handlers pass in only the clusters
// that authorization gave them.

import { outageOf, RedisUnreachableError } from '../../../infra/redis/outage-log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { AgentTerms, Member, Registration } from '../../model/cluster.ts';
import type { MemberWebhookStatus } from '../../model/member-webhooks.ts';
import type { Runtime } from '../../model/runtime.ts';
import { type ClusterHealth, readHealth } from '../../store/health.ts';
import type { WorkerReport } from '../../store/membership/workers.ts';
import { isLayoutRefusal } from '../../store/script.ts';
import { type ClusterData, openStore, type Store, type StoredCluster } from '../../store/store.ts';
import { Digests, FEW_CLUSTERS, FRESH_MS } from './digests.ts';
import { HttpError } from './errors.ts';
import { PromiseCache } from './promise-cache.ts';
import type { Counts } from './schemas/common.ts';

const HEALTH = 'health';

/** One controller in one cluster. */
export interface Lane {
  member: Member;
  controller: string;
}

export interface ProcessReports {
  watchers: number;
  workers: WorkerReport[];
}

/** What the rest of this process knows. */
export interface LocalRoles {
  /** Its `--functions`, which an agent's account is made for. */
  functions?: string[] | undefined;
  webhooksOf?(member: Member): MemberWebhookStatus | undefined;
  /** How many of its agents are connected. */
  agentsOf?(terms: AgentTerms): number | undefined;
}

export class FleetData {
  readonly store: Store;
  readonly digests = new Digests(() => this.processes());
  private readonly connected: Promise<void>;
  private readonly live = new PromiseCache<ProcessReports>(1, () => FRESH_MS);
  private loggedCause: string | undefined;

  constructor(
    readonly runtime: Runtime,
    readonly roles: LocalRoles = {},
  ) {
    this.store = openStore(runtime);
    this.connected = this.store.whenConnected();
    // Every view begins with the fleet's health, and whoever is paged opens a console that has been idle.
    void this.digests.standBy(
      () => (runtime.fleet.members().length > FEW_CLUSTERS ? this.store.clusters : []),
      HEALTH,
      (cluster) => this.withRedis(() => readHealth(cluster)),
    );
  }

  /** Unlike `requireCluster`, it does not fail for a cluster that has just been removed. */
  dataOf({ id }: Member): ClusterData {
    return this.store.dataOf(id);
  }

  requireCluster({ id }: Member): StoredCluster {
    const cluster = this.store.cluster(id);
    if (!cluster) throw new HttpError('missing', 'The cluster has just been removed');
    return cluster;
  }

  /** The lanes of some clusters. A controller that runs in none of them gets a 404, whether or not it exists. */
  lanesOf(clusters: Registration[], only: string | undefined): Lane[] {
    const lanes = membersOf(clusters).flatMap((member) => {
      const names = this.requireCluster(member).controllers.map(({ controller }) => controller.name);
      return names.sort().map((controller) => ({ member, controller }));
    });
    if (only === undefined) return lanes;
    const chosen = lanes.filter(({ controller }) => controller === only);
    if (chosen.length > 0) return chosen;
    const names = [...new Set(lanes.map(({ controller }) => controller))].join(', ') || 'none';
    throw new HttpError(
      'missing',
      `The controller ${JSON.stringify(only)} is not enabled there. These are: ${names}`,
    );
  }

  /** Runs `work` on Redis. Its failure becomes a 503. */
  async withRedis<Value>(work: () => Promise<Value>): Promise<Value> {
    await this.connected;
    try {
      return await work();
    } catch (error) {
      if (error instanceof HttpError) throw error;
      const outage = outageOf(this.runtime.redis);
      if (outage) throw new HttpError('unavailable', outage);
      if (error instanceof RedisUnreachableError) throw new HttpError('unavailable', error.message);
      const cause = messageOf(error);
      if (cause !== this.loggedCause) this.runtime.log.warn({ cause }, 'The API cannot use Redis');
      this.loggedCause = cause;
      if (isLayoutRefusal(cause)) throw new HttpError('unavailable', cause);
      // Redis's own message can name any tenant's keys, so only the log gets it.
      throw new HttpError('unavailable', "Redis cannot be used. Longshore's log has the cause");
    }
  }

  /**
   * Asks each of some clusters the same question, which `topic` must name in full. The answers of a few are at most a
   * second old, and those of many are their digests: see digests.ts. They are shared, so they must not be changed.
   */
  survey<Value>(
    members: Member[],
    topic: string,
    read: (cluster: StoredCluster) => Promise<Value>,
  ): Promise<Value>[] {
    const way = members.length <= FEW_CLUSTERS ? 'fresh' : 'kept';
    return members.map(async (member) => {
      const cluster = this.requireCluster(member);
      return this.digests[way](cluster, topic, () => this.withRedis(() => read(cluster)));
    });
  }

  /** A survey of lanes, to tell which of them a page needs. In a few clusters, it is as new as the page itself. */
  surveyLanes<L extends Lane, Value>(
    lanes: L[],
    topic: string,
    read: (lane: L, cluster: StoredCluster) => Promise<Value>,
  ): Promise<Value[]> {
    const isFew = new Set(lanes.map(({ member }) => member)).size <= FEW_CLUSTERS;
    const answers = lanes.map(async (lane) => {
      const cluster = this.requireCluster(lane.member);
      const ask = (): Promise<Value> => this.withRedis(() => read(lane, cluster));
      return isFew ? ask() : this.digests.kept(cluster, `${lane.controller} ${topic}`, ask);
    });
    return Promise.all(answers);
  }

  /** For one cluster. Calling it for each of many would read them all while the request waits. */
  health(member: Member): Promise<ClusterHealth> {
    return this.healthOfEach([member])[0]!;
  }

  healthOfEach(members: Member[]): Promise<ClusterHealth>[] {
    return this.survey(members, HEALTH, readHealth);
  }

  ageOfHealth(members: Member[]): number {
    return this.digests.ageOf(members, HEALTH);
  }

  /** Has the next request show what has just been done to some clusters. */
  noteChange(clusters: Registration[]): void {
    for (const { id } of membersOf(clusters)) {
      const cluster = this.store.cluster(id);
      if (cluster) this.digests.forget(cluster);
    }
  }

  processes(): Promise<ProcessReports> {
    const read = async (): Promise<ProcessReports> => {
      const [{ watchers }, workers] = await Promise.all([
        this.store.membership.live(),
        this.store.workers.read(),
      ]);
      return { watchers: watchers.length, workers };
    };
    return this.live.get('', () => this.withRedis(read));
  }

  close(): Promise<void> {
    this.digests.close();
    return this.store.close();
  }
}

/** Leaves out the registrations that are refused. */
export function membersOf(clusters: Registration[]): Member[] {
  return clusters.flatMap(({ member }) => member ?? []);
}

/** Throws if a request for one cluster matches several, or one that cannot be used. */
export function onlyMember(clusters: Registration[]): Member {
  const [{ ref, member, problem }, ...others] = clusters as [Registration, ...Registration[]];
  if (others.length > 0) {
    const tenants = clusters.map((cluster) => cluster.ref.tenant).join(', ');
    throw new HttpError(
      'invalid',
      `Several tenants have a cluster ${JSON.stringify(ref.name)}. Name one of: ${tenants}`,
    );
  }
  if (!member) throw new HttpError('conflict', `The registration is refused: ${problem}`);
  return member;
}

export function sumCounts(all: Counts[]): Counts {
  const total: Counts = {
    due: 0,
    pending: 0,
    queued: 0,
    running: 0,
    delayed: 0,
    failing: 0,
    notReady: 0,
    progressing: 0,
  };
  const names = Object.keys(total) as (keyof Counts)[];
  for (const counts of all) for (const name of names) total[name] += counts[name];
  return total;
}

export const sum = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);
