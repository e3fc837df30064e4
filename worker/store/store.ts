// All of Longshore's state in Redis, and the only code that knows its keys and queues. A role opens one store, which has
// one connection. `store.cluster(id)` gives what belongs to a cluster, and the store's own fields give the rest.
//
// Everything here can be rebuilt from the clusters. Each keyspace has an epoch, which ends whenever Redis may have lost
// a write (lua/prelude.lua). Locks, assignments and mirrors are good only in the epoch that made them.
import { digest } from '../../infra/primitives/digest.ts';
import { connectRedis, disconnectRedis, type RedisClient, whenReady } from '../../infra/redis/connection.ts';
import { type Catalog, catalogOf, narrowed } from '../model/catalog.ts';
import type { Cluster, Member } from '../model/cluster.ts';
import { controllersIn, versionsIn } from '../model/functions.ts';
import type { LoadedController, Runtime } from '../model/runtime.ts';
import { labelsOf } from '../model/versions.ts';
import { Findings } from './findings/findings.ts';
import { History } from './history/history.ts';
import { JobQueues, type TicketSender } from './jobs.ts';
import { FLEET_KEYSPACE, type Keyspace, keyspaceOf, WORKERS_KEYSPACE } from './keyspace.ts';
import { Leases } from './leases/leases.ts';
import { Assignments } from './membership/assignments.ts';
import { Membership } from './membership/membership.ts';
import { ClusterRemoval } from './membership/removal.ts';
import { WorkerReports } from './membership/workers.ts';
import { Mirror } from './mirror/mirror.ts';
import { ClusterQuota, TenantQuotas } from './quota/quota.ts';
import { Lanes } from './workqueue/lanes.ts';
import {
  type RegistrationView,
  type SweepRequest,
  type SweepResult,
  Workqueue,
} from './workqueue/workqueue.ts';

/** One cluster's data. Keep the object: reads of the mirror are limited only within one. */
export interface ClusterData {
  workqueue: Workqueue;
  lanes: Lanes;
  mirror: Mirror;
  assignments: Assignments;
  findings: Findings;
  history: History;
  quota: ClusterQuota;
}

/**
 * A member together with its data. It is a snapshot, of the member and of the deployed functions. Once the member has left the fleet, its tickets
 * are no longer sent.
 *
 * The three `requeue` methods run keys again on request. They pass over a controller that is not enabled, and a cluster
 * that no watcher has begun, where every key is about to run anyway. A `cause` is one word.
 */
export interface StoredCluster extends Member, ClusterData {
  /** The controllers that are enabled in it, and the kinds that they use. */
  controllers: LoadedController[];
  catalog: Catalog;
  /** What a dequeue must agree with. Undefined where this process cannot be out of date. */
  registration: RegistrationView | undefined;
  /** Sweeps it with what this process knows of its registration by now. If that is overruled, it asks the hub again. */
  sweep(request: SweepRequest): Promise<SweepResult>;
  /** It takes one key or several. A key is `namespace/name`. */
  requeue(controller: string, keys: string | string[], cause: string): Promise<void>;
  /** Requests a resync of one controller, or of all. */
  requeueAll(only?: string): Promise<void>;
  /** Resolves to the number of keys that were failing. */
  requeueFailing(only: string | undefined, cause: string): Promise<number>;
}

export function clusterData(
  keyspace: Keyspace,
  tickets: TicketSender,
  namespaces?: Cluster['namespaces'],
): ClusterData {
  return {
    workqueue: new Workqueue(keyspace, tickets),
    lanes: new Lanes(keyspace),
    mirror: new Mirror(keyspace, tickets, { namespaces }),
    assignments: new Assignments(keyspace),
    findings: new Findings(keyspace),
    history: new History(keyspace),
    quota: new ClusterQuota(keyspace),
  };
}

/** The data that belongs to no one cluster. */
export interface SharedData {
  membership: Membership;
  leases: Leases;
  quotas: TenantQuotas;
  workers: WorkerReports;
}

export function sharedData(redis: RedisClient, prefix: string): SharedData {
  const fleet = keyspaceOf(redis, prefix, FLEET_KEYSPACE);
  return {
    membership: new Membership(fleet),
    leases: new Leases(fleet),
    quotas: new TenantQuotas(fleet),
    workers: new WorkerReports(keyspaceOf(redis, prefix, WORKERS_KEYSPACE)),
  };
}

/** One process's access to Redis. Its clusters are the fleet's members at the time of each call. */
export interface Store extends SharedData {
  /** For questions about the server itself, such as its memory. */
  redis: RedisClient;
  jobs: JobQueues;
  removal: ClusterRemoval;
  readonly clusters: StoredCluster[];
  cluster(id: string): StoredCluster | undefined;
  /** Also works for a cluster that is no member in this process, and sends its tickets. */
  dataOf(id: string): ClusterData;
  /** Resolves when the connection is up, or after `ms`, by default 500. Until then its commands fail at once. */
  whenConnected(ms?: number): Promise<void>;
  /** Waits for the tickets that are on their way, and closes the connection. */
  close(): Promise<void>;
}

function registrationOf(member: Member): RegistrationView {
  return { mode: member.mode, digest: digest([...labelsOf(member), ...member.grants]) };
}

export function openStore(runtime: Runtime): Store {
  const { fleet, log } = runtime;
  const { prefix } = runtime.redis;
  const redis = connectRedis(runtime.redis, 'store', log);
  const jobs = new JobQueues(redis, prefix, log);
  const shared = sharedData(redis, prefix);
  let deployments = runtime.deployed?.all;
  let snapshots = new WeakMap<Member, StoredCluster>();
  /** By the versions of the deployed functions, which most members have alike. */
  const catalogs = new Map([['', catalogOf(runtime.controllers)]]);

  function catalogIn(member: Member): Catalog {
    const deployed = (deployments ?? []).flatMap((each) => versionsIn(each, member));
    const id = deployed.map((version) => `${version.digest} ${version.observes}`).join();
    if (!catalogs.has(id))
      catalogs.set(
        id,
        catalogOf([...runtime.controllers, ...deployed.flatMap(({ controllers }) => controllers)]),
      );
    return catalogs.get(id)!;
  }

  function snapshotOf(member: Member): StoredCluster {
    const { id } = member;
    const controllers = controllersIn(runtime, member);
    const tickets = jobs.senderFor(id, () => fleet.member(id) !== undefined);
    const data = clusterData(keyspaceOf(redis, prefix, id), tickets, member.namespaces);
    const { workqueue, lanes } = data;
    const enabled = (only: string | undefined): string[] =>
      controllers.map(({ controller }) => controller.name).filter((name) => (only ?? name) === name);
    // If this fails, the watchers' periodic sync finds the work.
    const wakeWatchers = (): Promise<void> => shared.membership.wakeUp(id).catch(() => {});

    return {
      ...member,
      ...data,
      controllers,
      catalog: narrowed(catalogIn(member), controllers),
      registration: fleet.ageOf && registrationOf(member),
      async sweep(request) {
        const current = fleet.member(id) ?? member;
        // A rollout mixes the versions in every cluster at once, so this keeps to about 100 sweeps a second in all.
        const pollMs = Math.max(500, 10 * fleet.members().length);
        const view = { ...registrationOf(current), ageMs: fleet.ageOf?.(id) };
        const result = await workqueue.sweep({ ...request, pollMs }, view);
        if (result.isOverruled) fleet.reread?.(id);
        return result;
      },
      async requeue(controller, keys, cause) {
        if (enabled(controller).length === 0) return;
        const rest = [keys].flat().map((key): [string, string] => [key, cause]);
        while (rest.length > 0)
          await workqueue.enqueue({ controller, keys: rest.splice(0, 1000), list: 'fresh' });
        await wakeWatchers();
      },
      async requeueAll(only) {
        for (const controller of enabled(only)) {
          await workqueue.enqueue({ controller, keys: [], list: 'backlog', resync: true });
        }
        await wakeWatchers();
      },
      async requeueFailing(only, cause) {
        const before = await lanes.count(enabled(only));
        for (const controller of enabled(only)) await workqueue.enqueueFailing(controller, cause);
        await wakeWatchers();
        return before.lanes.reduce((sum, { failing }) => sum + failing, 0);
      },
    };
  }

  function stored(member: Member): StoredCluster {
    if (deployments !== runtime.deployed?.all) {
      [deployments, snapshots] = [runtime.deployed?.all, new WeakMap()];
      catalogs.clear();
    }
    if (!snapshots.has(member)) snapshots.set(member, snapshotOf(member));
    return snapshots.get(member)!;
  }

  return {
    ...shared,
    redis,
    jobs,
    removal: new ClusterRemoval(keyspaceOf(redis, prefix, FLEET_KEYSPACE), prefix),
    get clusters() {
      return fleet.members().map(stored);
    },
    cluster(id) {
      const member = fleet.member(id);
      return member && stored(member);
    },
    dataOf: (id) =>
      clusterData(keyspaceOf(redis, prefix, id), jobs.senderFor(id), fleet.member(id)?.namespaces),
    whenConnected: (ms = 500) => whenReady(redis, ms),
    async close() {
      await jobs.close();
      await disconnectRedis(redis);
    },
  };
}
