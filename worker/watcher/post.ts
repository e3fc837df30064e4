import type { Logger } from '../../infra/telemetry/log.ts';
import type { Metrics } from '../model/metrics.ts';
import { mapperOf, type MapToKeys } from '../reconcile/mapping.ts';
import { liveSource } from '../reconcile/object-sources.ts';
import { createReader } from '../reconcile/reader.ts';
import type { Controller } from '../sdk/controller.ts';
import type { StoredCluster } from '../store/store.ts';
import type { Gate } from './gate.ts';
import type { Identity } from './identity.ts';
import type { Intake } from './intake.ts';
import type { RecentObjects } from './recent-objects.ts';

/** Keeps many clusters or streams from doing at once what costs time or memory. */
export interface Gates {
  /** First requests, which may have to connect. */
  probes: Gate;
  /** Only a cluster that has just answered a probe waits here, so one that hangs takes no turn. */
  lists: Gate;
  resyncs: Gate;
  /** Large batches. Too many at once would also keep the heartbeat waiting on the connection to Redis. */
  commits: Gate;
}

/** What a watcher's duties in one cluster work with. They start afresh when what they read of `cluster` changes. */
export interface Post {
  cluster: StoredCluster;
  log: Logger;
  metrics: Metrics;
  resyncPeriod: number;
  recent: RecentObjects;
  gates: Gates;
  /** Undefined for a cluster that is alone. */
  fleet: { identity: Identity; intake: Intake } | undefined;
  /** Call it after enqueueing keys. It has the cluster synced by the time that their tickets are due to be repeated. */
  followUp(): void;
  /** Has every watcher look at the cluster: a duty is free, a stream's state has changed or a resync is wanted. */
  stir(): void;
}

/** Whose share of a gate a duty uses. A cluster that is alone has no neighbour to leave turns for. */
export function shareOf({ cluster, fleet }: Post, duty: string): string {
  return fleet ? cluster.id : duty;
}

export function mapperAt({ cluster }: Post, controller: Controller, epoch: string): MapToKeys {
  const sources = { mirror: cluster.mirror.source(epoch), live: liveSource(cluster) };
  return mapperOf(controller, cluster, createReader({ controller, cluster, ...sources }));
}
