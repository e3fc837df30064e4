import { outageOf } from '../../../infra/redis/outage-log.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import type { Member, Registration } from '../../model/cluster.ts';
import type { Runtime } from '../../model/runtime.ts';
import { type ClusterHealth, readHealth } from '../../store/health.ts';
import type { WorkerReport } from '../../store/membership/workers.ts';
import { isLayoutRefusal } from '../../store/script.ts';
import { type ClusterData, openStore, type Store, type StoredCluster } from '../../store/store.ts';
import { Answers } from './answers.ts';
import { Refusal } from './refusal.ts';

/** However many consoles are open, Redis is asked about a cluster once in this time. */
const FRESH_MS = 1000;
const CONNECT_MS = 500;

export interface Processes {
  watchers: number;
  workers: WorkerReport[];
}

/** The API's way to Redis: one connection, and reads that callers share. */
export class FleetData {
  readonly store: Store;
  private readonly connected: Promise<void>;
  private readonly healths = new Answers<ClusterHealth>(10_000);
  private readonly rosters = new Answers<Processes>(1);
  private logged: string | undefined;

  constructor(readonly runtime: Runtime) {
    this.store = openStore(runtime);
    this.connected = this.store.whenConnected(CONNECT_MS);
  }

  /** Unlike `stored`, it does not fail for a cluster that has just been removed. */
  of({ id }: Member): ClusterData {
    return this.store.dataOf(id);
  }

  stored({ id }: Member): StoredCluster {
    const cluster = this.store.cluster(id);
    if (!cluster) throw new Refusal('missing', 'The cluster has just been removed');
    return cluster;
  }

  /** The names of the controllers that are enabled in a cluster, in order. */
  controllersOf(member: Member): string[] {
    return this.stored(member)
      .controllers.map(({ controller }) => controller.name)
      .sort();
  }

  /** Runs `work` on Redis. Its failure becomes a 503. */
  async use<Value>(work: () => Promise<Value>): Promise<Value> {
    await this.connected;
    try {
      return await work();
    } catch (error) {
      if (error instanceof Refusal) throw error;
      const outage = outageOf(this.runtime.redis);
      if (outage) throw new Refusal('unavailable', outage);
      const cause = messageOf(error);
      if (cause !== this.logged) this.runtime.log.warn({ cause }, 'The API cannot use Redis');
      this.logged = cause;
      if (isLayoutRefusal(cause)) throw new Refusal('unavailable', cause);
      // Redis's own words can name any tenant's keys.
      throw new Refusal('unavailable', "Redis cannot be used. Longshore's log has the cause");
    }
  }

  async health(member: Member): Promise<ClusterHealth> {
    const cluster = this.stored(member);
    return this.healths.get(
      member.id,
      () => FRESH_MS,
      () => this.use(() => readHealth(cluster)),
    );
  }

  processes(): Promise<Processes> {
    const read = async (): Promise<Processes> => {
      const [{ watchers }, workers] = await Promise.all([
        this.store.membership.live(),
        this.store.workers.read(),
      ]);
      return { watchers: watchers.length, workers };
    };
    return this.rosters.get(
      '',
      () => FRESH_MS,
      () => this.use(read),
    );
  }

  close(): Promise<void> {
    return this.store.close();
  }
}

/** Leaves out the registrations that are refused. */
export function membersOf(clusters: Registration[]): Member[] {
  return clusters.flatMap(({ member }) => member ?? []);
}
