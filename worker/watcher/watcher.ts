import { JobSender } from '../../infra/redis/queues.ts';
import { catalogOf, streamsOf } from '../runtime/catalog.ts';
import type { Role, Runtime } from '../runtime/runtime.ts';
import { openStore, whenConnected } from '../runtime/store.ts';
import { ClusterWatcher } from './cluster-watcher.ts';
import type { Post } from './post.ts';

export interface WatcherOptions {
  /** Milliseconds between relists of each stream, and between runs of every key. */
  resyncPeriod: number;
}

/** Forwards the clusters' changes into Redis. Any number can run; they divide the streams among them. */
export function startWatcher(runtime: Runtime, { resyncPeriod }: WatcherOptions): Role {
  const catalog = catalogOf(runtime.controllers);
  const store = openStore(runtime);
  const sender = new JobSender(store.redis, runtime.redis.prefix, runtime.log);
  const connected = whenConnected(store, 500);
  const watchers = store.clusters.map((cluster) => {
    const post: Post = {
      cluster,
      log: runtime.log.child({ cluster: cluster.name }),
      metrics: runtime.metrics,
      resyncPeriod,
      send: (offers) => sender.send(cluster.id, offers),
    };
    return new ClusterWatcher(post, runtime.controllers, streamsOf(catalog, cluster), connected);
  });
  return {
    unready: () => watchers.find(({ unready }) => unready)?.unready,
    async stop() {
      await Promise.all(watchers.map((watcher) => watcher.stop()));
      await sender.close();
      store.redis.disconnect();
    },
  };
}
