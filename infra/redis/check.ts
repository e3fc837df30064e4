// Inspects the Redis servers themselves: their memory, and the settings that would make them unsafe or unusable. A
// managed Redis may deny any of these commands, and then what it hides is left out.
import type { Redis } from 'ioredis';
import { onAbort, pause, unlessAborted } from '../primitives/waiting.ts';
import type { Logger } from '../telemetry/log.ts';
import { connectRedis, type RedisClient } from './connection.ts';
import { describeRedis, type RedisSettings } from './settings.ts';

const RETRY_MS = 500;

export interface RedisCheck {
  /** Resolves once the findings are logged, or the check is cancelled. It never rejects. */
  done: Promise<void>;
  cancel(): void;
}

export interface RedisConcern {
  level: 'error' | 'warn' | 'info';
  /** The server's address. */
  redis: string;
  policy?: string;
  message: string;
  fix: string;
}

/** Waits for Redis in the background, and logs what is unsafe or wrong. The connection logs wrong credentials itself. */
export function checkRedis(settings: RedisSettings, log: Logger): RedisCheck {
  const client = connectRedis(settings, 'store', log);
  const over = new AbortController();
  onAbort(over.signal, () => client.disconnect());

  async function check(): Promise<void> {
    await new Promise((resolve) => client.once('ready', resolve));
    // Nothing is logged until every master has answered.
    for (; !over.signal.aborted; await pause(RETRY_MS, over.signal)) {
      const found = await inspectRedis(client, settings).catch(() => undefined);
      if (!found) continue;
      for (const { level, message, fix, ...fields } of found.concerns)
        log[level](fields, `${message}. ${fix}`);
      over.abort();
    }
  }
  return { done: unlessAborted(check(), over.signal).catch(() => {}), cancel: () => over.abort() };
}

export function mastersOf(client: RedisClient): Redis[] {
  return 'nodes' in client ? client.nodes('master') : [client];
}

export interface MemoryUse {
  /** The master's address in a Redis Cluster, else `master`, which stays the same across a failover. */
  server: string;
  usedBytes: number;
  /** 0 without a `maxmemory`. */
  limitBytes: number;
}

/** Leaves out a master that is down or denies INFO. */
export async function readMemory(client: RedisClient): Promise<MemoryUse[]> {
  const answers = await Promise.all(
    mastersOf(client).map(async (master): Promise<MemoryUse[]> => {
      const info = await master.info('memory').catch(() => '');
      const [used, limit] = [/^used_memory:(\d+)/m, /^maxmemory:(\d+)/m].map(
        (field) => field.exec(info)?.[1],
      );
      const server = master === client ? 'master' : `${master.options.host}:${master.options.port}`;
      return used ? [{ server, usedBytes: Number(used), limitBytes: Number(limit ?? 0) }] : [];
    }),
  );
  return answers.flat();
}

/** The masters' distinct versions, and what is unsafe or wrong. It rejects unless every master answers. */
export async function inspectRedis(
  client: RedisClient,
  settings: RedisSettings,
): Promise<{ versions: string[]; concerns: RedisConcern[] }> {
  if (client.status !== 'ready') throw new Error('Redis is not ready');
  const answers = await Promise.all(
    mastersOf(client).map(async (master) => ({
      redis: describeRedis(master === client ? settings : { options: master.options }),
      policy: await evictionPolicy(master),
      hello: await unlessRefused(master.hello()),
    })),
  );

  const versions = new Set<string>();
  const concerns: RedisConcern[] = [];
  for (const { redis, policy, hello = [] } of answers) {
    const field = (name: string): unknown => hello[hello.indexOf(name) + 1];
    const note = (level: RedisConcern['level'], message: string, fix: string): number =>
      concerns.push({ level, redis, message, fix });
    if (hello.includes('version')) versions.add(String(field('version')));
    if (field('mode') === 'sentinel') {
      note('error', 'This server is a Sentinel', 'Name it in REDIS_SENTINELS');
    } else if (field('mode') === 'cluster' && !settings.clusterNodes) {
      note('error', 'This server is a node of a Redis Cluster', 'Name it in REDIS_CLUSTER_NODES');
    } else if (field('role') === 'replica') {
      note('warn', 'This Redis is a replica, and refuses writes', 'Name its master');
    } else if (policy === undefined) {
      note('info', 'Redis does not show its maxmemory-policy', 'Make sure that it is noeviction');
    } else if (policy !== 'noeviction') {
      const message = `Redis has maxmemory-policy ${policy}. When memory runs out it may drop locks and jobs`;
      concerns.push({ level: 'warn', redis, policy, message, fix: 'Set it to noeviction' });
    }
  }

  const { password, path, tls } = settings.options;
  const hasCertificate = typeof tls === 'object' && tls.cert !== undefined;
  if (!password && !path && !hasCertificate) {
    const message = 'Redis has no password. Whoever can reach it can steer the workers';
    const fix = 'Give it one, and set REDIS_PASSWORD';
    concerns.push({ level: 'warn', redis: describeRedis(settings), message, fix });
  }
  return { versions: [...versions], concerns };
}

async function evictionPolicy(master: Redis): Promise<string | undefined> {
  const info = await unlessRefused(master.info('memory'));
  const shown = info?.match(/^maxmemory_policy:(\S+)/m)?.[1];
  if (shown) return shown;
  return ((await unlessRefused(master.config('GET', 'maxmemory-policy'))) as string[] | undefined)?.[1];
}

/** Undefined when the server denies the command or has none of that name. */
function unlessRefused<T>(answer: Promise<T>): Promise<T | undefined> {
  return answer.catch((error: Error) => {
    if (error.name !== 'ReplyError' || /^(LOADING|BUSY)\b/.test(error.message)) throw error;
    return undefined;
  });
}
