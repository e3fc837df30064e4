// The worker role. It takes the tickets of every loaded controller, from its inbox, its own sweeps and the shared BullMQ
// queues, and tells the controller's `Slots` of that lane. Any number of workers can run, all active at once, since
// Redis gives a key's lock to one of them. A worker takes no key before it has announced its versions, and withdraws
// them after its last run.
import { RepairBackoff } from '../../infra/kube/repairs.ts';
import { TokenBucket } from '../../infra/primitives/limiters.ts';
import { settlesWithin, WaitGroup } from '../../infra/primitives/waiting.ts';
import { connectRedis, disconnectRedis, type RedisClient } from '../../infra/redis/connection.ts';
import { isLone, type MemberChange } from '../model/cluster.ts';
import { loadedControllers } from '../model/functions.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import type { Controller } from '../sdk/controller.ts';
import type { Ticket } from '../store/jobs.ts';
import { openStore, type StoredCluster } from '../store/store.ts';
import type { Consumer } from '../store/workqueue/consumer.ts';
import { ClusterWorker, type PoolDeps } from './cluster-worker.ts';
import { ControllerIndex } from './controller-index.ts';
import { LaneWorker } from './lane-worker.ts';
import { LeaseKeeper, LockKeeper } from './locks.ts';
import { Quarantine } from './quarantine.ts';
import { Slots } from './slots.ts';
import { StatusReporter } from './status-reporter.ts';
import { Sweeper } from './sweeper.ts';

/** The keys that a new worker finds get this long to run, before the loading of BullMQ holds up the event loop. */
const HEAD_START_MS = 250;
/** A lane keeps the routine runs of this many keys. */
const QUIET_RESYNCS = { rate: 200, burst: 200 };
const PASSED_TICKETS = { rate: 10, burst: 50 };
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
  /** By cluster id. A cluster gets one with its first ticket. */
  private readonly workers = new Map<string, ClusterWorker>();
  /** By controller's name. */
  private readonly consumers = new Map<string, Consumer>();
  /** Undefined until BullMQ is loaded. */
  private openConsumer: ((controller: string) => Consumer) | undefined;
  private readonly closingConsumers = new WaitGroup();
  private queueRedis: RedisClient | undefined;
  /** The clusters that it has warned of. */
  private readonly unknownClusters = new Set<string>();
  /** The answers of `shareOf`, until the fleet or the functions change. */
  private readonly shares = new Map<Controller, number>();
  private readonly silenceCheck = setInterval(() => this.checkSilence(), SILENCE_CHECK_MS);
  private readonly subscriptions: ((() => void) | undefined)[];

  constructor(
    runtime: Runtime,
    private readonly options: PoolOptions,
  ) {
    const store = openStore(runtime);
    const index = new ControllerIndex(runtime, store);
    const sweeper = new Sweeper(runtime, store, index, (ticket) => this.take(ticket));
    const locks = new LockKeeper();
    const isAlone = (): boolean => locks.size <= 1 && !this.slots.some(({ isTaking }) => isTaking);
    const quarantine = new Quarantine(isAlone, () => this.dispatch());
    this.deps = {
      ...runtime,
      store,
      index,
      sweeper,
      reporter: new StatusReporter(runtime, store, index, options.concurrency, this.workers),
      locks,
      leases: new LeaseKeeper(store, sweeper, runtime.log),
      quarantine,
      repairs: new RepairBackoff(),
      slots: new Map(),
      shareOf: (controller) => this.shareOf(controller),
      quietResyncs: new TokenBucket(QUIET_RESYNCS),
      passedTickets: new TokenBucket(PASSED_TICKETS),
      isStopping: false,
      tally: { runs: 0, failed: 0, interrupted: 0 },
    };
    this.fitLanes();
    this.subscriptions = [
      runtime.fleet.subscribe((change) => this.follow(change)),
      runtime.deployed?.subscribe(() => this.followFunctions()),
    ];
    void sweeper.started.then(() => this.start());
  }

  get idle(): boolean {
    return this.slots.every(({ idle }) => idle);
  }

  /** Whether this worker can run nothing in a cluster, because it does not answer or its registration is in doubt. */
  isCutOff(cluster: string): boolean {
    return this.workers.get(cluster)?.breaker.state === 'open' || this.deps.sweeper.isInDoubt(cluster);
  }

  unready(): string | undefined {
    return this.deps.isStopping ? 'stopping' : (this.deps.sweeper.unready() ?? this.deps.deployed?.unready());
  }

  async stop(grace = this.options.shutdownGrace): Promise<void> {
    const { store, sweeper, reporter, locks, leases } = this.deps;
    this.deps.isStopping = true;
    this.fitLanes();
    const runsEnded = (): Promise<unknown> => Promise.all(this.slots.map((each) => each.close()));
    if (!(await settlesWithin(runsEnded(), grace))) locks.interruptAll('the worker is stopping');
    await runsEnded();
    await settlesWithin(this.closingConsumers.wait(), CLOSE_QUEUES_MS);
    // Tickets that came meanwhile are being passed on.
    await runsEnded();
    await leases.close();
    for (const unsubscribe of this.subscriptions) unsubscribe?.();
    clearInterval(this.silenceCheck);
    for (const { breaker } of this.workers.values()) breaker.stop();
    // The versions are withdrawn after the last run, so that the resync for a newer version comes after it too.
    await Promise.all([sweeper.loop.stop(), reporter.stop()]);
    locks.close();
    await Promise.all([this.queueRedis && disconnectRedis(this.queueRedis), store.close()]);
  }

  protected newWorker(cluster: StoredCluster): ClusterWorker {
    return new ClusterWorker(this.deps, cluster);
  }

  private get slots(): Slots[] {
    return [...this.deps.slots.values()];
  }

  private async start(): Promise<void> {
    const { controllers, store, reporter, redis, log } = this.deps;
    reporter.report();
    await settlesWithin(Promise.all(this.slots.map((each) => each.idled())), HEAD_START_MS);
    if (this.deps.isStopping) return;
    const { Consumer } = await import('../store/workqueue/consumer.ts');
    if (this.deps.isStopping) return;
    this.queueRedis = connectRedis(redis, 'queue', log);
    const common = { redis: this.queueRedis, prefix: redis.prefix, log, take: this.take.bind(this) };
    this.openConsumer = (controller) => new Consumer({ ...common, controller });
    this.fitLanes();
    for (const { controller } of controllers) store.jobs.removeOldQueues(controller.name);
  }

  /** Gives each loaded controller its slots and its consumer. Those of any other go, the slots once they are idle. */
  private fitLanes(): void {
    const { slots, quarantine, isStopping } = this.deps;
    const limits = new Map<string, number>();
    for (const { controller } of loadedControllers(this.deps))
      limits.set(controller.name, Math.max(limits.get(controller.name) ?? 0, this.concurrencyOf(controller)));
    for (const [name, consumer] of this.consumers) {
      if (limits.has(name) && !isStopping) continue;
      this.consumers.delete(name);
      this.closingConsumers.add(consumer.close()).catch(() => {});
    }
    if (isStopping) return;
    for (const [name, limit] of limits) {
      if (!slots.has(name)) slots.set(name, new Slots(limit, () => quarantine.isOccupied));
      slots.get(name)!.limit = limit;
      if (this.openConsumer && !this.consumers.has(name)) this.consumers.set(name, this.openConsumer(name));
    }
    for (const [name, { idle }] of slots) {
      if (limits.has(name) || !idle) continue;
      slots.delete(name);
      for (const { lanes } of this.workers.values()) lanes.delete(name);
    }
  }

  /** The runs of a version that has been replaced get as long to finish as they would if the worker stopped. */
  private followFunctions(): void {
    const { store, index, reporter, sweeper } = this.deps;
    this.shares.clear();
    index.followFleet();
    for (const [id, worker] of this.workers) worker.follow(store.cluster(id));
    this.fitLanes();
    this.dispatch();
    void sweeper.started.then(() => reporter.report());
    const outdated = [...this.workers.values()].flatMap(({ runs, cluster }) =>
      [...runs].filter((run) => !cluster.controllers.some(({ controller }) => controller === run.controller)),
    );
    const locks = outdated.map(({ lock }) => lock);
    setTimeout(() => {
      for (const lock of locks) lock.interrupt('its function has been replaced');
      this.fitLanes();
    }, this.options.shutdownGrace).unref();
  }

  private take({ cluster: id, controller: name, list }: Ticket): void {
    const cluster = this.deps.store.cluster(id);
    if (!cluster) return this.warnOfUnknown(id);
    const loaded = cluster.controllers.find(({ controller }) => controller.name === name);
    // A worker that is stopping makes no slots for a new controller.
    const slots = this.deps.slots.get(name);
    if (!loaded || !slots) return;
    if (!this.workers.has(id)) this.workers.set(id, this.newWorker(cluster));
    const [worker, { controller }] = [this.workers.get(id)!, loaded];
    if (!worker.lanes.has(name)) worker.lanes.set(name, new LaneWorker(this.deps, worker, controller));
    slots.notify(worker.lanes.get(name)!, list);
  }

  /** It warns only without a fleet. In one this is normal for a moment, since each process hears of a change by itself. */
  private warnOfUnknown(cluster: string): void {
    if (!isLone(this.deps.fleet) || this.unknownClusters.has(cluster)) return;
    this.unknownClusters.add(cluster);
    this.deps.log.warn(
      `declining jobs for the cluster ${cluster}: give watchers and workers the same kubeconfig and --cluster-name`,
    );
  }

  private concurrencyOf(controller: Controller): number {
    return controller.concurrency ?? this.options.concurrency;
  }

  /** A cluster has all of a controller's slots, unless the controller runs in others too. */
  private shareOf(controller: Controller): number {
    if (!this.shares.has(controller)) {
      const running = this.deps.store.clusters.filter(
        ({ mode, controllers }) =>
          mode !== 'paused' && controllers.some((its) => its.controller.name === controller.name),
      );
      const share = running.length > 1 ? (this.options.clusterShare ?? DEFAULT_CLUSTER_SHARE) : 1;
      this.shares.set(controller, Math.max(1, Math.floor(this.concurrencyOf(controller) * share)));
    }
    return this.shares.get(controller)!;
  }

  private follow({ before, after }: MemberChange): void {
    const { id, name } = (after ?? before)!;
    const { store, index, metrics } = this.deps;
    this.shares.clear();
    index.followFleet();
    this.workers.get(id)?.follow(after && store.cluster(id));
    if (!after) {
      this.workers.delete(id);
      void metrics.forgetCluster(name);
    }
    this.dispatch();
  }

  private dispatch(): void {
    for (const each of this.slots) each.dispatch();
  }

  private checkSilence(): void {
    for (const { breaker, runs } of this.workers.values()) if (runs.size > 0) breaker.noticeSilence();
  }
}
