// The worker role. It takes the jobs of every loaded controller from the shared queues, and hands each ticket to the
// `ClusterWorker` of its cluster. Any number of workers can run, all active at once, since Redis gives a key's lock to
// one of them. A worker takes no job before it has announced its versions, and withdraws them after its last run.
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import { connectRedis, disconnectRedis, type RedisClient } from '../../infra/redis/connection.ts';
import { isLone, type MemberChange } from '../model/cluster.ts';
import { isWatched, parseKey } from '../model/key.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import type { Controller } from '../sdk/controller.ts';
import { QUEUES, type Ticket } from '../store/jobs.ts';
import { openStore } from '../store/store.ts';
import { Consumer } from '../store/workqueue/consumer.ts';
import { ClusterWorker, type PoolDeps } from './cluster-worker.ts';
import { ControllerIndex } from './controller-index.ts';
import { LeaseKeeper, LockKeeper } from './locks.ts';
import { Quarantine, Slots } from './slots.ts';
import { StatusReporter } from './status-reporter.ts';
import { Sweeper } from './sweeper.ts';

const CLOSE_QUEUES_MS = 1000;
const SILENCE_CHECK_MS = 500;
const DEFAULT_CLUSTER_SHARE = 0.5;

export interface PoolOptions {
  /** Runs at once of each controller that does not set its own. */
  concurrency: number;
  /** The part of those, from 0 to 1, that one cluster may have where a controller runs in several. Default: half. */
  clusterShare?: number | undefined;
  /** Milliseconds that runs get to finish when the worker stops, before their keys are handed back. */
  shutdownGrace: number;
}

export function startPool(runtime: Runtime, options: PoolOptions): Role {
  return new Pool(runtime, options);
}

export class Pool implements Role {
  readonly deps: PoolDeps;
  private readonly queueRedis: RedisClient;
  /** By cluster id. A cluster gets one with its first job. */
  private readonly workers = new Map<string, ClusterWorker>();
  private readonly consumers: Consumer[] = [];
  /** What it has warned that it declines jobs for. */
  private readonly declined = new Set<string>();
  /** By controller: whether it runs in several clusters. */
  private readonly isShared = new Map<string, boolean>();
  private readonly silenceCheck = setInterval(() => this.checkSilence(), SILENCE_CHECK_MS);
  private readonly unsubscribe: () => void;
  private isStopping = false;

  constructor(
    runtime: Runtime,
    private readonly options: PoolOptions,
  ) {
    const store = openStore(runtime);
    const index = new ControllerIndex(runtime, store);
    const sweeper = new Sweeper(runtime, store, index);
    this.deps = {
      ...runtime,
      store,
      index,
      sweeper,
      reporter: new StatusReporter(runtime, store, index, options.concurrency, this.workers),
      locks: new LockKeeper(),
      leases: new LeaseKeeper(store, sweeper, runtime.log),
      quarantine: new Quarantine(),
      slots: [],
      tally: { runs: 0, failed: 0, interrupted: 0 },
    };
    this.queueRedis = connectRedis(runtime.redis, 'queue', runtime.log);
    this.unsubscribe = runtime.fleet.subscribe((change) => this.follow(change));
    void sweeper.started.then(() => this.start());
  }

  get idle(): boolean {
    return this.deps.slots.every(({ idle }) => idle);
  }

  /** Whether this worker can run nothing in a cluster, because it does not answer or its registration is in doubt. */
  isCutOff(cluster: string): boolean {
    return this.workers.get(cluster)?.breaker.state === 'open' || this.deps.sweeper.isInDoubt(cluster);
  }

  unready(): string | undefined {
    return this.isStopping ? 'stopping' : this.deps.sweeper.unready();
  }

  async stop(grace = this.options.shutdownGrace): Promise<void> {
    const { store, sweeper, reporter, locks, leases, slots } = this.deps;
    this.isStopping = true;
    const consumersClosed = Promise.all(this.consumers.map((consumer) => consumer.close()));
    const runsEnded = (): Promise<unknown> => Promise.all(slots.map((each) => each.close()));
    if (!(await settlesWithin(runsEnded(), grace))) locks.interruptAll('the worker is stopping');
    await runsEnded();
    await settlesWithin(consumersClosed, CLOSE_QUEUES_MS);
    // Jobs that were fetched meanwhile are being given back.
    await runsEnded();
    await leases.close();
    this.unsubscribe();
    clearInterval(this.silenceCheck);
    for (const { breaker } of this.workers.values()) breaker.stop();
    // The versions are withdrawn after the last run, so that the resync for a newer version comes after it too.
    await Promise.all([sweeper.loop.stop(), reporter.stop()]);
    locks.close();
    await Promise.all([disconnectRedis(this.queueRedis), store.close()]);
  }

  private start(): void {
    if (this.isStopping) return;
    const { controllers, reporter, redis, log } = this.deps;
    reporter.report();
    for (const { controller } of controllers) {
      const concurrency = controller.concurrency ?? this.options.concurrency;
      const slots = new Slots(concurrency, (cluster) => this.limitIn(cluster, controller, concurrency));
      this.deps.slots.push(slots);
      const take = (cluster: string, ticket: Ticket): Promise<void> =>
        this.take(controller, slots, cluster, ticket);
      const common = { redis: this.queueRedis, prefix: redis.prefix, controller: controller.name, log, take };
      for (const queue of QUEUES) this.consumers.push(new Consumer({ ...common, queue, concurrency }));
    }
  }

  private async take(controller: Controller, slots: Slots, id: string, ticket: Ticket): Promise<void> {
    const cluster = this.deps.store.cluster(id);
    const { namespace = '' } = parseKey(ticket.key);
    if (!cluster) return this.decline(`the cluster ${id}`, 'kubeconfig and --cluster-name');
    if (!isWatched(cluster, namespace)) return this.decline(`the namespace ${namespace}`, '--namespaces');
    if (!this.workers.has(id)) this.workers.set(id, new ClusterWorker(this.deps, cluster));
    await this.workers.get(id)!.take(controller, slots, ticket, namespace);
  }

  /** It warns only without a fleet. In one this is normal for a moment, since each process hears of a change by itself. */
  private decline(what: string, setting: string): void {
    if (!isLone(this.deps.fleet) || this.declined.has(what)) return;
    this.declined.add(what);
    this.deps.log.warn(`declining jobs for ${what}: give watchers and workers the same ${setting}`);
  }

  /** How many runs of a controller a cluster may have at once. Undefined if it shares the slots with no other. */
  private limitIn(cluster: string, controller: Controller, concurrency: number): number | undefined {
    const state = this.workers.get(cluster)?.breaker.state ?? 'closed';
    if (state !== 'closed') return state === 'open' ? 0 : 1;
    if (!this.isShared.has(controller.name)) {
      const running = this.deps.store.clusters.filter(
        ({ mode, controllers }) =>
          mode !== 'paused' && controllers.some((its) => its.controller === controller),
      );
      this.isShared.set(controller.name, running.length > 1);
    }
    const { clusterShare = DEFAULT_CLUSTER_SHARE } = this.options;
    return this.isShared.get(controller.name)
      ? Math.max(1, Math.floor(concurrency * clusterShare))
      : undefined;
  }

  private follow({ before, after }: MemberChange): void {
    const { id, name } = (after ?? before)!;
    const { store, index, slots, metrics } = this.deps;
    this.isShared.clear();
    index.followFleet();
    this.workers.get(id)?.follow(after && store.cluster(id));
    if (!after) {
      this.workers.delete(id);
      for (const each of slots) each.forget(id);
      void metrics.forgetCluster(name);
    }
    for (const each of slots) each.dispatch();
  }

  private checkSilence(): void {
    for (const { breaker, runs } of this.workers.values()) if (runs.size > 0) breaker.noticeSilence();
  }
}
