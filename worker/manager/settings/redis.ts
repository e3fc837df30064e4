// The settings that name a Redis: one server, Sentinels or a Cluster. No error repeats a password.
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import {
  type NodeAddress,
  parseNodeAddress,
  parseRedisUrl,
  type RedisAccess,
  type RedisSettings,
  redisSettings,
  type Topology,
} from '../../../infra/redis/settings.ts';
import { messageOf } from '../../../infra/telemetry/message.ts';
import {
  boolean,
  commaList,
  type Environment,
  integer,
  matching,
  type Parser,
  quote,
  verbatim,
} from '../../sdk/parsers.ts';
import { type Given, nameOf, readSettings, type SettingTable, type SettingValues } from './settings.ts';

export const REDIS = {
  redis: {
    flag: '--redis <url>',
    variable: 'REDIS_URL',
    help: 'one server, as a redis://, rediss:// or unix:// URL',
    parse: (text) => parseRedisUrl(text.trim()),
  },
  redisSentinels: {
    flag: '--redis-sentinels <list>',
    variable: 'REDIS_SENTINELS',
    help: 'comma list of the host:port of Sentinels',
    parse: nodeList(26_379),
  },
  redisSentinelMaster: {
    flag: '--redis-sentinel-master <name>',
    variable: 'REDIS_SENTINEL_MASTER',
    help: 'name under which the Sentinels know the master',
    default: 'mymaster',
    parse: matching(/^\S+$/, 'one word'),
  },
  redisClusterNodes: {
    flag: '--redis-cluster-nodes <list>',
    variable: 'REDIS_CLUSTER_NODES',
    help: 'comma list of the host:port of some nodes of a Redis Cluster',
    parse: nodeList(6379),
  },
  redisPrefix: {
    flag: '--redis-prefix <text>',
    variable: 'LONGSHORE_REDIS_PREFIX',
    help: 'start of every key, so that installations can share a Redis',
    default: 'longshore',
    // Braces would move the hash tag, and with a colon one installation's keys could be another's.
    parse: matching(/^[\w.-]{1,63}$/, 'at most 63 letters, digits, dots, hyphens and underscores'),
  },
  redisDb: {
    flag: '--redis-db <number>',
    variable: 'REDIS_DB',
    help: 'database, unless the URL has one',
    parse: integer(0, 999_999_999),
  },
  redisUsername: {
    flag: '--redis-username <name>',
    variable: 'REDIS_USERNAME',
    help: 'ACL user, unless the URL has one',
    parse: matching(/^\S+$/, 'one word'),
  },
  redisTls: {
    flag: '--redis-tls',
    variable: 'REDIS_TLS',
    help: 'use TLS; implied by rediss:// and by a certificate file',
    parse: boolean,
  },
  redisCaFile: {
    flag: '--redis-ca-file <path>',
    variable: 'REDIS_CA_FILE',
    help: "PEM certificates to trust in place of the system's",
    parse: pemFile('certificate', (pem) => new X509Certificate(pem)),
  },
  redisCertFile: {
    flag: '--redis-cert-file <path>',
    variable: 'REDIS_CERT_FILE',
    help: 'PEM client certificate',
    parse: pemFile('certificate', (pem) => new X509Certificate(pem)),
  },
  redisKeyFile: {
    flag: '--redis-key-file <path>',
    variable: 'REDIS_KEY_FILE',
    help: 'PEM key of the client certificate',
    parse: pemFile('unencrypted private key', createPrivateKey),
  },
  redisPassword: { variable: 'REDIS_PASSWORD', help: 'password, unless the URL has one', parse: verbatim },
  redisSentinelUsername: {
    variable: 'REDIS_SENTINEL_USERNAME',
    help: 'ACL user of the Sentinels',
    parse: matching(/^\S+$/, 'one word'),
  },
  redisSentinelPassword: {
    variable: 'REDIS_SENTINEL_PASSWORD',
    help: 'password of the Sentinels',
    parse: verbatim,
  },
} satisfies SettingTable;

type RedisValues = SettingValues<typeof REDIS>;

/** Undefined when no Redis is named. */
export function readRedisSettings(given: Given, env: Environment): RedisSettings | undefined {
  const values = readSettings(REDIS, given, env);
  const topology = topologyOf(values);
  if (!topology) return undefined;
  const access: RedisAccess = {
    prefix: values.redisPrefix,
    username: values.redis?.username ?? values.redisUsername,
    password: values.redis?.password ?? values.redisPassword,
    db: values.redis?.db ?? values.redisDb,
    tls: tlsOf(values),
  };
  if (values.redisClusterNodes && access.db) {
    throw new Error(`${nameOf(REDIS.redisDb)} must be 0 with Redis Cluster`);
  }
  return redisSettings(topology, access);
}

/** `reason` says why this command cannot do without one. */
export function requireRedisSettings(given: Given, env: Environment, reason: string): RedisSettings {
  const settings = readRedisSettings(given, env);
  if (settings) return settings;
  const [url, sentinels, cluster] = [REDIS.redis, REDIS.redisSentinels, REDIS.redisClusterNodes].map(nameOf);
  throw new Error(`No Redis is given, and ${reason}. Set ${url}, ${sentinels} or ${cluster}`);
}

function topologyOf(values: RedisValues): Topology | undefined {
  const chosen = (['redis', 'redisSentinels', 'redisClusterNodes'] as const).filter((name) => values[name]);
  if (chosen.length > 1) {
    throw new Error(`${chosen.map((name) => nameOf(REDIS[name])).join(' and ')} exclude each other`);
  }
  if (values.redisClusterNodes) return { clusterNodes: values.redisClusterNodes };
  if (!values.redisSentinels) return values.redis && { server: values.redis.address };
  return {
    sentinels: values.redisSentinels,
    masterName: values.redisSentinelMaster,
    sentinelCredentials: { username: values.redisSentinelUsername, password: values.redisSentinelPassword },
  };
}

function tlsOf(values: RedisValues): RedisAccess['tls'] {
  const { redisCaFile: ca, redisCertFile: cert, redisKeyFile: key } = values;
  const pair = `${nameOf(REDIS.redisCertFile)} and ${nameOf(REDIS.redisKeyFile)}`;
  if (!cert !== !key) throw new Error(`${pair} must be given together`);
  if (cert && key && !new X509Certificate(cert).checkPrivateKey(createPrivateKey(key))) {
    throw new Error(`${pair} do not belong together`);
  }
  const isImplied = Boolean(values.redis?.tls || ca || cert);
  if (isImplied && values.redisTls === false) {
    throw new Error(`${nameOf(REDIS.redisTls)} is false, but rediss:// or a certificate file asks for TLS`);
  }
  return isImplied || values.redisTls ? { ca, cert, key } : undefined;
}

function nodeList(defaultPort: number): Parser<NodeAddress[]> {
  return (text) =>
    commaList(text, 'server').map((entry, index) => {
      try {
        return parseNodeAddress(entry, defaultPort);
      } catch (error) {
        const hint = 'credentials have variables of their own';
        throw new Error(`entry ${index + 1} ${messageOf(error)}; ${hint}`, { cause: error });
      }
    });
}

function pemFile(what: string, check: (pem: string) => unknown): Parser<string> {
  return (path) => {
    if (path.includes('-----BEGIN')) throw new Error('must be the path of a file, not its contents');
    let pem: string;
    try {
      pem = readFileSync(path, 'utf8').replace(/^\uFEFF/, '');
    } catch (error) {
      throw new Error(`cannot be read: ${messageOf(error)}`, { cause: error });
    }
    try {
      check(pem);
    } catch (error) {
      throw new Error(`names ${quote(path)}, which holds no PEM ${what}`, { cause: error });
    }
    return pem;
  };
}
