import type { ViewAge } from '../../model/cluster.ts';
import { FINDINGS } from '../findings/findings.ts';
import { ACTIVITY } from '../history/activity.ts';
import { defineScript, type Keyspace } from '../keyspace.ts';
import { LIVENESS, type Living, livingArgument } from '../membership/board.ts';
import { LOCK_MS, type OfferReply, parseOffers, SCHEDULING, type Ticket, uniqueToken } from './scheduling.ts';

/** How often a state is looked at whose end no deadline in the cluster tells. */
const POLL_MS = 500;
/** In a flood some ticket is always about to be due again, so a sweep for those alone waits until there are several. */
const GATHER_REPEATS_MS = 250;

export interface Sweep {
  /** The enabled controllers. A worker gives the `version` of each that it runs. */
  lanes: { controller: string; version?: string }[];
  mode: 'active' | 'paused' | 'observe';
  /** A digest of what else the registration says that bears on a run. */
  terms?: string;
  /** Other clusters use the same queues. */
  shared?: boolean;
  /** Default: it is all current. */
  age?: ViewAge;
  /** The worker that sweeps. */
  worker?: string;
  workers: Living;
  /** Repeats every outstanding offer now, since some may have been declined. */
  repeatOffers?: boolean;
}

export interface Swept {
  offers: Ticket[];
  /** Undefined where no watcher has begun one. Nothing was done then, and no version announced. */
  epoch: string | undefined;
  /** When time next makes something due, if it does. */
  nextInMs: number | undefined;
  /** It asked for a resync, which only a watcher can make. */
  wantsResync: boolean;
  /** Another process has learnt otherwise of the registration since, and the sweep went by that. */
  isOverruled: boolean;
}

// What was learnt last wins. The hub's resourceVersions cannot order it: they go back when the hub is restored, and a
// Secret that is deleted has none. Ages are turned into times here, so that only Redis's clock counts.
const NEWEST = `
local function newest(field, value, ageMs)
  local at, theirs = string.match(redis.call('HGET', meta, field) or '', '^(%d+) (.*)')
  local learntAt = now - ageMs
  at = tonumber(at)
  if at and at <= now and at > learntAt then return theirs end
  -- A Redis that is out of memory refuses this, which must not stop the rest of the sweep.
  redis.pcall('HSET', meta, field, learntAt .. ' ' .. value)
  return value
end
`;

// Every key runs again once a single version of the function is left, so that its results are the last ones.
const VERSIONS = `
local function trackVersions(controller, lane, version)
  local resync, versions = base .. 'resync:' .. controller, lane .. 'versions'
  local settled = redis.call('HGET', resync, 'workers')
  if version ~= '' then
    redis.call('HSET', versions, worker, (now + ${LOCK_MS}) .. ' ' .. version)
    if settled ~= version then
      settled = settled and 'mixed' or version
      redis.call('HSET', resync, 'workers', settled)
    end
  elseif settled ~= 'mixed' then
    return
  end
  local entries, running, disagree = redis.call('HGETALL', versions), nil, false
  local last, lastAt = '', 0
  for i = 1, #entries, 2 do
    local expires, theirs = string.match(entries[i + 1], '^(%d+) (.*)')
    if tonumber(expires) > lastAt then last, lastAt = theirs, tonumber(expires) end
    if isAlive(workers, entries[i], expires) then
      disagree = disagree or (running and running ~= theirs)
      running = theirs
    else
      redis.call('HDEL', versions, entries[i])
    end
  end
  if settled ~= 'mixed' then return end
  if disagree then return dueAt(now + ${POLL_MS}) end
  redis.call('HSET', resync, 'workers', running or last)
  askForResync(controller)
end
`;

// Should a namespace be watched again, it is listed as if for the first time, and so every key runs.
const ABANDONING = `${FINDINGS}
local abandoned = {}
local function abandon(lane, key, class)
  dequeue(lane, key, class)
  for _, hash in ipairs({ 'keys', 'written', 'memos', 'failures', 'deaths', 'observed' }) do
    redis.call('HDEL', lane .. hash, key)
  end
  replaceFindings(lane .. 'findings:', key)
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
`;

const sweepLanes = defineScript<[string, number, 0 | 1, OfferReply[], 0 | 1]>(
  'sweep-cluster',
  `
if not epoch then return { '', -1, 0, {}, 0 } end
local believed, registrationAge, size, sizeAge, worker, workers, repeatOffers = unpack(ARGV, 2, 8)
${NEWEST}
local registration = newest('registration', believed, registrationAge)
local mode, isShared = string.match(registration, '^%a+'), newest('size', size, sizeAge) == 'several'
local function keepFlag(name, was, is)
  if is and not was then redis.call('HSET', meta, name, 1) elseif was and not is then redis.call('HDEL', meta, name) end
  return is
end
paused, shared = keepFlag('paused', paused, mode == 'paused'), keepFlag('shared', shared, isShared)
local opensAt, wasStopped = tonumber(marker[4]), redis.call('HGET', meta, 'stopped')
local stopped = keepFlag('stopped', wasStopped, paused or held)
open = not paused and now >= opensAt
${SCHEDULING}${LIVENESS}${ACTIVITY}
local nextAt, wantsResync, depth = nil, 0, 0
local function dueAt(time) nextAt = math.min(nextAt or math.huge, math.max(time, opensAt)) end
local function dueAtFirst(set, gatherMs)
  local first = tonumber(redis.call('ZRANGE', set, 0, 0, 'WITHSCORES')[2])
  if first then dueAt(first > now and math.max(first, now + (gatherMs or 0)) or first) end
end
local function overdue(set) return redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, 500) end
local function askForResync(controller)
  wantResync(controller)
  wantsResync = 1
end
${VERSIONS}${ABANDONING}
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

local function giveTickets(controller, lane)
  local offered = lane .. 'offered'
  if wasStopped or repeatOffers == '1' then
    for _, key in ipairs(redis.call('ZRANGE', offered, 0, -1)) do redis.call('ZADD', offered, now, key) end
  end
  for _, key in ipairs(overdue(offered)) do
    local _, _, class, ticket = parseQueued(redis.call('HGET', lane .. 'keys', key))
    if isUnwatched(key) then abandon(lane, key, class) else offer(controller, lane, key, CLASS[class], ticket, 3000) end
  end
  dispatch(controller)
  dueAtFirst(offered, ${GATHER_REPEATS_MS})
end

local function sweepLane(controller, lane)
  if now < opensAt then return dueAt(opensAt) end
  for _, key in ipairs(overdue(lane .. 'locks')) do reclaim(lane, key) end
  for _, key in ipairs(overdue(lane .. 'delayed')) do
    redis.call('ZREM', lane .. 'delayed', key)
    pend(lane, key, 'fresh', 'requeue')
  end
  if not stopped then giveTickets(controller, lane) elseif not paused then dueAt(tonumber(marker[6])) end
  dueAtFirst(lane .. 'locks')
  dueAtFirst(lane .. 'delayed')
end

for i = 9, #ARGV, 2 do
  local controller, lane = ARGV[i], laneOf(ARGV[i])
  trackVersions(controller, lane, ARGV[i + 1])
  if mode == 'active' and redis.call('HDEL', base .. 'resync:' .. controller, 'observed') == 1 then
    redis.call('UNLINK', lane .. 'observed')
    askForResync(controller)
  end
  local keys = redis.call('HLEN', lane .. 'keys')
  if keys > 0 then
    sweepLane(controller, lane)
    depth = depth + math.max(0, keys - redis.call('ZCARD', lane .. 'locks') - redis.call('ZCARD', lane .. 'delayed'))
  end
end
noteDepth(depth)
return { epoch, nextAt and math.max(0, nextAt - now) or -1, wantsResync, offers, registration == believed and 0 or 1 }`,
);

/**
 * Does what time has made due: reclaims expired locks, ends delays, and repeats offers that nobody took, in case
 * their jobs were lost. Untaken keys of a namespace that no watcher works in are dropped. It also copies the
 * cluster's mode into Redis, unless a newer one is there.
 */
export async function sweepCluster(shard: Keyspace, sweep: Sweep): Promise<Swept> {
  const { lanes, mode, terms = '', shared, age, worker = '', workers, repeatOffers } = sweep;
  const [epoch, nextInMs, wantsResync, offers, isOverruled] = await sweepLanes(
    shard,
    uniqueToken(),
    `${mode} ${terms}`,
    Math.ceil(age?.registrationMs ?? 0),
    shared ? 'several' : 'one',
    Math.ceil(age?.sizeMs ?? 0),
    [worker, livingArgument(workers), repeatOffers ? '1' : ''],
    lanes.flatMap(({ controller, version = '' }) => [controller, version]),
  );
  return {
    offers: parseOffers(offers),
    epoch: epoch || undefined,
    nextInMs: nextInMs < 0 ? undefined : nextInMs,
    wantsResync: wantsResync === 1,
    isOverruled: isOverruled === 1,
  };
}

const close = defineScript<0 | 1>(
  'close-lanes',
  `${FINDINGS}
local function close(controller)
  local lane = base .. 'lane:' .. controller .. ':'
  clearFindings(controller)
  redis.call('HDEL', base .. 'holders', 'resync:' .. controller)
  if redis.call('HDEL', base .. 'resync:' .. controller, 'mappedBy') == 1 then wantResync(controller) end
  local parts = { 'keys', 'load', 'offered', 'delayed', 'again', 'written', 'memos', 'failures', 'deaths', 'observed' }
  for i, part in ipairs(parts) do parts[i] = lane .. part end
  if redis.call('EXISTS', unpack(parts)) == 0 then return 0 end

  -- A namespace with waiting keys is in a ring, or has tickets out.
  local function dropLists(namespace)
    redis.call('UNLINK', lane .. 'fresh:' .. namespace, lane .. 'backlog:' .. namespace)
  end
  for _, class in ipairs({ 'express', 'bulk', 'backlog' }) do
    for _, namespace in ipairs(redis.call('ZRANGE', lane .. 'ring:' .. class, 0, -1)) do dropLists(namespace) end
    redis.call('UNLINK', lane .. 'ring:' .. class)
  end
  for _, field in ipairs(redis.call('HKEYS', lane .. 'load')) do dropLists(string.match(field, ':(.*)') or '') end

  redis.call('ZREMRANGEBYSCORE', lane .. 'locks', '-inf', now)
  local running, states = redis.call('ZRANGE', lane .. 'locks', 0, -1), {}
  for i, key in ipairs(running) do states[i] = redis.call('HGET', lane .. 'keys', key) end
  redis.call('UNLINK', unpack(parts))
  for i, key in ipairs(running) do redis.call('HSET', lane .. 'keys', key, states[i]) end
  return #running
end

local running = 0
for _, controller in ipairs(ARGV) do running = running + close(controller) end
return math.min(running, 1)`,
);

/**
 * Empties the lanes of disabled controllers, and has every key run should one be enabled again. Running keys keep
 * their locks: while there are any it resolves to true, and is to be called again.
 */
export async function closeLanes(shard: Keyspace, controllers: string[]): Promise<boolean> {
  return (await close(shard, controllers)) === 1;
}
