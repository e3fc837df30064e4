import { holdCluster } from '../../infra/redis/key-runs.ts';
import {
  announceWorker,
  type BreakerReport,
  readWorkers,
  withdrawWorker,
  type WorkerReport,
} from '../../infra/redis/workers.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../runtime/runtime.ts';
import type { Store } from '../runtime/store.ts';
import type { Bench } from './bench.ts';

const BEAT_MS = 2000;
const HOLD_MS = 5000;
const MAX_LISTED_RUNS = 50;

export type WorkerIdentity = Omit<WorkerReport, 'running' | 'runs' | 'breakers'>;

function breakerReport({ cluster, breaker: { state, since, reason } }: Bench): BreakerReport[] {
  return state === 'closed' ? [] : [{ cluster: cluster.id, state, since, reason }];
}

/**
 * Tells the API and the other workers what this one is doing. A cluster that no worker can reach is put on hold,
 * which keeps its tickets out of the shared queues. While one worker can reach it, that one gets them.
 */
export class RollCall {
  private readonly runtime: Runtime;
  private readonly store: Store;
  private readonly identity: WorkerIdentity;
  private readonly benches: ReadonlyMap<string, Bench>;
  private timer: NodeJS.Timeout | undefined;
  private answering = Promise.resolve();
  private isQueued = false;
  private isStopped = false;

  constructor(runtime: Runtime, store: Store, identity: WorkerIdentity, benches: ReadonlyMap<string, Bench>) {
    this.runtime = runtime;
    this.store = store;
    this.identity = identity;
    this.benches = benches;
  }

  /** Reports now, or straight after the report that is under way. Nothing is written before the first call. */
  answer(): void {
    if (this.isQueued || this.isStopped) return;
    this.isQueued = true;
    this.timer ??= setInterval(() => this.answer(), BEAT_MS);
    this.answering = this.answering.then(async () => {
      this.isQueued = false;
      await this.report().catch((error: unknown) =>
        this.runtime.log.debug(`not announced: ${messageOf(error)}`),
      );
    });
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    clearInterval(this.timer);
    await this.answering;
    if (!this.timer) return;
    await withdrawWorker(this.store.redis, this.runtime.redis.prefix, this.identity.id).catch(() => {});
  }

  private async report(): Promise<void> {
    const [{ redis }, { prefix }] = [this.store, this.runtime.redis];
    const benches = [...this.benches.values()];
    const runs = benches
      .flatMap(({ cluster, runs }) =>
        [...runs].map(([{ held }, startedAt]) => ({
          cluster: cluster.id,
          controller: held.controller,
          key: held.key,
          startedAt,
        })),
      )
      .sort((a, b) => a.startedAt - b.startedAt);
    const breakers = benches.flatMap(breakerReport);
    const state = { running: runs.length, runs: runs.slice(0, MAX_LISTED_RUNS), breakers };
    await announceWorker(redis, prefix, { ...this.identity, ...state });
    if (breakers.length === 0) return;

    const workers = await readWorkers(redis, prefix);
    const isCutOff = ({ cluster, breaker }: Bench): boolean =>
      breaker.state === 'open' &&
      workers.every((worker) =>
        worker.breakers.some((its) => its.cluster === cluster.id && its.state === 'open'),
      );
    await Promise.all(benches.filter(isCutOff).map(({ cluster }) => holdCluster(cluster.shard, HOLD_MS)));
  }
}
