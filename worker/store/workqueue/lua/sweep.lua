-- Does what time has made due in a cluster, since nothing in Redis happens by itself:
--
--   a lock has run out       running -> pending, or delayed if that keeps happening
--   a delay has ended        delayed -> pending
--   a ticket is not taken    it is sent again, in case its job was lost
--
-- It also copies the cluster's registration into `meta`, and tracks which versions of each function the workers run.
--
-- Input:  ticketPrefix
--         believedRegistration, registrationAgeMs   `MODE DIGEST` as the caller knows it, and how long ago it learnt it
--         believedSize, sizeAgeMs                   `one` or `several` clusters in the fleet, likewise
--         worker          the caller's id if it is a worker
--         liveWorkers     see liveness.lua
--         repeatTickets   1 to repeat every ticket now
--         then controller, version for each enabled lane. A watcher gives no version
-- Output: epoch         or empty if there is none, in which case nothing was done
--         nextInMs      until something is next due, or -1
--         wantsResync   1 if it requested one
--         the tickets, new and repeated
--         isOverruled   1 if another process has newer and different knowledge of the registration

--- @include scheduler
--- @include resyncs
--- @include liveness
--- @include history
--- @include findings

-- How often a lane is swept while its workers run several versions, since no deadline tells when that ends.
local MIXED_VERSIONS_POLL_MS = 500
-- A ticket that has been repeated is repeated again after this long.
local REPEAT_MS = 3000
-- In a flood some ticket is always about to be repeated, so a sweep for those alone waits until there are several.
local GATHER_REPEATS_MS = 250
-- The backoff of a key that goes on losing its workers.
local FIRST_BACKOFF_MS, MOST_BACKOFF_MS = 1000, 300000
-- Bounds the work of one sweep for each of a lane's deadlines.
local MAX_OVERDUE = 500

local ticketPrefix, believedRegistration, registrationAgeMs, believedSize, sizeAgeMs = take(5)
local worker, liveWorkers, repeatTickets = take(3)

if not epoch then return { '', -1, 0, {}, 0 } end

-- The registration.

-- Returns the caller's value of a field, or the stored one if that was learnt later. The hub's resourceVersions cannot
-- order them: they go back when the hub is restored, and a deleted Secret has none. The caller gives an age and not a
-- time, so that only Redis's clock counts.
local function newest(field, value, ageMs)
  local storedAt, stored = string.match(redis.call('HGET', meta, field) or '', '^(%d+) (.*)')
  local learntAt = now - ageMs
  storedAt = tonumber(storedAt)
  if storedAt and storedAt <= now and storedAt > learntAt then return stored end
  -- A Redis that is out of memory refuses this, which must not stop the rest of the sweep.
  redis.pcall('HSET', meta, field, learntAt .. ' ' .. value)
  return value
end

-- Writes a flag of `meta` if it has changed, and returns it.
local function updateFlag(name, was, is)
  if is and not was then redis.call('HSET', meta, name, 1) elseif was and not is then redis.call('HDEL', meta, name) end
  return is
end

local registration = newest('registration', believedRegistration, registrationAgeMs)
local mode, size = string.match(registration, '^%a+'), newest('size', believedSize, sizeAgeMs)
paused = updateFlag('paused', paused, mode == 'paused')
shared = updateFlag('shared', shared, size == 'several')
open = not paused and now >= opensAt
-- Workers drop the jobs of a cluster that is paused or on hold, so its tickets are all repeated when that ends.
local wasStopped = redis.call('HGET', meta, 'stopped')
local isStopped = updateFlag('stopped', wasStopped, paused or onHold)

-- What the caller is told.

local nextSweepAt, wantsResync = nil, 0

local function sweepAgainAt(time) nextSweepAt = math.min(nextSweepAt or math.huge, math.max(time, opensAt)) end

-- Asks for a sweep at the first deadline in a set. One that is still ahead is put off until `gatherMs` from now.
local function sweepAgainAtFirst(deadlines, gatherMs)
  local first = tonumber(redis.call('ZRANGE', deadlines, 0, 0, 'WITHSCORES')[2])
  if first then sweepAgainAt(first > now and math.max(first, now + (gatherMs or 0)) or first) end
end

local function resync(lane)
  requestResync(lane)
  wantsResync = 1
end

-- Rollouts.

-- Notes the caller's version of a function. Once a change of version has left only one among the live workers, every
-- key runs again, so that the results of that version are the last ones.
local function trackVersions(lane, version)
  local settled = redis.call('HGET', lane.resync, 'workers')
  if version ~= '' then
    redis.call('HSET', lane.versions, worker, (now + LOCK_MS) .. ' ' .. version)
    if settled ~= version then
      settled = settled and 'mixed' or version
      redis.call('HSET', lane.resync, 'workers', settled)
    end
  elseif settled ~= 'mixed' then
    return
  end

  local entries, liveVersion, disagree = redis.call('HGETALL', lane.versions), nil, false
  local latestVersion, latestExpiry = '', 0
  for i = 1, #entries, 2 do
    local id, expires, itsVersion = entries[i], string.match(entries[i + 1], '^(%d+) (.*)')
    if tonumber(expires) > latestExpiry then latestVersion, latestExpiry = itsVersion, tonumber(expires) end
    if isAlive(liveWorkers, id, expires) then
      disagree = disagree or (liveVersion and liveVersion ~= itsVersion)
      liveVersion = itsVersion
    else
      redis.call('HDEL', lane.versions, id)
    end
  end
  if settled ~= 'mixed' then return end
  if disagree then return sweepAgainAt(now + MIXED_VERSIONS_POLL_MS) end
  redis.call('HSET', lane.resync, 'workers', liveVersion or latestVersion)
  resync(lane)
end

-- Deadlines.

local function overdue(deadlines)
  return redis.call('ZRANGEBYSCORE', deadlines, '-inf', now, 'LIMIT', 0, MAX_OVERDUE)
end

-- Takes a key from a worker that has died or stalled. The first death is put down to chance. From the second the key
-- counts as failing and runs alone, and from the third it backs off unless it has changed.
local function reclaim(lane, key)
  local deaths = redis.call('HINCRBY', lane.deaths, key, 1)
  redis.call('ZREM', lane.locks, key)
  if deaths >= DEATHS_TO_RUN_ALONE then
    local message = 'a worker died or stalled while running this key, ' .. deaths .. ' times in a row'
    redis.call('HSET', lane.failures, key, cjson.encode({ count = deaths, message = message }))
  end
  if redis.call('HDEL', lane.dirty, key) == 1 or deaths <= DEATHS_TO_RUN_ALONE then
    makePending(lane, key, 'fresh', 'lost-lock')
  else
    local backoffMs = FIRST_BACKOFF_MS * 2 ^ (deaths - DEATHS_TO_RUN_ALONE - 1)
    makeDelayed(lane, key, now + math.min(backoffMs, MOST_BACKOFF_MS))
  end
end

local unsyncedNamespaces = {}

-- Drops a queued key of a namespace that no watcher works in. The namespace's streams stop being synced, so if it is
-- watched again it is listed as if for the first time, and every key runs.
local function drop(lane, key, class)
  releaseTicket(lane, key, class)
  for _, hash in ipairs({ lane.states, lane.lastWrites, lane.carried, lane.failures, lane.deaths, lane.observed }) do
    redis.call('HDEL', hash, key)
  end
  replaceFindings(findingsOf(lane), key)
  local suffix = '@' .. namespaceOf(key)
  if unsyncedNamespaces[suffix] then return end
  unsyncedNamespaces[suffix] = true
  for _, id in ipairs(redis.call('ZRANGE', streamsKey, 0, -1)) do
    if string.sub(id, -#suffix) == suffix then
      redis.call('HDEL', streamOf(id).state, 'synced')
      redis.call('HDEL', holdersKey, id)
    end
  end
end

-- Repeats the tickets that are overdue, and issues new ones where there is room.
local function sweepTickets(lane)
  if wasStopped or repeatTickets == '1' then
    for _, key in ipairs(redis.call('ZRANGE', lane.ticketed, 0, -1)) do redis.call('ZADD', lane.ticketed, now, key) end
  end
  for _, key in ipairs(overdue(lane.ticketed)) do
    local _, _, class, ticket = readQueued(lane, key)
    if isUnwatched(key) then drop(lane, key, class) else sendTicket(lane, key, class, ticket, REPEAT_MS) end
  end
  dispatch(lane, ticketPrefix)
  sweepAgainAtFirst(lane.ticketed, GATHER_REPEATS_MS)
end

local function sweepLane(lane)
  if now < opensAt then return sweepAgainAt(opensAt) end
  for _, key in ipairs(overdue(lane.locks)) do reclaim(lane, key) end
  for _, key in ipairs(overdue(lane.delayed)) do
    redis.call('ZREM', lane.delayed, key)
    makePending(lane, key, 'fresh', 'requeue')
  end
  if not isStopped then sweepTickets(lane) elseif not paused then sweepAgainAt(heldUntil) end
  sweepAgainAtFirst(lane.locks)
  sweepAgainAtFirst(lane.delayed)
end

local depth = 0
for controller, version in takeEach(2) do
  local lane = laneOf(controller)
  trackVersions(lane, version)
  -- The writes that observe mode withheld are owed now.
  if mode == 'active' and redis.call('HDEL', lane.resync, 'observed') == 1 then
    redis.call('UNLINK', lane.observed)
    resync(lane)
  end
  local busy = redis.call('HLEN', lane.states)
  if busy > 0 then
    sweepLane(lane)
    depth = depth + math.max(0, busy - redis.call('ZCARD', lane.locks) - redis.call('ZCARD', lane.delayed))
  end
end
if depth > 0 then recordActivity(depth, {}) end

local nextInMs = nextSweepAt and math.max(0, nextSweepAt - now) or -1
return { epoch, nextInMs, wantsResync, tickets, registration == believedRegistration and 0 or 1 }
