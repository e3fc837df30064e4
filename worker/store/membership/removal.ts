import { defineScript, type Keyspace, pairs } from '../keyspace.ts';
import type { QueueName, Ticket } from '../workqueue/scheduling.ts';
import { LIVENESS, type Living, livingArgument } from './board.ts';

/** Says that a cluster has data in Redis, and that watchers with a certain view of the fleet want it. */
export interface Claim {
  view: string;
  cluster: string;
  /** When it was last renewed, by Redis's clock. */
  at: number;
  ageMs: number;
}

const nameOf = (view: string, cluster: string): string => `${encodeURIComponent(view)} ${cluster}`;

const renew = defineScript<[number, string[]]>(
  'renew-claims',
  `
for _, claim in ipairs(ARGV) do redis.call('ZADD', base .. 'clusters', now, claim) end
return { now, redis.call('ZRANGEBYSCORE', base .. 'clusters', '-inf', now - 1, 'WITHSCORES') }`,
);

/** Claims clusters, and resolves to the older claims on the board. */
export async function renewClaims(board: Keyspace, view: string, clusters: string[]): Promise<Claim[]> {
  const [now, older] = await renew(
    board,
    clusters.map((cluster) => nameOf(view, cluster)),
  );
  return pairs(older).map(([name, at]) => {
    const space = name.indexOf(' ');
    const [theirs, cluster] = [decodeURIComponent(name.slice(0, space)), name.slice(space + 1)];
    return { view: theirs, cluster, at: Number(at), ageMs: now - Number(at) };
  });
}

const withdraw = defineScript<null>(
  'withdraw-claims',
  `
for i = 1, #ARGV, 2 do
  if tonumber(redis.call('ZSCORE', base .. 'clusters', ARGV[i])) == tonumber(ARGV[i + 1]) then
    redis.call('ZREM', base .. 'clusters', ARGV[i])
  end
end`,
);

/** Leaves a claim that has been renewed since it was read. */
export async function withdrawClaims(board: Keyspace, claims: Claim[]): Promise<void> {
  await withdraw(
    board,
    claims.flatMap(({ view, cluster, at }) => [nameOf(view, cluster), String(at)]),
  );
}

const retire = defineScript<0 | 1>(
  'retire',
  `${LIVENESS}
redis.call('HDEL', base .. 'watchers', ARGV[1])
local entries = redis.call('HGETALL', base .. 'watchers')
for i = 1, #entries, 2 do
  if isAlive(ARGV[2], entries[i], string.match(entries[i + 1], '^%d+')) then return 0 end
end
redis.call('DEL', meta, base .. 'watchers', base .. 'holders')
return 1`,
);

// As a script it reaches the right node of a Redis Cluster.
const findKeys = defineScript<[string, string[]]>(
  'find-keys',
  `return redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 2000)`,
);

const erase = defineScript<[string, QueueName, string][] | null>(
  'erase',
  `
if known then return false end
local tickets = {}
for _, key in ipairs(ARGV) do
  local controller = string.match(string.sub(key, #base + 1), '^lane:([^:]+):offered$')
  for _, offered in ipairs(controller and redis.call('ZRANGE', key, 0, -1) or {}) do
    local state = redis.call('HGET', base .. 'lane:' .. controller .. ':keys', offered) or ''
    local class, ticket = string.match(state, '^queued %d+ %S+ (%a+) (%S+)')
    if ticket then tickets[#tickets + 1] = { controller, class == 'express' and class or 'bulk', ticket } end
  end
end
for _, key in ipairs(ARGV) do redis.call('UNLINK', key) end
return tickets`,
);

/**
 * Removes every key of a cluster, and resolves to the tickets that were out. It does nothing, and resolves to
 * undefined, if another watcher works there. The marker goes first, after which only a watcher can add a key. The
 * rest goes in one step, so a cluster that comes back meanwhile finds all of its old epoch or none.
 */
export async function eraseCluster(
  shard: Keyspace,
  watcher: string,
  watchers: Living,
): Promise<Pick<Ticket, 'controller' | 'queue' | 'ticket'>[] | undefined> {
  if (!(await retire(shard, watcher, livingArgument(watchers)))) return undefined;
  const pattern = `${shard.base.replace(/[\\*?[\]]/g, '\\$&')}*`;
  const keys = new Set<string>();
  let cursor = '0';
  do {
    const [next, found] = await findKeys(shard, cursor, pattern);
    for (const key of found) keys.add(key);
    cursor = next;
  } while (cursor !== '0');
  const tickets = await erase(shard, [...keys]);
  return tickets?.map(([controller, queue, ticket]) => ({ controller, queue, ticket }));
}
