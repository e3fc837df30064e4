import type { RedisClient } from '../../infra/redis/connection.ts';

/** The version of the layout in docs/reference/redis-layout.md. Data of any other version is refused, and left as it is. */
export const LAYOUT_VERSION = 1;

/** One cluster's data. It shares a hash tag, so one script can change any of it and a failover rolls it back whole. */
export interface Keyspace {
  redis: RedisClient;
  /** Starts each of its keys. */
  base: string;
}

export function keyspaceOf(redis: RedisClient, prefix: string, clusterId: string): Keyspace {
  return { redis, base: `${prefix}:{${encodeURIComponent(clusterId)}}:` };
}

/** What the caller was doing rested on an epoch, a duty or a checkpoint that is no longer the one in Redis. */
export class SupersededError extends Error {
  override readonly name = 'SupersededError';
}

const SUPERSEDED = 'SUPERSEDED ';
const OTHER_LAYOUT = 'LAYOUT Redis holds data in layout ';

/** Whether a problem is data of another layout. Waiting does not mend that, and the text names no key. */
export function isLayoutRefusal(problem: string | undefined): boolean {
  return problem?.includes(OTHER_LAYOUT) ?? false;
}

/** Whether Redis refused a write because it has reached its `maxmemory`. */
export function isOutOfMemory(error: unknown): boolean {
  return error instanceof Error && error.message.includes('OOM command not allowed');
}

/**
 * Every script starts with the time, and these:
 *   known    a watcher has begun the cluster. Until then, and once it is removed, no other script may add a key
 *   epoch    false once Redis may have lost writes
 *   open     runs may begin
 *   held     runs may begin, but no ticket is given or repeated: the workers cannot reach the cluster
 *
 * A Redis that is out of memory refuses a script's first write or none, and never refuses a deletion. So a script
 * that calls `evenIfFull` first goes through. That is for upkeep of a bounded size, and for what frees memory.
 */
const PRELUDE = `
local meta = KEYS[1]
local base = string.sub(meta, 1, -5)
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local marker = redis.call('HMGET', meta, 'layout', 'epoch', 'replication', 'opensAt', 'paused', 'heldUntil', 'shared')
if marker[1] and marker[1] ~= '${LAYOUT_VERSION}' then
  return redis.error_reply('${OTHER_LAYOUT}' .. marker[1] ..
    ', and this Longshore knows layout ${LAYOUT_VERSION}: upgrade it, or give it another --redis-prefix')
end
-- An ACL may deny INFO. The marker alone then tells of a loss.
local info = redis.pcall('INFO', 'replication')
local replication = type(info) == 'string' and string.match(info, 'master_replid:(%x+)') or ''
local epoch = (replication == '' or marker[3] == '' or marker[3] == replication) and marker[2]
local known, paused, shared = marker[1], marker[5], marker[7]
local open = epoch and not paused and now >= tonumber(marker[4])
local held = now < (tonumber(marker[6]) or 0)

local function superseded(what) return redis.error_reply('${SUPERSEDED}' .. what) end
local function evenIfFull() redis.call('HDEL', meta, '') end
local function holds(duty, token) return epoch and redis.call('HGET', base .. 'holders', duty) == token end
local function wantResync(controller)
  if known then redis.call('HINCRBY', base .. 'resync:' .. controller, 'wanted', 1) end
end
`;

export type Script<Reply> = (shard: Keyspace, ...args: (string | number | string[])[]) => Promise<Reply>;

/** A Lua script over one cluster's data. Array arguments are flattened. */
export function defineScript<Reply>(name: string, lua: string): Script<Reply> {
  const command = `longshore:${name}`;
  return async ({ redis, base }, ...args) => {
    const commands = redis as unknown as Record<string, (...args: unknown[]) => Promise<Reply>>;
    if (!commands[command]) redis.defineCommand(command, { numberOfKeys: 1, lua: PRELUDE + lua });
    try {
      return await commands[command]!(`${base}meta`, ...args);
    } catch (error) {
      const { message } = error as Error;
      throw message.startsWith(SUPERSEDED) ? new SupersededError(message.slice(SUPERSEDED.length)) : error;
    }
  };
}

/** The fields and values of a flat reply, such as that of HGETALL. */
export function pairs(flat: string[]): [string, string][] {
  return Array.from({ length: flat.length / 2 }, (_, i) => [flat[2 * i]!, flat[2 * i + 1]!]);
}
