// The Redis of a file that tests the store, and a connection to it. `openRedis` fills them.
import { Redis } from 'ioredis';
import type { RedisClient } from '../../infra/redis/connection.ts';
import { type RedisOptions, type RedisServer, startRedis } from '../../infra/sandbox/redis.ts';
import type { TicketReply } from '../../worker/store/jobs.ts';
import { keyspaceOf } from '../../worker/store/keyspace.ts';
import { clusterData } from '../../worker/store/store.ts';
import type { DequeueRequest, HeldKey, Room } from '../../worker/store/workqueue/workqueue.ts';

export let redis: Redis;
let server: RedisServer;
let clusters = 0;

export async function openRedis(options?: RedisOptions) {
  server = await startRedis(options);
  redis = new Redis(server.url);
}

export async function closeRedis() {
  redis.disconnect();
  await server.stop();
}

/**
 * One cluster's data on any connection. Its tickets do not become jobs: they gather in `tickets`.
 * `base` starts its Redis keys.
 */
export function dataIn(client: RedisClient, prefix: string, id: string) {
  const keyspace = keyspaceOf(client, prefix, id);
  const tickets: TicketReply[] = [];
  const send = (replies: TicketReply[]) => void tickets.push(...replies);
  return { ...clusterData(keyspace, { send }), id, base: keyspace.base, tickets };
}

export type TestCluster = ReturnType<typeof dataIn>;

/** A cluster that no other test uses. Its id is `stem` and a number. */
export function newCluster(stem: string): TestCluster {
  return dataIn(redis, 'test', `${stem}${++clusters}`);
}

/** A cluster in a new epoch that the watcher `first` has begun, with the wait that follows a loss of data cut out. */
export async function openCluster() {
  const cluster = newCluster('a {cluster} ');
  const { epoch } = await join(cluster, 'first');
  await redis.hset(`${cluster.base}meta`, 'opensAt', 0);
  return { cluster, epoch };
}

/** Joins a watcher that can follow one stream. The watchers `first` and `second` count as alive. */
export function join(cluster: TestCluster, watcher: string, stream = 'things') {
  return cluster.assignments.join(watcher, { abilities: { [stream]: true }, watchers: ['first', 'second'] });
}

export const SCHEMA = { shape: 'plain', indexes: [], controllers: { c: 'v1' } };
const ENDING = { expectations: [], ownWrites: [], carried: '', enqueue: [] };

/** Dequeues from the lane `c`. By default it takes all that is pending. */
export function dequeue(
  cluster: TestCluster,
  room: Partial<Room> = {},
  request: Partial<DequeueRequest> = {},
) {
  const whole = {
    capacity: 10_000,
    count: 10_000,
    backlogFirst: 0,
    perNamespace: 10_000,
    running: new Map(),
    ...room,
  };
  return cluster.workqueue.dequeue({ controller: 'c', finished: [], room: whole, ...request });
}

/** Ends runs of the lane `c`, and takes no key. */
export function finish(cluster: TestCluster, locks: HeldKey[], ending: object = {}) {
  const finished = locks.map((held) => ({ held, ending: { ...ENDING, ...ending } }));
  return dequeue(cluster, { count: 0 }, { finished });
}

/** Assigns the stream `things` to a watcher, and opens it. */
export async function holdStream(cluster: TestCluster, watcher: string) {
  const writer = cluster.mirror.writer((await cluster.assignments.acquire(watcher, 'things'))!);
  await writer.open(SCHEMA);
  return writer;
}

/** A commit that stores the object `ns/a`, and enqueues it for the controller `c`. */
export const putting = (json: string, checkpoint: string) => ({
  entries: [{ key: 'ns/a', json, indexed: [], unindexed: [] }],
  triggers: [{ controller: 'c', key: 'ns/a', cause: 'Thing' }],
  unmapped: [],
  checkpoint,
});
