import { LOCK_MS, uniqueToken } from './scheduling.ts';
import { defineScript, LAYOUT_VERSION, pairs, type Shard } from './script.ts';

/** A watcher that has not been heard from for this long loses its duties to the others. */
export const WATCHER_LIFE_MS = 900;

/** A job that one watcher does at a time: a stream, or a controller's resyncs. Its scripts check the token. */
export interface Duty {
  id: string;
  token: string;
  epoch: string;
}

/** The duties that a watcher can do, each with whether it is fit to. */
export type Abilities = Record<string, boolean>;

export interface Roster {
  epoch: string;
  watchers: Map<string, Abilities>;
  /** The token of each duty that a live watcher holds. */
  holders: Map<string, string>;
}

const watcherOf = (token: string): string => token.split('/')[0]!;

const beat = defineScript<[string, string[], string[]]>(
  'beat',
  `
redis.call('HSET', base .. 'watchers', ARGV[1], (now + ${WATCHER_LIFE_MS}) .. ' ' .. ARGV[2])
if not epoch then
  epoch = ARGV[3]
  redis.call('HSET', meta, 'layout', ${LAYOUT_VERSION}, 'epoch', epoch, 'replication', replication,
    'opensAt', now + ${LOCK_MS})
  redis.call('DEL', base .. 'holders')
end
local live, watchers = {}, redis.call('HGETALL', base .. 'watchers')
for i = 1, #watchers, 2 do
  local expires, abilities = string.match(watchers[i + 1], '^(%d+) (.*)')
  if tonumber(expires) < now then
    redis.call('HDEL', base .. 'watchers', watchers[i])
  else
    live[#live + 1] = watchers[i]
    live[#live + 1] = abilities
  end
end
return { epoch, live, redis.call('HGETALL', base .. 'holders') }`,
);

/** Keeps a watcher alive, and begins an epoch if there is none. */
export async function heartbeat(shard: Shard, watcher: string, abilities: Abilities): Promise<Roster> {
  const [epoch, live, held] = await beat(shard, watcher, JSON.stringify(abilities), uniqueToken());
  const watchers = new Map(pairs(live).map(([id, json]) => [id, JSON.parse(json) as Abilities]));
  return {
    epoch,
    watchers,
    holders: new Map(pairs(held).filter(([, token]) => watchers.has(watcherOf(token)))),
  };
}

const claim = defineScript<string | null>(
  'claim',
  `
local holder = redis.call('HGET', base .. 'holders', ARGV[1])
local alive = holder and redis.call('HEXISTS', base .. 'watchers', string.match(holder, '^[^/]*')) == 1
if not epoch or (alive and holder ~= ARGV[3]) then return false end
redis.call('HSET', base .. 'holders', ARGV[1], ARGV[2])
return epoch`,
);

/** Takes a duty that no live watcher holds, or that this one still holds under a token it has given up. */
export async function claimDuty(
  shard: Shard,
  watcher: string,
  id: string,
  ownToken = '',
): Promise<Duty | undefined> {
  const token = `${watcher}/${uniqueToken()}`;
  const epoch = await claim(shard, id, token, ownToken);
  return epoch ? { id, token, epoch } : undefined;
}

export function isHeldBy(watcher: string, token: string): boolean {
  return watcherOf(token) === watcher;
}

const release = defineScript<null>(
  'release',
  `if holds(ARGV[1], ARGV[2]) then redis.call('HDEL', base .. 'holders', ARGV[1]) end`,
);

export async function releaseDuty(shard: Shard, duty: Duty): Promise<void> {
  await release(shard, duty.id, duty.token);
}

const leave = defineScript<null>('leave', `redis.call('HDEL', base .. 'watchers', ARGV[1])`);

/** Frees every duty of a watcher at once. */
export async function leaveRoster(shard: Shard, watcher: string): Promise<void> {
  await leave(shard, watcher);
}

const end = defineScript<null>('end-epoch', `if epoch == ARGV[1] then redis.call('HDEL', meta, 'epoch') end`);

/** Discards what is known of the cluster: every stream relists and every key runs. */
export async function endEpoch(shard: Shard, epoch: string): Promise<void> {
  await end(shard, epoch);
}
