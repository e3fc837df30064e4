import { LOCK_MS, type Offer, type OfferReply, parseOffers, SCHEDULING, uniqueToken } from './scheduling.ts';
import { defineScript, type Shard } from './script.ts';

/** One controller's keys in one cluster, counted. */
export interface LaneCounts {
  /** Waiting for room in a queue. */
  pending: number;
  queued: number;
  running: number;
  delayed: number;
  failing: number;
  /** Pending and queued keys, delays that have ended and locks that have expired. */
  due: number;
  /** A pass over every key is wanted or under way. */
  resyncing: boolean;
}

const markKeys = defineScript<OfferReply[]>(
  'mark',
  `${SCHEDULING}
local controller, list, resync, stream, batch = unpack(ARGV, 2, 6)
for i = 7, #ARGV, 2 do mark(controller, ARGV[i], list, ARGV[i + 1]) end
if resync == '1' then wantResync(controller) end
local field = 'unmapped:' .. controller
if stream ~= '' and redis.call('HGET', base .. 'stream:' .. stream, field) == batch then
  redis.call('HDEL', base .. 'stream:' .. stream, field)
end
return dispatchMarked()`,
);

export interface Marking {
  controller: string;
  /** A cause is one word, for diagnosis. */
  keys: [key: string, cause: string][];
  list: 'fresh' | 'backlog';
  resync?: boolean;
  /** The commit up to which a stream's changes have now been mapped. */
  mapped?: { stream: string; batch: string };
}

export async function mark(shard: Shard, marking: Marking): Promise<Offer[]> {
  const { controller, list, resync, mapped, keys } = marking;
  const [stream, batch] = [mapped?.stream ?? '', mapped?.batch ?? ''];
  return parseOffers(
    await markKeys(shard, uniqueToken(), controller, list, resync ? 1 : 0, stream, batch, keys.flat()),
  );
}

const sweepLanes = defineScript<OfferReply[]>(
  'sweep',
  `${SCHEDULING}
local function overdue(set) return redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, 500) end

-- The first death is taken for chance. From the second the key runs alone, and from the third it backs off.
local function reclaim(lane, key)
  local deaths = redis.call('HINCRBY', lane .. 'deaths', key, 1)
  redis.call('ZREM', lane .. 'locks', key)
  if deaths >= 2 then
    local message = 'a worker died or stalled while running this key, ' .. deaths .. ' times in a row'
    redis.call('HSET', lane .. 'failures', key, cjson.encode({ count = deaths, message = message }))
  end
  if redis.call('HDEL', lane .. 'again', key) == 1 or deaths <= 2 then
    pend(lane, key, 'fresh', 'lost-lock')
  else
    redis.call('HSET', lane .. 'keys', key, 'delayed')
    redis.call('ZADD', lane .. 'delayed', now + math.min(1000 * 2 ^ (deaths - 3), 300000), key)
  end
end

-- Every key runs again once a single version of the function is left, so that its results are the last ones.
local function trackVersions(controller, lane, version)
  local resync, versions = base .. 'resync:' .. controller, lane .. 'versions'
  local settled = redis.call('HGET', resync, 'workers')
  if version ~= '' then
    redis.call('ZADD', versions, now + ${LOCK_MS}, version)
    if settled ~= version then
      settled = settled and 'mixed' or version
      redis.call('HSET', resync, 'workers', settled)
    end
  end
  if settled == 'mixed' and redis.call('ZCOUNT', versions, now, '+inf') <= 1 then
    redis.call('ZREMRANGEBYRANK', versions, 0, -2)
    redis.call('HSET', resync, 'workers', redis.call('ZRANGE', versions, 0, 0)[1])
    wantResync(controller)
  end
end

local function isAbandoned(key)
  local namespace = namespaceOf(key)
  return namespace ~= '' and not string.find(ARGV[2], ' ' .. namespace .. ' ', 1, true)
end

-- Should the namespace be watched again, it is listed as if for the first time, and so every key runs.
local abandoned = {}
local function abandon(lane, key)
  local _, _, class = parseQueued(redis.call('HGET', lane .. 'keys', key))
  dequeue(lane, key, class)
  for _, hash in ipairs({ 'keys', 'written', 'memos', 'failures', 'deaths' }) do redis.call('HDEL', lane .. hash, key) end
  local ending = '@' .. namespaceOf(key)
  if abandoned[ending] then return end
  abandoned[ending] = true
  for _, stream in ipairs(redis.call('ZRANGE', base .. 'streams', 0, -1)) do
    if string.sub(stream, -#ending) == ending then
      redis.call('HDEL', base .. 'stream:' .. stream, 'synced')
      redis.call('HDEL', base .. 'holders', stream)
    end
  end
end

for i = 3, #ARGV, 2 do
  local controller, lane = ARGV[i], laneOf(ARGV[i])
  trackVersions(controller, lane, ARGV[i + 1])
  if open then
    for _, key in ipairs(overdue(lane .. 'locks')) do reclaim(lane, key) end
    for _, key in ipairs(overdue(lane .. 'delayed')) do
      redis.call('ZREM', lane .. 'delayed', key)
      pend(lane, key, 'fresh', 'requeue')
    end
    if ARGV[2] ~= '' then
      -- Looks ahead, or a worker's sweep could always be first to repeat the offer.
      for _, key in ipairs(redis.call('ZRANGEBYSCORE', lane .. 'offered', '-inf', now + 500)) do
        if isAbandoned(key) then abandon(lane, key) end
      end
    end
    for _, key in ipairs(overdue(lane .. 'offered')) do
      local _, _, class, ticket = parseQueued(redis.call('HGET', lane .. 'keys', key))
      offer(controller, lane, key, CLASS[class], ticket, 3000)
    end
    dispatch(controller)
  end
end
return offers`,
);

/**
 * Does what time has made due: reclaims expired locks, ends delays, and repeats offers that nobody took, in case
 * their jobs were lost. A worker gives the `version` of each controller that it runs. A watcher gives the
 * `namespaces` that the live watchers are confined to, and the untaken keys of any other are dropped.
 */
export async function sweep(
  shard: Shard,
  lanes: { controller: string; version?: string }[],
  namespaces?: string[],
): Promise<Offer[]> {
  const args = lanes.flatMap(({ controller, version = '' }) => [controller, version]);
  const scope = namespaces ? ` ${namespaces.join(' ')} ` : '';
  return parseOffers(await sweepLanes(shard, uniqueToken(), scope, args));
}

type CountsReply = [number, number, number, number, number, number, 0 | 1];

const count = defineScript<[0 | 1, CountsReply[]]>(
  'count',
  `
local lanes = {}
for i, controller in ipairs(ARGV) do
  local lane = base .. 'lane:' .. controller .. ':'
  local resync = redis.call('HMGET', base .. 'resync:' .. controller, 'wanted', 'done', 'workers')
  lanes[i] = {
    redis.call('HLEN', lane .. 'keys'),
    redis.call('ZCARD', lane .. 'offered'),
    redis.call('ZCARD', lane .. 'locks'),
    redis.call('ZCARD', lane .. 'delayed'),
    redis.call('HLEN', lane .. 'failures'),
    redis.call('ZCOUNT', lane .. 'delayed', '-inf', now) + redis.call('ZCOUNT', lane .. 'locks', '-inf', now),
    (not resync[1] or resync[1] ~= resync[2] or resync[3] == 'mixed') and 1 or 0,
  }
end
return { epoch and 1 or 0, lanes }`,
);

/** `watched` is false until a watcher has begun an epoch; no key can run before that. */
export async function countLanes(
  shard: Shard,
  controllers: string[],
): Promise<{ watched: boolean; lanes: LaneCounts[] }> {
  const [watched, replies] = await count(shard, controllers);
  const lanes = replies.map(([all, queued, running, delayed, failing, overdue, resyncing]) => {
    const pending = all - queued - running - delayed;
    return {
      pending,
      queued,
      running,
      delayed,
      failing,
      due: pending + queued + overdue,
      resyncing: !!resyncing,
    };
  });
  return { watched: watched === 1, lanes };
}
