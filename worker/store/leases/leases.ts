// Pool-wide leases and shared results. They live on the board, whose epoch tells when Redis may have lost holders.
import { defineScript, type Keyspace } from '../keyspace.ts';
import { WATCHER_LIFE_MS } from '../membership/board.ts';
import {
  LOCK_MS,
  type OfferReply,
  parseOffers,
  SCHEDULING,
  type Ticket,
  uniqueToken,
} from '../workqueue/scheduling.ts';
import { RESULTS } from './shared-results.ts';

/** How long room is saved for a key that has been called. */
const TURN_MS = 5000;
/** A key that comes late still passes the turns of others, or keys that are all slow to ask would never get in. */
const LATE_MS = 600_000;
/** How often a lease with waiters is checked for holders and turns that have run out. */
const LOOK_MS = 500;
/** A call that no worker has delivered by then is given to another. */
const CALL_AGAIN_MS = 2000;
/** Bounds the work of one script. */
const BATCH = 200;

/** A lease's name is `CONTROLLER:DIGEST`. */
export interface Wanted {
  name: string;
  limit: number;
}

/** A key of the lease's controller. */
export interface Waiter {
  /** A member's id. */
  cluster: string;
  key: string;
}

/** A waiter that should run again. */
export interface Call extends Waiter {
  name: string;
}

/** What every script on leases answers. Whoever gets a call must deliver it. */
export interface Upkeep {
  calls: Call[];
  /** Some key waits, so someone must go on looking. */
  isContended: boolean;
}

type UpkeepReply = [calls: string[], isContended: 0 | 1];

const waiterText = ({ cluster, key }: Waiter): string => `${encodeURIComponent(cluster)} ${key}`;

function parseUpkeep([calls, isContended]: UpkeepReply): Upkeep {
  return {
    isContended: isContended === 1,
    calls: calls.map((text) => {
      const [, name, cluster, key] = /^(\S+) (\S+) (.*)$/s.exec(text)!;
      return { name: name!, cluster: decodeURIComponent(cluster!), key: key! };
    }),
  };
}

/**
 * A waiter stands in its cluster's line, where namespaces alternate, and the clusters take turns in a ring. When there
 * is room the next one gets a turn, which saves that room for it, and a call, which stays until it is delivered.
 */
const LEASES = `${RESULTS}
local contended, limits = base .. 'leases:contended', base .. 'leases:limits'
local calls, holds = base .. 'leases:calls', base .. 'leases:holds'
-- The board opens sooner than every lease of an earlier epoch has run out.
local granting = epoch and now >= marker[4] + ${LOCK_MS - WATCHER_LIFE_MS}
local place = clock[1] * 1000000 + clock[2]

local function partOf(name, part) return base .. 'lease:' .. name .. ':' .. part end

local function keep(set, member, ms, lingers)
  lingers = lingers or 1
  redis.call('ZREMRANGEBYSCORE', set, '-inf', now - lingers)
  redis.call('ZADD', set, now + ms, member)
  redis.call('PEXPIRE', set, ms + lingers)
end
local function count(name, part) return redis.call('ZCOUNT', partOf(name, part), now, '+inf') end
local function isIn(set, member) return (tonumber(redis.call('ZSCORE', set, member)) or 0) >= now end

local function joinRing(name, cluster)
  place = place + 1
  redis.call('ZADD', partOf(name, 'ring'), 'NX', place, cluster)
end

local function join(name, limit, waiter, atFront)
  local cluster, key = string.match(waiter, '^(%S+) (.*)')
  local line, rounds = partOf(name, 'line:' .. cluster), partOf(name, 'rounds:' .. cluster)
  if not redis.call('ZSCORE', line, key) then
    local namespace = string.match(key, '^[^/]*')
    local first = tonumber(redis.call('ZRANGE', line, 0, 0, 'WITHSCORES')[2]) or 0
    local round = math.max(first, tonumber(redis.call('HGET', rounds, namespace)) or 0) + 1
    if not atFront then redis.call('HSET', rounds, namespace, round) end
    redis.call('ZADD', line, atFront and first - 1 or round, key)
  end
  joinRing(name, cluster)
  redis.call('HSET', limits, name, limit)
  redis.call('ZADD', contended, 'NX', now + ${LOOK_MS}, name)
end

-- Whether others are left in the line.
local function leaveLine(name, cluster, key)
  local line = partOf(name, 'line:' .. cluster)
  redis.call('ZREM', line, key)
  if redis.call('EXISTS', line) == 1 then return true end
  redis.call('DEL', partOf(name, 'rounds:' .. cluster))
  redis.call('ZREM', partOf(name, 'ring'), cluster)
end

-- Whether it had one.
local function endTurn(name, waiter)
  redis.call('ZREM', calls, name .. ' ' .. waiter)
  return redis.call('ZREM', partOf(name, 'turns'), waiter) == 1
end

-- Calls as many waiters as there is room for, or all of them if they wait for a result that is there.
local function admit(name)
  local limit = tonumber(redis.call('HGET', limits, name))
  if not limit then return redis.call('ZREM', contended, name) end
  local ring, isReady = partOf(name, 'ring'), redis.call('EXISTS', resultKey(name)) == 1
  local room = granting and limit - count(name, 'holders') - count(name, 'turns') or 0
  for _ = 1, isReady and ${BATCH} or math.min(room, ${BATCH}) do
    local cluster = redis.call('ZPOPMIN', ring)[1]
    if not cluster then break end
    local key = redis.call('ZRANGE', partOf(name, 'line:' .. cluster), 0, 0)[1]
    if leaveLine(name, cluster, key) then joinRing(name, cluster) end
    if not isReady then keep(partOf(name, 'turns'), cluster .. ' ' .. key, ${TURN_MS}, ${LATE_MS}) end
    redis.call('ZADD', calls, now, name .. ' ' .. cluster .. ' ' .. key)
  end
  if redis.call('EXISTS', ring) == 1 then
    redis.call('ZADD', contended, isReady and now or now + ${LOOK_MS}, name)
  else
    redis.call('ZREM', contended, name)
    redis.call('HDEL', limits, name)
  end
end

local function upkeep()
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', contended, '-inf', now, 'LIMIT', 0, 20)) do admit(name) end
  local due = redis.call('ZRANGEBYSCORE', calls, '-inf', now, 'LIMIT', 0, ${BATCH})
  for _, call in ipairs(due) do redis.call('ZADD', calls, now + ${CALL_AGAIN_MS}, call) end
  return { due, math.min(1, redis.call('EXISTS', contended, calls)) }
end
`;

const acquire = defineScript<[state: 'held' | 'busy' | 'ready', detail: string, UpkeepReply]>(
  'lease-acquire',
  `${LEASES}
local id, waiter, mayWait = ARGV[1], ARGV[2], ARGV[3] == '1'
local result = redis.call('GET', resultKey(ARGV[4]))
if result then return { 'ready', result, upkeep() } end

local hasTurn = false
for i = 4, #ARGV, 2 do
  if redis.call('HEXISTS', limits, ARGV[i]) == 1 then redis.call('HSET', limits, ARGV[i], ARGV[i + 1]) end
  admit(ARGV[i])
  hasTurn = hasTurn or redis.call('ZSCORE', partOf(ARGV[i], 'turns'), waiter)
end
for i = 4, #ARGV, 2 do
  local name, limit = ARGV[i], tonumber(ARGV[i + 1])
  -- A turn at one lease passes others' turns at the rest, or two keys could each be saved what the other lacks.
  if not granting or count(name, 'holders') + (hasTurn and 0 or count(name, 'turns')) >= limit then
    if mayWait then join(name, limit, waiter, endTurn(name, waiter)) end
    return { 'busy', name, upkeep() }
  end
end
for i = 4, #ARGV, 2 do
  endTurn(ARGV[i], waiter)
  keep(partOf(ARGV[i], 'holders'), id, ${LOCK_MS})
end
keep(holds, id, ${LOCK_MS})
return { 'held', epoch, upkeep() }`,
);

export type Answer =
  { state: 'held'; epoch: string } | { state: 'busy'; name: string } | { state: 'ready'; result: string };

/** Takes all the leases or none, unless a result is kept under the first one's name. */
export async function acquireLeases(
  board: Keyspace,
  request: { id: string; waiter: Waiter; mayWait: boolean; wanted: Wanted[] },
): Promise<[Answer, Upkeep]> {
  const { id, waiter, mayWait, wanted } = request;
  const leases = wanted.flatMap(({ name, limit }) => [name, String(limit)]);
  const [state, detail, upkeep] = await acquire(board, id, waiterText(waiter), mayWait ? 1 : 0, leases);
  const answer: Answer =
    state === 'held'
      ? { state, epoch: detail }
      : state === 'busy'
        ? { state, name: detail }
        : { state, result: detail };
  return [answer, parseUpkeep(upkeep)];
}

/** The leases that were taken together. */
export interface HeldLeases {
  id: string;
  epoch: string;
  names: string[];
}

const renew = defineScript<[(0 | 1)[], UpkeepReply]>(
  'lease-renew',
  `${LEASES}
local kept = {}
for i = 1, #ARGV, 3 do
  kept[#kept + 1] = epoch == ARGV[i + 1] and isIn(holds, ARGV[i]) and 1 or 0
  keep(holds, ARGV[i], ${LOCK_MS})
  for name in string.gmatch(ARGV[i + 2], '%S+') do keep(partOf(name, 'holders'), ARGV[i], ${LOCK_MS}) end
end
return { kept, upkeep() }`,
);

/**
 * Extends leases, and says of each whether it has been held without a break. One that was lost is entered again all
 * the same, so that nobody is let in while its work winds down.
 */
export async function renewLeases(board: Keyspace, held: HeldLeases[]): Promise<[boolean[], Upkeep]> {
  const args = held.flatMap(({ id, epoch, names }) => [id, epoch, names.join(' ')]);
  const [kept, upkeep] = await renew(board, args);
  return [kept.map(Boolean), parseUpkeep(upkeep)];
}

/** What to keep under the name of the first lease. */
export interface NewResult {
  text: string;
  ttl: number;
  /** For all the results of its controller. */
  maxBytes: number;
}

const release = defineScript<UpkeepReply>(
  'lease-release',
  `${LEASES}
local id, text = ARGV[1], ARGV[3]
if text ~= '' and epoch == ARGV[2] and isIn(holds, id) then
  keepResult(ARGV[6], text, tonumber(ARGV[4]), tonumber(ARGV[5]))
end
redis.call('ZREM', holds, id)
for i = 6, #ARGV do
  redis.call('ZREM', partOf(ARGV[i], 'holders'), id)
  admit(ARGV[i])
end
return upkeep()`,
);

export async function releaseLeases(board: Keyspace, held: HeldLeases, result?: NewResult): Promise<Upkeep> {
  const { text = '', ttl = 0, maxBytes = 0 } = result ?? {};
  return parseUpkeep(await release(board, held.id, held.epoch, text, ttl, maxBytes, held.names));
}

const settle = defineScript<UpkeepReply>(
  'lease-settle',
  `${LEASES}
for i = 1, #ARGV, 3 do
  local name, waiter = ARGV[i], ARGV[i + 1]
  redis.call('ZREM', calls, name .. ' ' .. waiter)
  if ARGV[i + 2] == '0' then
    leaveLine(name, string.match(waiter, '^(%S+) (.*)'))
    endTurn(name, waiter)
    admit(name)
  end
end
return upkeep()`,
);

/** Ends calls. A waiter that is not coming also gives up its turn and its place in the line. */
export async function settleCalls(board: Keyspace, calls: [Call, isComing: boolean][]): Promise<Upkeep> {
  const args = calls.flatMap(([call, isComing]) => [call.name, waiterText(call), isComing ? '1' : '0']);
  return parseUpkeep(await settle(board, args));
}

const check = defineScript<-1 | 0 | 1>(
  'lease-check',
  `${LEASES}
return isIn(holds, ARGV[1]) and 1 or granting and 0 or -1`,
);

/** Undefined just after a loss of data, when a live holder may have yet to renew. */
export async function isHeld(board: Keyspace, id: string): Promise<boolean | undefined> {
  const reply = await check(board, id);
  return reply === -1 ? undefined : reply === 1;
}

const wake = defineScript<[(0 | 1)[], OfferReply[]]>(
  'lease-wake',
  `${SCHEDULING}
local coming = {}
for i = 2, #ARGV, 2 do
  -- A waiter is delayed, if not about to run. An idle key has been dropped, perhaps with its whole lane.
  local waits = redis.call('HEXISTS', laneOf(ARGV[i]) .. 'keys', ARGV[i + 1]) == 1
  if waits then mark(ARGV[i], ARGV[i + 1], 'fresh', 'turn') end
  coming[#coming + 1] = waits and open and not held and 1 or 0
end
return { coming, dispatchMarked() }`,
);

/** Has one cluster's called keys run, and says of each whether it can do so now. */
export async function wakeKeys(cluster: Keyspace, calls: Call[]): Promise<[boolean[], Ticket[]]> {
  const keys = calls.flatMap(({ name, key }) => [name.slice(0, name.indexOf(':')), key]);
  const [coming, offers] = await wake(cluster, uniqueToken(), keys);
  return [coming.map(Boolean), parseOffers(offers)];
}
