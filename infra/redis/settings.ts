// Turns what an operator writes about Redis into options for ioredis. No error or description has a credential in it.
import { isIP } from 'node:net';
import type { RedisOptions } from 'ioredis';
import type { TlsIdentity } from '../net/trust.ts';

export interface NodeAddress {
  host: string;
  port: number;
}

export interface Credentials {
  username?: string;
  password?: string;
}

/** What a Redis URL says. */
export interface RedisUrl extends Credentials {
  address: NodeAddress | { path: string };
  db?: number;
  tls: boolean;
}

export type Topology =
  | { server: RedisUrl['address'] }
  | { sentinels: NodeAddress[]; masterName: string; sentinelCredentials: Credentials }
  | { clusterNodes: NodeAddress[] };

export interface RedisAccess extends Credentials {
  prefix: string;
  db?: number;
  /** Present for TLS. */
  tls?: TlsIdentity;
}

export interface RedisSettings {
  /** Starts every key, so that installations can share a Redis. */
  prefix: string;
  /** Address, credentials, TLS and Sentinels. */
  options: RedisOptions;
  /** Seed nodes, for Redis Cluster. */
  clusterNodes?: NodeAddress[];
}

const ENCODING_HINT = 'Percent-encode any of / ? # % in the password, or set it in REDIS_PASSWORD';

/** Reads `redis://`, `rediss://` and `unix://` URLs. No error quotes the text, which may hold a password. */
export function parseRedisUrl(text: string): RedisUrl {
  if (!/^(rediss?|unix):\/\//i.test(text)) throw new Error('must start with redis://, rediss:// or unix://');
  // A URL cannot have credentials without a host, so a socket's URL gets a placeholder.
  const withHost = text.replace(/^(unix:\/\/(?:[^/]*@)?)\//i, '$1socket.invalid/');
  if (!URL.canParse(withHost)) throw new Error(`is not a valid URL. ${ENCODING_HINT}`);
  const url = new URL(withHost);
  if (url.hash || [...url.searchParams.keys()].some((name) => name !== 'db')) {
    throw new Error(`may have no fragment, and no query but ?db=. ${ENCODING_HINT}`);
  }
  const credentials = { username: decode(url.username), password: decode(url.password) };
  const queriedDb = url.searchParams.get('db') ?? '';
  if (url.protocol === 'unix:') {
    const path = decode(url.pathname);
    if (url.host !== 'socket.invalid' || !path || path === '/') {
      throw new Error('needs an absolute path, as in unix:///run/redis.sock');
    }
    return { address: { path }, ...credentials, db: parseDb(queriedDb), tls: false };
  }
  if (!url.hostname) throw new Error('has no host');
  if (url.port === '0') throw new Error('needs a port from 1 to 65535');
  return {
    address: { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || 6379) },
    ...credentials,
    db: parseDb(url.pathname.slice(1) || queriedDb),
    tls: url.protocol === 'rediss:',
  };
}

function decode(part: string): string | undefined {
  try {
    return decodeURIComponent(part) || undefined;
  } catch {
    throw new Error(`has a broken percent escape. ${ENCODING_HINT}`);
  }
}

function parseDb(text: string): number | undefined {
  if (!/^\d{0,9}$/.test(text)) throw new Error(`has a database that is not a number. ${ENCODING_HINT}`);
  return text ? Number(text) : undefined;
}

/** Reads `host`, `host:port` or `[ipv6]:port`. The error does not quote the text. */
export function parseNodeAddress(text: string, defaultPort: number): NodeAddress {
  const [, ipv6, host = ipv6, port = defaultPort] = /^(?:\[(.+)\]|([\w.-]+))(?::(\d+))?$/.exec(text) ?? [];
  if (!host || (ipv6 && isIP(ipv6) !== 6) || Number(port) < 1 || Number(port) > 65_535) {
    throw new Error('is not host:port or [ipv6]:port');
  }
  return { host, port: Number(port) };
}

export function redisSettings(topology: Topology, access: RedisAccess): RedisSettings {
  const { prefix, username, password, db = 0, tls } = access;
  const options: RedisOptions = { username, password, db, tls };
  if ('clusterNodes' in topology) return { prefix, options, clusterNodes: topology.clusterNodes };
  if ('sentinels' in topology) {
    const sentinel: RedisOptions = {
      sentinels: topology.sentinels,
      name: topology.masterName,
      sentinelUsername: topology.sentinelCredentials.username,
      sentinelPassword: topology.sentinelCredentials.password,
      enableTLSForSentinelMode: tls !== undefined,
    };
    return { prefix, options: { ...options, ...sentinel } };
  }
  const { server } = topology;
  // Node sends no server name by itself, and hosted services route by it.
  if (tls && 'host' in server && !isIP(server.host)) options.tls = { ...tls, servername: server.host };
  return { prefix, options: { ...options, ...server } };
}

/** Where the settings point, without credentials. */
export function describeRedis({ options, clusterNodes }: Omit<RedisSettings, 'prefix'>): string {
  const join = (nodes: Partial<NodeAddress>[]): string =>
    nodes.map(({ host = '', port }) => `${isIP(host) === 6 ? `[${host}]` : host}:${port}`).join(',');
  if (clusterNodes) return `cluster ${join(clusterNodes)}`;
  if (options.sentinels) return `master ${options.name} of Sentinels ${join(options.sentinels)}`;
  return options.path ?? join([options]);
}
