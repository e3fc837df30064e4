import { defineScript, type Keyspace, LAYOUT_VERSION, pairs } from '../keyspace.ts';
import { RETIRING, RETURNING, SYNCED } from '../mirror/mirror-state.ts';
import { LOCK_MS, uniqueToken } from '../workqueue/scheduling.ts';
import { LIVENESS, type Living, livingArgument, WATCHER_LIFE_MS } from './board.ts';

/** How soon to look again at a watcher's entry while the board cannot tell whether it lives. */
const DOUBT_MS = 300;

/** A job that one watcher does at a time: a stream, or a controller's resyncs. Its scripts check the token. */
export interface Duty {
  id: string;
  token: string;
  epoch: string;
}

/** The duties that a watcher can do, each with whether it is fit to. */
export type Abilities = Record<string, boolean>;

export interface Attendance {
  abilities: Abilities;
  /** Where the watcher works. Undefined for all namespaces. */
  namespaces?: readonly string[] | undefined;
  watchers: Living;
  /** The controllers whose resyncs it could make, each with the version that it would make them with. */
  resyncs?: { periodMs: number; versions: [controller: string, version: string][] };
}

export interface Roster {
  epoch: string;
  watchers: Map<string, Abilities>;
  /** The token of each duty that a live watcher holds. */
  holders: Map<string, string>;
  /** What this call did that the other watchers should hear of. */
  change: 'joined' | 'updated' | undefined;
  /** When the entry of a watcher that is not on the board runs out. */
  nextInMs: number | undefined;
  /** The controllers that are due for a resync, each with the number of the last one asked for. */
  resyncs: Map<string, string>;
}

const watcherOf = (token: string): string => token.split('/')[0]!;

/** An entry is `EXPIRES NAMESPACES ABILITIES`. Sweeps drop the keys of a namespace that is in none. */
const SCOPE = `
local roster = base .. 'watchers'
local function noteScope()
  local scopes = {}
  for i, entry in ipairs(redis.call('HVALS', roster)) do scopes[i] = string.match(entry, '^%d+ (%S+)') end
  local scope = string.gsub(table.concat(scopes, ' '), ',', ' ')
  if scope == '' or string.find(scope, '*', 1, true) then return redis.call('HDEL', meta, 'namespaces') end
  redis.call('HSET', meta, 'namespaces', ' ' .. scope .. ' ')
end
`;

const attend = defineScript<[string, string[], string[], 'joined' | 'updated' | '', number, string[]]>(
  'attend',
  `${LIVENESS}${SCOPE}${RETIRING}${SYNCED}${RETURNING}
evenIfFull()
if epoch then distrustIfUnattended() end
local watcher, entry, nextEpoch, living, period = unpack(ARGV, 1, 5)
local before = redis.call('HGET', roster, watcher)
local change = not before and 'joined' or string.match(before, ' (.*)') ~= entry and 'updated' or ''
redis.call('HSET', roster, watcher, (now + ${WATCHER_LIFE_MS}) .. ' ' .. entry)
if not epoch then
  epoch, change = nextEpoch, 'joined'
  redis.call('HSET', meta, 'layout', ${LAYOUT_VERSION}, 'epoch', epoch, 'replication', replication,
    'opensAt', now + ${LOCK_MS})
  redis.call('DEL', base .. 'holders')
end
local live, entries, nextIn = {}, redis.call('HGETALL', roster), -1
for i = 1, #entries, 2 do
  local expires, abilities = string.match(entries[i + 1], '^(%d+) %S+ (.*)')
  if not isAlive(living, entries[i], expires) then
    redis.call('HDEL', roster, entries[i])
    if change == '' then change = 'updated' end
  else
    live[#live + 1] = entries[i]
    live[#live + 1] = abilities
    if entries[i] ~= watcher and not isOnBoard(living, entries[i]) then
      local left = expires - now >= 0 and expires - now + 1 or ${DOUBT_MS}
      if nextIn < 0 or left < nextIn then nextIn = left end
    end
  end
end
if change ~= '' then noteScope() end
redis.call('HSET', meta, 'attendedAt', now)
-- The roster is compared, since it is also changed by scripts that know nothing of the streams.
local members = redis.sha1hex(table.concat(live))
if redis.call('HGET', meta, 'reviewed') ~= members then
  local followed = {}
  for i = 2, #live, 2 do
    for duty in pairs(cjson.decode(live[i])) do followed[duty] = true end
  end
  local own = cjson.decode(before and string.match(before, '^%d+ %S+ (.*)') or '{}')
  redis.call('HSET', meta, 'reviewed', retireStreams(followed, own) and members or '')
end
local due = {}
for i = 6, #ARGV, 2 do
  local state = redis.call('HMGET', base .. 'resync:' .. ARGV[i], 'wanted', 'done', 'mappedBy', 'at')
  if state[1] ~= state[2] or state[3] ~= ARGV[i + 1] or now - state[4] >= tonumber(period) then
    due[#due + 1] = ARGV[i]
    due[#due + 1] = state[1] or ''
  end
end
return { epoch, live, redis.call('HGETALL', base .. 'holders'), change, nextIn, due }`,
);

/**
 * Puts a watcher on a cluster's roster, takes the dead ones off, and begins an epoch if there is none. It retires
 * the streams that nobody on the roster has.
 */
export async function attendRoster(
  shard: Keyspace,
  watcher: string,
  attendance: Attendance,
): Promise<Roster> {
  const { abilities, namespaces, resyncs } = attendance;
  const entry = `${namespaces ? `${namespaces.join()},` : '*'} ${JSON.stringify(abilities)}`;
  const [epoch, live, held, change, nextInMs, due] = await attend(
    shard,
    [watcher, entry, uniqueToken(), livingArgument(attendance.watchers)],
    resyncs?.periodMs ?? 0,
    resyncs?.versions.flat() ?? [],
  );
  const watchers = new Map(pairs(live).map(([id, json]) => [id, JSON.parse(json) as Abilities]));
  return {
    epoch,
    watchers,
    holders: new Map(pairs(held).filter(([, token]) => watchers.has(watcherOf(token)))),
    change: change || undefined,
    nextInMs: nextInMs < 0 ? undefined : nextInMs,
    resyncs: new Map(pairs(due)),
  };
}

const claim = defineScript<string | null>(
  'claim',
  `
local holder = redis.call('HGET', base .. 'holders', ARGV[1])
local alive = holder and redis.call('HEXISTS', base .. 'watchers', string.match(holder, '^[^/]*')) == 1
if not epoch or (alive and holder ~= ARGV[3]) then return false end
evenIfFull()
redis.call('HSET', base .. 'holders', ARGV[1], ARGV[2])
return epoch`,
);

/** Takes a duty that no live watcher holds, or that this one still holds under a token it has given up. */
export async function claimDuty(
  shard: Keyspace,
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

export async function releaseDuty(shard: Keyspace, duty: Duty): Promise<void> {
  await release(shard, duty.id, duty.token);
}

const leave = defineScript<null>(
  'leave',
  `${SCOPE} if redis.call('HDEL', roster, ARGV[1]) == 1 and known then noteScope() end`,
);

/** Frees every duty of a watcher at once. */
export async function leaveRoster(shard: Keyspace, watcher: string): Promise<void> {
  await leave(shard, watcher);
}

const end = defineScript<null>('end-epoch', `if epoch == ARGV[1] then redis.call('HDEL', meta, 'epoch') end`);

/** Discards what is known of the cluster: every stream relists and every key runs. */
export async function endEpoch(shard: Keyspace, epoch: string): Promise<void> {
  await end(shard, epoch);
}

const identify = defineScript<0 | 1>(
  'identify',
  `
if epoch ~= ARGV[1] then return superseded('the epoch has ended') end
local was = redis.call('HGET', meta, 'uid')
evenIfFull()
redis.call('HSET', meta, 'uid', ARGV[2])
if not was or was == ARGV[2] then return 1 end
redis.call('HDEL', meta, 'epoch')
return 0`,
);

/** Notes which cluster the data is of. False, and the end of the epoch, if it was of another. */
export async function isSameCluster(shard: Keyspace, epoch: string, uid: string): Promise<boolean> {
  return (await identify(shard, epoch, uid)) === 1;
}
