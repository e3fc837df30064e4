// Connections to a single Redis, to Sentinels or to a Redis Cluster. They reconnect for ever and follow a failover, so
// a caller only has to expect that a command may fail.
import { once } from 'node:events';
import { checkServerIdentity, connect, type ConnectionOptions } from 'node:tls';
import type { Cluster, ClusterOptions, Redis, RedisOptions } from 'ioredis';
import { secureContextOf, type TlsIdentity } from '../net/trust.ts';
import { settlesWithin } from '../primitives/waiting.ts';
import type { Logger } from '../telemetry/log.ts';
import { requireLibrary } from './libraries.ts';
import { logOutages } from './outage-log.ts';
import type { NodeAddress, RedisSettings } from './settings.ts';

const ioredis = requireLibrary('ioredis');

export type RedisClient = Redis | Cluster;

const CONNECT_MS = 5000;
/** How long a connection that is given up may take to close. A silent one never does. */
const DISCONNECT_MS = 100;

const STORE: RedisOptions = {
  maxRetriesPerRequest: 0,
  enableOfflineQueue: false,
  autoResendUnfulfilledCommands: false,
  commandTimeout: 2000,
  socketTimeout: 3000,
};

const QUEUE: RedisOptions = {
  maxRetriesPerRequest: null,
  // BullMQ copies these options to a connection that blocks for up to ten seconds.
  socketTimeout: 12_000,
};

const CLUSTER_STORE: ClusterOptions = {
  enableOfflineQueue: false,
  commandTimeoutIncludesOfflineQueue: true,
  retryDelayOnFailover: 0,
  retryDelayOnClusterDown: 0,
};

/** ioredis counts each retry during a failover as a redirection, about twenty a second, so this lasts a minute. */
const CLUSTER_QUEUE: ClusterOptions = { maxRedirections: 1200 };

/**
 * A `store` connection fails a command at once while it is down, gives up on one after two seconds, and never sends
 * one twice. A `queue` connection is for a BullMQ worker, and waits. Both reconnect for ever and soon, follow a
 * failover, replace a connection that leaves a command unanswered, and log an outage once. Neither needs an admin
 * or dangerous command.
 */
export function connectRedis(settings: RedisSettings, purpose: 'store' | 'queue', log: Logger): RedisClient {
  const seeds = settings.clusterNodes ?? settings.options.sentinels ?? [];
  const tls = settings.options.tls && tlsOf(settings.options.tls as ConnectionOptions, seeds);
  const options: RedisOptions = {
    ...(purpose === 'store' ? STORE : QUEUE),
    retryStrategy: retryDelay,
    reconnectOnError: isDemoted,
    connectTimeout: CONNECT_MS,
    disconnectTimeout: DISCONNECT_MS,
    disableClientInfo: true,
    maintNotifications: 'disabled',
    // The ready check needs INFO, and warns where that is denied. Only Sentinels need it, as they may name a replica.
    enableReadyCheck: settings.options.sentinels !== undefined,
    failoverDetector: true,
    sentinelCommandTimeout: 2000,
    sentinelRetryStrategy: retryDelay,
    sentinelReconnectStrategy: () => 1000,
    ...settings.options,
    ...(tls && { tls, sentinelTLS: tls }),
  };
  const client = settings.clusterNodes
    ? connectToCluster(settings.clusterNodes, options, purpose === 'store' ? CLUSTER_STORE : CLUSTER_QUEUE)
    : connectToServer(options);
  logOutages(client, settings, log);
  if (tls && seeds.length > 0) revealTlsErrors(client, seeds, tls);
  return client;
}

/** The connection to the server that holds a key, and a name that changes when the key moves to another node. */
export function serverOf(client: RedisClient, key: string): { client: Redis; name: string } | undefined {
  if (!('nodes' in client)) return { client, name: 'master' };
  const name = client.slots[new ioredis.Command('get', [key]).getSlot()!]?.[0];
  const node = client.nodes('master').find(({ options }) => `${options.host}:${options.port}` === name);
  return node && { client: node, name: name! };
}

/** A second `store` connection to the same server, as a subscriber needs. It leaves outages for the first to log. */
export function connectBeside(server: Redis): Redis {
  const own = { retryStrategy: retryDelay, lazyConnect: false, autoResubscribe: false };
  return server.duplicate({ ...STORE, ...own }).on('error', () => {});
}

/** Resolves when the connection is up or closed for good, or after `ms`. */
export async function whenReady(client: RedisClient, ms: number): Promise<void> {
  if (client.status === 'ready') return;
  await new Promise<void>((resolve) => {
    const done = (): void => {
      clearTimeout(timer);
      client.off('ready', done).off('end', done);
      resolve();
    };
    const timer = setTimeout(done, ms);
    client.on('ready', done).on('end', done);
  });
}

/** Resolves once the sockets are closed, so that the process may be frozen straight after. */
export async function disconnectRedis(client: RedisClient): Promise<void> {
  const ended = once(client, 'end');
  client.disconnect();
  // A client that is between two attempts to connect never says that it has ended.
  await settlesWithin(ended, 2 * DISCONNECT_MS);
}

/**
 * Sentinels and the nodes of a Redis Cluster announce addresses that their certificates seldom name. So a certificate
 * may instead name any of the hosts that the operator has given.
 */
function tlsOf(tls: ConnectionOptions, seeds: Partial<NodeAddress>[]): ConnectionOptions {
  return {
    servername: tls.servername,
    secureContext: secureContextOf(tls as TlsIdentity),
    checkServerIdentity: (host, certificate) =>
      seeds.some((seed) => !checkServerIdentity(seed.host!, certificate))
        ? undefined
        : checkServerIdentity(host, certificate),
  };
}

/** ioredis reports a failed handshake with a seed as a closed connection. So after an error, a seed is dialled to see. */
function revealTlsErrors(client: RedisClient, seeds: Partial<NodeAddress>[], tls: ConnectionOptions): void {
  let turn = 0;
  client.once('error', function dial() {
    const socket = connect({ ...seeds[turn++ % seeds.length], ...tls }, () => socket.destroy()).unref();
    socket.setTimeout(CONNECT_MS, () => socket.destroy());
    socket.on('error', (error) => socket.authorizationError && client.emit('error', error));
    socket.on('close', () => client.once('error', dial));
  });
}

function connectToServer(options: RedisOptions): Redis {
  const client = new ioredis.Redis(options);
  joinWrites(client);
  client.on('error', (error: { command?: { name: string } }) => {
    // ioredis would carry on in database 0, which may be someone else's.
    if (error.command?.name === 'select') client.disconnect(true);
  });
  return client;
}

function connectToCluster(nodes: NodeAddress[], redisOptions: RedisOptions, own: ClusterOptions): Cluster {
  const cluster = new ioredis.Cluster(nodes, {
    redisOptions,
    clusterRetryStrategy: retryDelay,
    slotsRefreshInterval: 5000,
    slotsRefreshTimeout: 2000,
    // Host names are not resolved here, because certificates are checked against them.
    dnsLookup: (host, found) => found(null, host),
    ...own,
  });
  cluster.on('+node', joinWrites);
  // With every known node gone, ioredis stays ready and never asks the seed nodes again, whose names may by then lead
  // to new ones. Reconnecting makes it ask them.
  cluster.on('node error', () => {
    if (cluster.status !== 'ready') return;
    cluster.refreshSlotsCache((error) => {
      if (error?.name === 'ClusterAllFailedError' && cluster.status === 'ready') cluster.disconnect(true);
    });
  });
  if (own.enableOfflineQueue === false) {
    // Nodes are dialled on first use, and without the offline queue ioredis refuses commands until one answers.
    cluster.on('ready', () => (cluster.options.enableOfflineQueue = true));
    cluster.on('close', () => (cluster.options.enableOfflineQueue = false));
  }
  return cluster;
}

/**
 * Sends the commands of one tick in one write. ioredis makes a system call for each, and Redis then reads and answers
 * each by itself. Its own auto-pipelining would hold a command back until the earlier ones are answered.
 */
function joinWrites(client: Redis): void {
  client.on('connect', () => {
    const { stream } = client;
    const write = stream.write.bind(stream);
    const uncork = stream.uncork.bind(stream);
    stream.write = (chunk: string | Uint8Array) => {
      if (!stream.writableCorked) {
        stream.cork();
        process.nextTick(uncork);
      }
      return write(chunk);
    };
  });
}

function retryDelay(attempt: number): number {
  return Math.min(attempt * 50, 500);
}

/** A master that became a replica refuses writes and ends blocking reads. Its name may lead to the new master. */
function isDemoted({ message }: Error): boolean {
  return /\bREADONLY\b|^UNBLOCKED\b|^MASTERDOWN\b/.test(message);
}
