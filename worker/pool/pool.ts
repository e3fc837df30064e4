import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import { connectRedis, disconnectRedis, type RedisClient } from '../../infra/redis/connection.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { isLone, type MemberChange } from '../model/cluster.ts';
import { isWatched, parseKey } from '../model/key.ts';
import { VERSION } from '../model/release.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import { isReported } from '../reconcile/reconcile.ts';
import type { Controller } from '../sdk/controller.ts';
import { QUEUES, type Ticket } from '../store/jobs.ts';
import { openStore, type Store } from '../store/store.ts';
import { Consumer } from '../store/workqueue/consumer.ts';
import { ClusterWorker, type Workshop } from './cluster-worker.ts';
import { ControllerIndex } from './controller-index.ts';
import { LeaseKeeper } from './lease-keeper.ts';
import { LockKeeper } from './locks.ts';
import { Quarantine } from './quarantine.ts';
import { runKey } from './run-key.ts';
import { Slots } from './slots.ts';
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

/** One worker: it takes jobs of every loaded controller, for every cluster. */
export class Pool implements Role {
  readonly store: Store;
  readonly controllers: ControllerIndex;
  readonly tally = { runs: 0, failed: 0, interrupted: 0 };
  private readonly queueRedis: RedisClient;
  private readonly sweeper: Sweeper;
  private readonly rollCall: StatusReporter;
  private readonly workshop: Workshop;
  /** A cluster gets one with its first job. */
  private readonly benches = new Map<string, ClusterWorker>();
  private readonly slots: Slots[] = [];
  private readonly consumers: Consumer[] = [];
  private readonly quarantine = new Quarantine();
  private readonly strangers = new Set<string>();
  /** By controller: whether it runs in several clusters. */
  private readonly sharing = new Map<string, boolean>();
  private readonly silenceCheck = setInterval(() => this.checkSilence(), SILENCE_CHECK_MS);
  private readonly unsubscribe: () => void;
  private isStopping = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly options: PoolOptions,
  ) {
    const { fleet, log, metrics, controllers } = runtime;
    const host = hostname();
    const worker = `${host}-${randomBytes(3).toString('hex')}`;
    this.store = openStore(runtime);
    this.controllers = new ControllerIndex(runtime, this.store);
    this.queueRedis = connectRedis(runtime.redis, 'queue', log);
    const syncWithin: Workshop['syncWithin'] = (cluster, ms) => this.sweeper.syncWithin(cluster, ms);
    const leases = new LeaseKeeper({ store: this.store, log, syncWithin });
    this.sweeper = new Sweeper(
      runtime,
      this.store,
      () => leases.look(),
      (cluster) => this.controllers.prepare(cluster).then(() => this.controllers.in(cluster)),
    );
    this.workshop = {
      worker,
      fleet,
      log,
      metrics,
      store: this.store,
      controllers: this.controllers,
      locks: new LockKeeper(),
      leases,
      syncWithin,
      onBreaker: (bench) => this.followBreaker(bench),
    };
    const identity = {
      id: worker,
      host,
      version: VERSION,
      startedAt: Date.now(),
      concurrency: options.concurrency,
      controllers: controllers.map(({ controller, version }) => ({ name: controller.name, version })),
    };
    this.rollCall = new StatusReporter(runtime, this.store, identity, this.benches, this.controllers);
    this.unsubscribe = fleet.subscribe((change) => this.follow(change));
    void this.sweeper.started.then(() => this.start());
  }

  get idle(): boolean {
    return this.slots.every(({ idle }) => idle);
  }

  /** Whether this worker's breaker or its doubts keep it from running anything in a cluster. */
  isCutOff(cluster: string): boolean {
    return this.benches.get(cluster)?.breaker.state === 'open' || this.sweeper.isInDoubt(cluster);
  }

  unloggedMismatches(): string[] {
    return this.rollCall.unloggedMismatches();
  }

  unready(): string | undefined {
    return this.isStopping ? 'stopping' : this.sweeper.unready();
  }

  async stop(grace = this.options.shutdownGrace): Promise<void> {
    const { locks, leases } = this.workshop;
    this.isStopping = true;
    const consumersClosed = Promise.all(this.consumers.map((consumer) => consumer.close()));
    const runsEnded = (): Promise<unknown> => Promise.all(this.slots.map((slots) => slots.close()));
    if (!(await settlesWithin(runsEnded(), grace))) locks.interruptAll('the worker is stopping');
    await runsEnded();
    await settlesWithin(consumersClosed, CLOSE_QUEUES_MS);
    await runsEnded();
    await leases.close();
    this.unsubscribe();
    clearInterval(this.silenceCheck);
    for (const { breaker } of this.benches.values()) breaker.stop();
    await Promise.all([this.sweeper.stop(), this.rollCall.stop()]);
    locks.close();
    await Promise.all([disconnectRedis(this.queueRedis), this.store.close()]);
  }

  private start(): void {
    if (this.isStopping) return;
    this.rollCall.answer();
    for (const { controller } of this.runtime.controllers) this.consume(controller);
  }

  private follow({ before, after }: MemberChange): void {
    const { id, name } = (after ?? before)!;
    const bench = this.benches.get(id);
    this.sharing.clear();
    this.controllers.followFleet();
    if (after) {
      bench?.follow(this.store.cluster(id)!);
    } else {
      bench?.remove();
      this.benches.delete(id);
      for (const slots of this.slots) slots.forget(id);
      void this.runtime.metrics.forgetCluster(name);
    }
    for (const slots of this.slots) slots.pump();
  }

  private followBreaker({ cluster, breaker }: ClusterWorker): void {
    this.rollCall.answer();
    for (const slots of this.slots) slots.pump();
    if (breaker.state === 'open') return;
    // If Redis fails here, the hold runs out.
    cluster.workqueue.hold(0).then(
      () => this.sweeper.syncWithin(cluster.id, 0),
      () => {},
    );
  }

  private checkSilence(): void {
    for (const { breaker, runs } of this.benches.values()) if (runs.size > 0) breaker.noticeSilence();
  }

  private allowance(controller: Controller, concurrency: number, cluster: string): number | undefined {
    const state = this.benches.get(cluster)?.breaker.state ?? 'closed';
    if (state !== 'closed') return state === 'open' ? 0 : 1;
    if (!this.sharing.has(controller.name)) {
      const running = this.store.clusters.filter(
        ({ mode, controllers }) =>
          mode !== 'paused' && controllers.some((its) => its.controller === controller),
      );
      this.sharing.set(controller.name, running.length > 1);
    }
    const { clusterShare = DEFAULT_CLUSTER_SHARE } = this.options;
    return this.sharing.get(controller.name)
      ? Math.max(1, Math.floor(concurrency * clusterShare))
      : undefined;
  }

  private consume(controller: Controller): void {
    const { redis, log } = this.runtime;
    const concurrency = controller.concurrency ?? this.options.concurrency;
    const slots = new Slots(concurrency, (cluster) => this.allowance(controller, concurrency, cluster));
    this.slots.push(slots);
    for (const queue of QUEUES) {
      this.consumers.push(
        new Consumer({
          redis: this.queueRedis,
          prefix: redis.prefix,
          controller: controller.name,
          queue,
          concurrency,
          log,
          take: (cluster, ticket) => this.take(controller, slots, cluster, ticket),
        }),
      );
    }
  }

  private benchOf(id: string): ClusterWorker | undefined {
    const cluster = this.benches.has(id) ? undefined : this.store.cluster(id);
    if (cluster) this.benches.set(id, new ClusterWorker(this.workshop, cluster));
    return this.benches.get(id);
  }

  /** A job is only a ticket. If it is declined, or Redis fails, the ticket is sent again. */
  private async take(controller: Controller, slots: Slots, cluster: string, ticket: Ticket): Promise<void> {
    const bench = this.benchOf(cluster);
    const { namespace = '' } = parseKey(ticket.key);
    if (!bench) return this.decline(`the cluster ${cluster}`, 'kubeconfig and --cluster-name');
    if (!isWatched(bench.cluster, namespace))
      return this.decline(`the namespace ${namespace}`, '--namespaces');
    if (bench.refusal(ticket)) return;
    const postpone = (error: unknown): void =>
      bench.log.debug({ key: ticket.key }, `postponed: ${messageOf(error)}`);
    const run = async (): Promise<void> => {
      if (!(await this.sweeper.admits(cluster)) || bench.refusal(ticket)) return;
      const outcome = await runKey(bench, controller, ticket).catch(postpone);
      if (outcome) this.tally.runs++;
      if (outcome && isReported(outcome)) this.tally.failed++;
      if (outcome?.verdict === 'interrupted' && this.isStopping) this.tally.interrupted++;
    };
    await slots.submit({
      id: ticket.id,
      cluster,
      namespace,
      express: ticket.queue === 'express',
      backlog: ticket.backlog,
      run: () => this.quarantine.admit(ticket.alone, run),
      // A controller that sets a timeout expects long runs, and may lose much if one is cut short.
      preempt: controller.timeout === undefined ? () => bench.preempt(ticket) : undefined,
      defer: () => bench.cluster.workqueue.deferNamespace(ticket).catch(postpone),
      resume: () => bench.cluster.workqueue.resumeNamespace(ticket).catch(postpone),
      giveBack: () => bench.cluster.workqueue.returnTicket(ticket).catch(postpone),
    });
  }

  /** In a fleet this is normal for a moment, since each process hears of a change by itself. */
  private decline(what: string, setting: string): void {
    if (!isLone(this.runtime.fleet) || this.strangers.has(what)) return;
    this.strangers.add(what);
    this.runtime.log.warn(`declining jobs for ${what}: give watchers and workers the same ${setting}`);
  }
}

/** Starts a worker. Any number can run, all active at once. */
export function startPool(runtime: Runtime, options: PoolOptions): Role {
  return new Pool(runtime, options);
}
