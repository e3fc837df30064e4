import { connectRedis, disconnectRedis, type RedisClient } from '../../infra/redis/connection.ts';
import { Consumer } from '../../infra/redis/consumer.ts';
import { returnTicket } from '../../infra/redis/key-runs.ts';
import { sweep } from '../../infra/redis/lanes.ts';
import { JobSender } from '../../infra/redis/queues.ts';
import { type Offer, QUEUES } from '../../infra/redis/scheduling.ts';
import { messageOf } from '../../infra/telemetry/log.ts';
import { catalogOf } from '../runtime/catalog.ts';
import { isWatched, parseKey } from '../runtime/keys.ts';
import type { Role, Runtime } from '../runtime/runtime.ts';
import { openStore, redisProblem, type Store, whenConnected } from '../runtime/store.ts';
import { pause, settlesWithin } from '../runtime/waiting.ts';
import type { Controller } from '../sdk/controller.ts';
import { EventRecorder } from './events.ts';
import { LockKeeper } from './locks.ts';
import { Quarantine } from './quarantine.ts';
import { isReported } from './reconcile.ts';
import { type Bench, runKey } from './run-key.ts';
import { Slots } from './slots.ts';

const SWEEP_MS = 500;
const CLOSE_QUEUES_MS = 1000;

export interface PoolOptions {
  /** Runs at once of each controller that does not set its own. */
  concurrency: number;
  /** Milliseconds that runs get to finish when the worker stops, before their keys are handed back. */
  shutdownGrace: number;
}

/** One worker: it takes jobs of every loaded controller, for every cluster. */
export class Pool implements Role {
  readonly store: Store;
  readonly tally = { runs: 0, failed: 0, interrupted: 0 };
  private problem: string | undefined = 'connecting to Redis';
  private readonly runtime: Runtime;
  private readonly options: PoolOptions;
  private readonly queueRedis: RedisClient;
  private readonly sender: JobSender;
  private readonly benches = new Map<string, Bench>();
  private readonly slots: Slots[] = [];
  private readonly consumers: Consumer[] = [];
  private readonly locks: LockKeeper;
  private readonly quarantine = new Quarantine();
  private readonly strangers = new Set<string>();
  private readonly stopping = new AbortController();
  private readonly sweeping: Promise<void>;

  constructor(runtime: Runtime, options: PoolOptions) {
    const catalog = catalogOf(runtime.controllers);
    const controllers = new Map(runtime.controllers.map(({ controller }) => [controller.name, controller]));
    this.runtime = runtime;
    this.options = options;
    this.locks = new LockKeeper();
    this.store = openStore(runtime);
    this.queueRedis = connectRedis(runtime.redis, 'queue', runtime.log);
    this.sender = new JobSender(this.store.redis, runtime.redis.prefix, runtime.log);
    for (const cluster of this.store.clusters) {
      const log = runtime.log.child({ cluster: cluster.name });
      this.benches.set(cluster.id, {
        cluster,
        controllers,
        catalog,
        log,
        locks: this.locks,
        metrics: runtime.metrics,
        events: new EventRecorder(log),
        send: (offers) => this.sender.send(cluster.id, offers),
      });
    }
    this.sweeping = this.sweepUntilStopped();
  }

  get idle(): boolean {
    return this.slots.every(({ idle }) => idle);
  }

  unready(): string | undefined {
    return this.problem;
  }

  async stop(grace = this.options.shutdownGrace): Promise<void> {
    this.stopping.abort();
    this.problem = 'stopping';
    const consumersClosed = Promise.all(this.consumers.map((consumer) => consumer.close()));
    const runsEnded = (): Promise<unknown> => Promise.all(this.slots.map((slots) => slots.close()));
    // The version is announced until the last run ends, so that the resync for a newer one comes after it.
    const announcing = setInterval(() => void this.sweepAll(), SWEEP_MS);
    if (!(await settlesWithin(runsEnded(), grace))) this.locks.interruptAll('the worker is stopping');
    await runsEnded();
    clearInterval(announcing);
    await settlesWithin(consumersClosed, CLOSE_QUEUES_MS);
    await Promise.all([runsEnded(), this.sweeping]);
    await this.sender.close();
    this.locks.close();
    await Promise.all([this.queueRedis, this.store.redis].map(disconnectRedis));
  }

  private async sweepUntilStopped(): Promise<void> {
    const { signal } = this.stopping;
    await whenConnected(this.store, 500);
    while (!signal.aborted) {
      const problem = await this.sweepAll();
      if (signal.aborted) return;
      this.problem = problem;
      // No job is taken before this version of the functions has been announced.
      if (!problem && this.slots.length === 0)
        this.runtime.controllers.forEach(({ controller }) => this.consume(controller));
      await pause(problem ? SWEEP_MS / 5 : SWEEP_MS, signal);
    }
  }

  private async sweepAll(): Promise<string | undefined> {
    const lanes = this.runtime.controllers.map(({ controller, version }) => ({
      controller: controller.name,
      version,
    }));
    try {
      await Promise.all(
        [...this.benches.values()].map(async (bench) => bench.send(await sweep(bench.cluster.shard, lanes))),
      );
      return undefined;
    } catch (error) {
      return redisProblem(error, this.problem, this.runtime.log);
    }
  }

  private consume(controller: Controller): void {
    const { redis, log } = this.runtime;
    const concurrency = controller.concurrency ?? this.options.concurrency;
    const slots = new Slots(concurrency);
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
          take: (cluster, offer) => this.take(controller, slots, cluster, offer),
        }),
      );
    }
  }

  private async take(controller: Controller, slots: Slots, clusterId: string, offer: Offer): Promise<void> {
    const bench = this.benches.get(clusterId);
    const { namespace = '' } = parseKey(offer.key);
    if (!bench) return this.decline(`the cluster ${clusterId}`, 'kubeconfig and --cluster-name');
    if (!isWatched(bench.cluster, namespace))
      return this.decline(`the namespace ${namespace}`, '--namespaces');
    // Whatever Redis fails to do here, the key's ticket or lock runs out and the key is offered again.
    const postpone = (error: unknown): void =>
      bench.log.debug({ key: offer.key }, `postponed: ${messageOf(error)}`);
    const run = async (): Promise<void> => {
      const outcome = await runKey(bench, controller, offer).catch(postpone);
      if (outcome) this.tally.runs++;
      if (outcome && isReported(outcome)) this.tally.failed++;
      if (outcome?.verdict === 'interrupted' && this.stopping.signal.aborted) this.tally.interrupted++;
    };
    await slots.submit({
      id: offer.ticket,
      cluster: clusterId,
      namespace,
      express: offer.queue === 'express',
      backlog: offer.backlog,
      run: () => this.quarantine.admit(offer.alone, run),
      giveBack: () => returnTicket(bench.cluster.shard, offer).then((offers) => bench.send(offers), postpone),
    });
  }

  private decline(what: string, setting: string): void {
    if (this.strangers.has(what)) return;
    this.strangers.add(what);
    this.runtime.log.warn(`declining jobs for ${what}: give watchers and workers the same ${setting}`);
  }
}

/** Starts a worker. Any number can run, all active at once. */
export function startPool(runtime: Runtime, options: PoolOptions): Role {
  return new Pool(runtime, options);
}
