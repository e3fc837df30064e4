import type { Logger } from '../telemetry/log.ts';
import { messageOf } from '../telemetry/message.ts';
import type { RedisClient, RedisSettings } from './connection.ts';
import { describeRedis } from './settings.ts';

const UNREACHABLE = 'Redis is unreachable; waiting for it';

const EXPLANATIONS: [RegExp, string][] = [
  [/sentinels.*(WRONGPASS|NOAUTH)/, 'The Sentinels refused the credentials; check REDIS_SENTINEL_PASSWORD'],
  [/WRONGPASS|invalid password/, 'Redis refused the user name or password'],
  [/NOAUTH/, 'Redis needs a password, and none is given'],
  [/certificate/i, 'The TLS handshake with Redis failed; check the certificate files'],
  [/DB index|SELECT is not allowed|'select' command/, 'Redis refused the database number'],
  [/cluster support disabled/, 'This Redis is not a Redis Cluster; name it in REDIS_URL'],
];

/** What has been logged of the present outage. The connections made from one settings object share it. */
const outages = new WeakMap<RedisSettings, Set<string>>();

/** Logs each cause of an outage once, and its end, however many connections and attempts it hits. */
export function logOutages(client: RedisClient, settings: RedisSettings, log: Logger): void {
  const logged = outages.get(settings) ?? new Set();
  outages.set(settings, logged);
  const redis = describeRedis(settings);

  client.on('error', (error: Error & { lastNodeError?: Error }) => {
    // A server that does not know a command repeats its arguments, which in a handshake hold the password.
    const cause = messageOf(error.lastNodeError ?? error).replace(/, with args beginning with.*/s, '');
    const explanation = EXPLANATIONS.find(([pattern]) => pattern.test(cause))?.[1] ?? UNREACHABLE;
    if (logged.has(explanation)) return;
    logged.add(explanation);
    log[explanation === UNREACHABLE ? 'warn' : 'error']({ redis, cause }, explanation);
  });
  client.on('ready', () => {
    // A connection that was dropped for its database number still reports that it is ready.
    if ('stream' in client && !client.stream.writable) return;
    if (logged.size > 0) log.info({ redis }, 'Redis is reachable again');
    logged.clear();
  });
}
