import type { Offer } from '../../infra/redis/scheduling.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import type { Metrics } from '../../infra/telemetry/metrics.ts';
import type { Controller } from '../sdk/controller.ts';
import { type MapToKeys, mapperOf } from '../runtime/mapping.ts';
import { liveSource, mirrorSource } from '../runtime/object-sources.ts';
import { createReader } from '../runtime/reader.ts';
import type { StoredCluster } from '../runtime/store.ts';

/** What a watcher's duties in one cluster work with. */
export interface Post {
  cluster: StoredCluster;
  log: Logger;
  metrics: Metrics;
  resyncPeriod: number;
  send(offers: Offer[]): void;
}

export function mapperAt({ cluster }: Post, controller: Controller, epoch: string): MapToKeys {
  const sources = { mirror: mirrorSource(cluster, epoch), live: liveSource(cluster) };
  return mapperOf(controller, cluster, createReader({ controller, cluster, ...sources }));
}
