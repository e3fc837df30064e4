-- Does what time has made due in a cluster, since nothing in Redis happens by itself:
--
--   a lock has run out       running -> pending, or delayed if that keeps happening
--   a delay has ended        delayed -> pending
--   the mode has changed     delayed -> pending, for a key that is failing
--   keys are still pending   a ticket is sent again, in case the last one was lost
--
-- It also copies the cluster's registration into `meta`, and tracks which versions of each function the workers run.
--
-- Input:  believedRegistration   `MODE DIGEST` as the caller knows it
--         ageMs                  how long ago it learnt that
--         worker                 the caller's id if it is a worker
--         liveWorkers            see liveness.lua
--         pollMs                 how often to sweep while the workers run several versions, which no deadline ends
--         then controller, version for each enabled lane. A watcher gives no version
-- Output: epoch         or empty if there is none, in which case nothing was done
--         nextInMs      until something is next due, or -1
--         wantsResync   1 if it requested one
--         the tickets that are to be sent as jobs. A worker is given all of them, for itself
--         isOverruled   1 if another process has newer and different knowledge of the registration

--- @include upgrade
--- @include resyncs
--- @include liveness
--- @include history
--- @include findings

-- How often a lane with pending keys gets another ticket.
local REPEAT_MS = 3000
-- The backoff of a key that goes on losing its workers.
local FIRST_BACKOFF_MS, MOST_BACKOFF_MS = 1000, 300000
-- Bounds the work of one sweep for each of a lane's deadlines.
local MAX_OVERDUE = 500

local believedRegistration, ageMs, worker, liveWorkers, pollMs = take(5)

if not epoch then return { '', -1, 0, {}, 0 } end

-- The registration.

-- Returns the caller's registration, or the stored one if that was learnt later. The hub's resourceVersions cannot
-- order them: they go back when the hub is restored, and a deleted Secret has none. The caller gives an age and not a
-- time, so that only Redis's clock counts.
local function newestRegistration()
  local storedAt, stored = string.match(storedRegistration or '', '^(%d+) (.*)')
  local learntAt = now - ageMs
  storedAt = tonumber(storedAt)
  if storedAt and storedAt <= now and storedAt > learntAt then return stored end
  -- A Redis that is out of memory refuses this, which must not stop the rest of the sweep.
  redis.pcall('HSET', meta, 'registration', learntAt .. ' ' .. believedRegistration)
  return believedRegistration
end

local registration = newestRegistration()
local mode = string.match(registration, '^%a+')
if mode == 'paused' and not paused then redis.call('HSET', meta, 'paused', 1) end
if mode ~= 'paused' and paused then redis.call('HDEL', meta, 'paused') end
paused = mode == 'paused'
open = not paused and not overQuota and now >= opensAt
-- The mode before a pause. Without it, nothing shows that a resume would send no more than recent changes.
if not paused and redis.call('HGET', meta, 'lastMode') ~= mode then redis.pcall('HSET', meta, 'lastMode', mode) end

-- What the caller is told.

local nextSweepAt, wantsResync = nil, 0

local function sweepAgainAt(time) nextSweepAt = math.min(nextSweepAt or math.huge, math.max(time, opensAt)) end

-- Asks for a sweep at the first deadline in a set.
local function sweepAgainAtFirst(deadlines)
  local first = tonumber(redis.call('ZRANGE', deadlines, 0, 0, 'WITHSCORES')[2])
  if first then sweepAgainAt(first) end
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
  if disagree then return sweepAgainAt(now + pollMs) end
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

-- Drops some pending keys of a namespace that no watcher works in. The namespace's streams stop being synced, so if it
-- is watched again it is listed as if for the first time, and every key runs.
local function drop(lane, list, namespace)
  local pending = pendingOf(lane, list, namespace)
  local hashes = { lane.states, lane.lastWrites, lane.carried, lane.failures, lane.deaths, lane.observed }
  for _, key in ipairs(redis.call('LPOP', pending, MAX_OVERDUE) or {}) do
    if string.match(redis.call('HGET', lane.states, key) or '', '^%a*') == list then
      for _, hash in ipairs(hashes) do redis.call('HDEL', hash, key) end
      replaceFindings(findingsOf(lane), key)
    end
  end
  if redis.call('EXISTS', pending) == 0 then redis.call('ZREM', ringOf(lane, list), namespace) end
  local suffix = '@' .. namespace
  for _, id in ipairs(redis.call('ZRANGE', streamsKey, 0, -1)) do
    if string.sub(id, -#suffix) == suffix then
      redis.call('HDEL', streamOf(id).state, 'synced')
      redis.call('HDEL', holdersKey, id)
    end
  end
end

-- Drops keys of the first namespace that no watcher works in, if there is one, and has the next sweep follow at once.
local function dropUnwatched(lane)
  if redis.call('HEXISTS', meta, 'namespaces') == 0 then return end
  for _, list in ipairs(LISTS) do
    for _, namespace in ipairs(redis.call('ZRANGE', ringOf(lane, list), 0, -1)) do
      if isUnwatched(namespace) then
        sweepAgainAt(now)
        return drop(lane, list, namespace)
      end
    end
  end
end

-- Ends the backoff of a page of failing keys after a change of mode. Until they have run in the new mode, nobody knows
-- what they would write, and what they failed for may have been the old one.
local function retryInNewMode(lane)
  local sweptMode, cursor = unpack(redis.call('HMGET', lane.resync, 'mode', 'retryFrom'))
  if (sweptMode or 'active') ~= mode then
    evenIfFull()
    redis.call('HSET', lane.resync, 'mode', mode)
    cursor = '0'
  end
  if paused or not cursor then return end
  local nextCursor, entries = unpack(redis.call('HSCAN', lane.failures, cursor, 'COUNT', MAX_OVERDUE))
  for i = 1, #entries, 2 do
    if redis.call('ZREM', lane.delayed, entries[i]) == 1 then makePending(lane, entries[i], 'fresh', 'mode') end
  end
  if nextCursor == '0' then return redis.call('HDEL', lane.resync, 'retryFrom') end
  redis.call('HSET', lane.resync, 'retryFrom', nextCursor)
  sweepAgainAt(now)
end

local function sweepLane(lane)
  upgradeLane(lane)
  if now < opensAt then return sweepAgainAt(opensAt) end
  for _, key in ipairs(overdue(lane.locks)) do reclaim(lane, key) end
  for _, key in ipairs(overdue(lane.delayed)) do
    redis.call('ZREM', lane.delayed, key)
    makePending(lane, key, 'fresh', 'requeue')
  end
  sweepAgainAtFirst(lane.locks)
  sweepAgainAtFirst(lane.delayed)
  if paused then return end
  dropUnwatched(lane)
  owedTickets[lane] = firstPendingList(lane)
  if owedTickets[lane] then sweepAgainAt(onHold and heldUntil or now + REPEAT_MS) end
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
  retryInNewMode(lane)
  local busy = redis.call('HLEN', lane.states)
  if busy > 0 then
    sweepLane(lane)
    depth = depth + math.max(0, busy - redis.call('ZCARD', lane.locks) - redis.call('ZCARD', lane.delayed))
  end
end
if depth > 0 then recordActivity(depth, {}) end

local nextInMs = nextSweepAt and math.max(0, nextSweepAt - now) or -1
return { epoch, nextInMs, wantsResync, sendTickets(worker ~= ''), registration == believedRegistration and 0 or 1 }
