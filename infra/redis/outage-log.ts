// Logs an outage of Redis once for each cause, in words that say what to check, and remembers it for `/readyz` and the
// API. ioredis itself reports an error for every attempt of every connection, and another for every command.
import type { Cluster, Redis } from 'ioredis';
import type { Logger } from '../telemetry/log.ts';
import { messageOf } from '../telemetry/message.ts';
import { describeRedis, type RedisSettings } from './settings.ts';

const UNREACHABLE = 'Redis is unreachable; waiting for it';

const EXPLANATIONS: [RegExp, string][] = [
  [/Sentinel.*(WRONGPASS|NOAUTH)/, 'The Sentinels refused the credentials; check REDIS_SENTINEL_PASSWORD'],
  [/WRONGPASS|invalid password/, 'Redis refused the user name or password'],
  [/NOAUTH/, 'Redis needs a password, and none is given'],
  [/certificate/i, 'The TLS handshake with Redis failed; check the certificate files'],
  [/DB index|SELECT is not allowed|'select' command/, 'Redis refused the database number'],
  [/cluster support disabled/, 'This Redis is not a Redis Cluster; name it in REDIS_URL'],
];

/** ioredis's own words for the cause of an outage, and ours. */
const CAUSES: [RegExp, string][] = [
  [/^All sentinels are unreachable.*?ms\.( Last error: )?/, 'no Sentinel names a master; '],
  [/Socket timeout.*|Command timed out|^timeout$/, 'no answer in time'],
  [/Connection is closed\.|None of startup nodes.*|Failed to refresh slots cache\./, 'no connection'],
  [/; $/, ''],
  // A server that does not know a command repeats its arguments, which in a handshake hold the password.
  [/, with args beginning with.*/s, ''],
];

/** Redis did not answer a command. The connection logs the outage, so whoever gets this error need not. */
export class RedisUnreachableError extends Error {
  override readonly name = 'RedisUnreachableError';

  constructor() {
    super('Redis is unreachable');
  }
}

/** For the `catch` of a command. What Redis itself has answered is thrown as it is. */
export function throwUnreachable(error: unknown): never {
  throw error instanceof Error && error.name === 'ReplyError' ? error : new RedisUnreachableError();
}

interface Outage {
  /** The explanations that have been logged. */
  explanations: Set<string>;
  /** The addresses of a Redis Cluster's masters that have been logged as unreachable. */
  masters: Set<string>;
}

/** The connections made from one settings object share an outage. */
const outages = new WeakMap<RedisSettings, Outage>();

/** Why Redis cannot be reached, while that is so. */
export function outageOf(settings: RedisSettings): string | undefined {
  return [...(outages.get(settings)?.explanations ?? [])].at(-1);
}

/** Logs each cause of an outage once, and its end, however many connections and attempts it hits. */
export function logOutages(client: Redis | Cluster, settings: RedisSettings, log: Logger): void {
  if (!outages.has(settings)) outages.set(settings, { explanations: new Set(), masters: new Set() });
  const { explanations, masters } = outages.get(settings)!;
  const redis = describeRedis(settings);

  client.on('error', (error: Error & { lastNodeError?: Error }) => {
    const cause = causeOf(error.lastNodeError ?? error);
    const explanation = EXPLANATIONS.find(([pattern]) => pattern.test(cause))?.[1] ?? UNREACHABLE;
    if (explanations.has(explanation)) return;
    explanations.add(explanation);
    log[explanation === UNREACHABLE ? 'warn' : 'error']({ redis, cause }, explanation);
  });
  client.on('ready', () => {
    // ioredis still emits `ready` for a connection that was closed because Redis refused its database number.
    if ('stream' in client && !client.stream.writable) return;
    if (explanations.size > 0) log.info({ redis }, 'Redis is reachable again');
    explanations.clear();
  });
  client.on('+node', (node: Redis) => {
    const address = describeRedis(node);
    node.on('ready', () => masters.delete(address));
    node.on('error', (error) => {
      if (node.options.readOnly || masters.has(address)) return;
      masters.add(address);
      log.warn({ redis: address, cause: causeOf(error) }, 'A master of the Redis Cluster is unreachable');
    });
  });
}

function causeOf(error: unknown): string {
  return CAUSES.reduce((text, [theirs, ours]) => text.replace(theirs, ours), messageOf(error));
}
