import { digest } from '../../infra/primitives/digest.ts';
import { connectRedis, type RedisClient } from '../../infra/redis/connection.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { type Catalog, catalogOf, narrowed } from '../model/catalog.ts';
import type { Fleet, Member } from '../model/cluster.ts';
import { runsIn } from '../model/grants.ts';
import type { LoadedController, Runtime } from '../model/runtime.ts';
import { labelsOf } from '../model/versions.ts';
import { type Keyspace, keyspaceOf } from './keyspace.ts';
import { BOARD } from './membership/board.ts';
import { type Sweep, sweepCluster, type Swept } from './workqueue/sweeps.ts';

/** A member together with its data in Redis. Like the member, it is a snapshot. */
export interface StoredCluster extends Member {
  keyspace: Keyspace;
  /** The controllers that are enabled in it, and the kinds that they use. */
  controllers: LoadedController[];
  catalog: Catalog;
  /** Sweeps it with what this process knows of its registration by now. If that is overruled, it asks the hub again. */
  sweep(sweep: Pick<Sweep, 'lanes' | 'worker' | 'workers' | 'repeatOffers'>): Promise<Swept>;
}

/** The fleet's data in Redis. It follows the fleet. */
export interface Store {
  redis: RedisClient;
  /** What belongs to no one cluster. */
  board: Keyspace;
  /** Of every loaded controller, wherever it is enabled. */
  catalog: Catalog;
  readonly clusters: StoredCluster[];
  cluster(id: string): StoredCluster | undefined;
  /** Works for a cluster that is no member, too. */
  keyspaceOf(id: string): Keyspace;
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
      const shard = keyspaceOf(redis, settings.prefix, member.id);
      const sweep: StoredCluster['sweep'] = async (given) => {
        const { id } = member;
        const current = fleet.member(id) ?? member;
        const swept = await sweepCluster(shard, {
          ...given,
          mode: current.mode,
          terms: digest([...labelsOf(current), ...current.grants]),
          // A pool with credentials of its own has fewer members than the others, but the same registrations.
          shared: fleet.registrations().length > 1,
          age: fleet.ageOf?.(id),
        });
        if (swept.isOverruled) fleet.reread?.(id);
        return swept;
      };
      cluster = { ...member, keyspace: shard, controllers, catalog: narrowed(catalog, controllers), sweep };
      snapshots.set(member, cluster);
    }
    return cluster;
  }

  return {
    redis,
    board: keyspaceOf(redis, settings.prefix, BOARD),
    catalog,
    get clusters() {
      return fleet.members().map(stored);
    },
    cluster(id) {
      const member = fleet.member(id);
      return member && stored(member);
    },
    keyspaceOf: (id) => keyspaceOf(redis, settings.prefix, id),
  };
}

/** With one cluster and no hub, that cluster's trouble is the process's own, and it has no neighbour to spare. */
export function isLone(fleet: Fleet): boolean {
  return !fleet.registry && fleet.members().length === 1;
}

/** Resolves when the connection is up, or after `ms`. Until then its commands fail at once. */
export async function whenConnected({ redis }: Pick<Store, 'redis'>, ms: number): Promise<void> {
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
