import { BOARD } from '../../infra/redis/board.ts';
import { connectRedis, type RedisClient } from '../../infra/redis/connection.ts';
import { type Shard, shardOf } from '../../infra/redis/script.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Fleet, Member } from '../fleet/fleet.ts';
import { runsIn } from '../remote/grants.ts';
import { type Catalog, catalogOf, narrowed } from './catalog.ts';
import type { LoadedController, Runtime } from './runtime.ts';

/** A member together with its data in Redis. Like the member, it is a snapshot. */
export interface StoredCluster extends Member {
  shard: Shard;
  /** The controllers that are enabled in it, and the kinds that they use. */
  controllers: LoadedController[];
  catalog: Catalog;
}

/** The fleet's data in Redis. It follows the fleet. */
export interface Store {
  redis: RedisClient;
  /** What belongs to no one cluster. */
  board: Shard;
  /** Of every loaded controller, wherever it is enabled. */
  catalog: Catalog;
  readonly clusters: StoredCluster[];
  cluster(id: string): StoredCluster | undefined;
  /** Works for a cluster that is no member, too. */
  shardOf(id: string): Shard;
}

/** One connection serves every cluster. */
export function openStore(runtime: Runtime): Store {
  const { fleet, redis: settings } = runtime;
  const catalog = catalogOf(runtime.controllers);
  const redis = connectRedis(settings, 'store', runtime.log);
  const snapshots = new WeakMap<Member, StoredCluster>();

  function stored(member: Member): StoredCluster {
    let cluster = snapshots.get(member);
    if (!cluster) {
      const controllers = runtime.controllers.filter(({ controller }) => runsIn(fleet, member, controller));
      const shard = shardOf(redis, settings.prefix, member.id);
      cluster = { ...member, shard, controllers, catalog: narrowed(catalog, controllers) };
      snapshots.set(member, cluster);
    }
    return cluster;
  }

  return {
    redis,
    board: shardOf(redis, settings.prefix, BOARD),
    catalog,
    get clusters() {
      return fleet.members().map(stored);
    },
    cluster(id) {
      const member = fleet.member(id);
      return member && stored(member);
    },
    shardOf: (id) => shardOf(redis, settings.prefix, id),
  };
}

/** With one cluster and no hub, that cluster's trouble is the process's own, and it has no neighbour to spare. */
export function isLone(fleet: Fleet): boolean {
  return !fleet.registry && fleet.members().length === 1;
}

/** Resolves when the connection is up, or after `ms`. Until then its commands fail at once. */
export async function whenConnected({ redis }: Store, ms: number): Promise<void> {
  if (redis.status === 'ready') return;
  await new Promise<void>((resolve) => {
    const done = (): void => {
      clearTimeout(timer);
      redis.off('ready', done).off('end', done);
      resolve();
    };
    const timer = setTimeout(done, ms);
    redis.on('ready', done).on('end', done);
  });
}

/** Words a failure of Redis as a reason not to be ready. A refusal is logged once; the connection logs outages. */
export function redisProblem(error: unknown, previous: string | undefined, log: Logger): string {
  const problem = `Redis: ${messageOf(error)}`;
  if (problem !== previous && error instanceof Error && error.name === 'ReplyError') log.error(problem);
  return problem;
}
