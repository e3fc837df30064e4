import type { Runtime } from '../model/runtime.ts';
import { postNotice } from './membership/board.ts';
import type { Store, StoredCluster } from './store.ts';
import { countLanes, mark } from './workqueue/lanes.ts';
import { JobSender } from './workqueue/queues.ts';
import { markFailing } from './workqueue/revisits.ts';

function enabled({ controllers }: StoredCluster, only: string | undefined): string[] {
  return controllers.map(({ controller }) => controller.name).filter((name) => (only ?? name) === name);
}

/**
 * Runs keys again on request. It passes over a controller that is not enabled, and a cluster that no watcher has
 * begun, where every key is about to run anyway. A `cause` is one word.
 */
export class Requeuer {
  private readonly store: Store;
  private readonly sender: JobSender;

  constructor({ redis, log }: Runtime, store: Store) {
    this.store = store;
    this.sender = new JobSender(store.redis, redis.prefix, log);
  }

  /** A key is `namespace/name`. */
  async keys(cluster: StoredCluster, controller: string, keys: string[], cause: string): Promise<void> {
    if (enabled(cluster, controller).length === 0) return;
    const caused = keys.map((key): [string, string] => [key, cause]);
    this.sender.send(cluster.id, await mark(cluster.keyspace, { controller, keys: caused, list: 'fresh' }));
    await this.tellWatchers(cluster);
  }

  /** Asks for a resync of one controller, or of all. */
  async all(cluster: StoredCluster, only?: string): Promise<void> {
    for (const controller of enabled(cluster, only)) {
      await mark(cluster.keyspace, { controller, keys: [], list: 'backlog', resync: true });
    }
    await this.tellWatchers(cluster);
  }

  /** Resolves to the number of keys that were failing. */
  async failing(cluster: StoredCluster, only?: string, cause = 'requeue'): Promise<number> {
    const controllers = enabled(cluster, only);
    const { lanes } = await countLanes(cluster.keyspace, controllers);
    for (const controller of controllers) {
      for await (const offers of markFailing(cluster.keyspace, controller, cause))
        this.sender.send(cluster.id, offers);
    }
    await this.tellWatchers(cluster);
    return lanes.reduce((sum, { failing }) => sum + failing, 0);
  }

  close(): Promise<void> {
    return this.sender.close();
  }

  /** Without the notice, their patrol finds the work. */
  private async tellWatchers({ id }: StoredCluster): Promise<void> {
    await postNotice(this.store.board, id).catch(() => {});
  }
}
