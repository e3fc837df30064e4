import { countLanes, type LaneCounts } from '../../infra/redis/lanes.ts';
import { streamStates } from '../../infra/redis/mirror-reads.ts';
import { type Catalog, catalogOf, streamsOf } from './catalog.ts';
import type { Runtime } from './runtime.ts';
import { openStore, type Store, whenConnected } from './store.ts';

export interface Work {
  /** Keys that need a worker now. */
  due: number;
  /** Every stream is synced or refused, and no key is due, running, or about to be marked. */
  settled: boolean;
  controllers: ({ cluster: string; controller: string } & LaneCounts)[];
}

/** Counts the work in Redis. It needs no worker, so an autoscaler can start the first one by it. */
export class WorkReport {
  private readonly runtime: Runtime;
  private readonly store: Store;
  private readonly catalog: Catalog;

  constructor(runtime: Runtime) {
    this.runtime = runtime;
    this.store = openStore(runtime);
    this.catalog = catalogOf(runtime.controllers);
  }

  /** Also sets the queue gauges. Throws when Redis is down. */
  async read(): Promise<Work> {
    await whenConnected(this.store, 500);
    const names = this.runtime.controllers.map(({ controller }) => controller.name);
    const work: Work = { due: 0, settled: true, controllers: [] };
    for (const cluster of this.store.clusters) {
      const ids = streamsOf(this.catalog, cluster).map(({ id }) => id);
      const streams = await streamStates(cluster.shard, ids);
      const { lanes } = await countLanes(cluster.shard, names);
      work.settled &&= streams.every(({ synced, problem, busy }) => problem !== '' || (synced && !busy));
      for (const [i, lane] of lanes.entries()) {
        work.controllers.push({ cluster: cluster.name, controller: names[i]!, ...lane });
        work.due += lane.due;
        work.settled &&= lane.due === 0 && lane.running === 0 && !lane.resyncing;
      }
    }
    this.setGauges(work);
    return work;
  }

  close(): void {
    this.store.redis.disconnect();
  }

  private setGauges({ controllers }: Work): void {
    const { queueDepth, dueWork, failingKeys } = this.runtime.metrics;
    for (const { cluster, controller, ...lane } of controllers) {
      for (const state of ['pending', 'queued', 'running', 'delayed'] as const) {
        queueDepth.set({ cluster, controller, state }, lane[state]);
      }
      dueWork.set({ cluster, controller }, lane.due);
      failingKeys.set({ cluster, controller }, lane.failing);
    }
  }
}
