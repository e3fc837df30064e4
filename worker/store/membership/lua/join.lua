-- A watcher's sync of one cluster. It renews the watcher's entry, removes those of dead watchers, begins an epoch if
-- there is none, and retires the streams that no watcher has.
--
-- Input:  watcher
--         entry          `NAMESPACES ABILITIES`: `*` or each namespace followed by a comma, and JSON
--         nextEpoch      used if there is no epoch
--         liveWatchers   see liveness.lua
--         periodMs       the longest time between resyncs
--         then controller, version for each controller whose resyncs it could make
-- Output: epoch
--         id, abilities for each live watcher
--         assignment, token for each assignment that is held
--         `joined` or `updated` if the other watchers should hear of this call, else empty
--         the milliseconds until a resync next falls due, at most a period
--         controller, the number of the last pass requested for each controller that is due for a resync
--         1 if the cluster is stopped over its quota, else 0

--- @include liveness
--- @include resyncs
--- @include synced

local watcher, entry, nextEpoch, liveWatchers, periodMs = take(5)

-- After more than the grace period without any watcher, no mirror may be read until it has been listed again.
local function requireRelists()
  for _, id in ipairs(redis.call('ZRANGE', streamsKey, 0, -1)) do
    local stream = streamOf(id)
    if redis.call('HGET', stream.state, 'synced') == epoch then
      redis.call('HSET', stream.state, 'listing', 1, 'problem', 'it is being listed after a time without a watcher',
        'refused', 0, 'problemAt', now - GRACE_MS)
      redis.call('HDEL', holdersKey, id)
    end
  end
end

-- Makes a stream that no watcher has unreadable, and removes it after the grace period, or at once if it was left on
-- purpose. Returns whether it is gone.
local function retire(stream, isLeftOnPurpose)
  local synced, abandonedAt = unpack(redis.call('HMGET', stream.state, 'synced', 'abandonedAt'))
  if not abandonedAt then
    -- A run may have read this mirror for a change that only the stream which replaces it had seen.
    resyncUsersOf(stream)
    redis.call('HSET', stream.state, 'abandonedAt', now, 'wasSynced', synced or '')
    redis.call('HDEL', stream.state, 'synced')
    redis.call('HDEL', holdersKey, stream.id)
  end
  if not isLeftOnPurpose and now - (abandonedAt or now) < GRACE_MS then return false end
  discardMirror(stream)
  redis.call('ZREM', streamsKey, stream.id)
  return true
end

-- Retires the streams that none of the live watchers can follow. Returns whether all of them are gone.
local function retireUnfollowed(live, earlierEntry)
  local followed = {}
  for i = 2, #live, 2 do
    for assignment in pairs(cjson.decode(live[i])) do followed[assignment] = true end
  end
  local followedEarlier = cjson.decode(earlierEntry and string.match(earlierEntry, '^%d+ %S+ (.*)') or '{}')
  local areAllGone = true
  for _, id in ipairs(redis.call('ZRANGE', streamsKey, 0, -1)) do
    if not followed[id] and not retire(streamOf(id), followedEarlier[id] ~= nil) then areAllGone = false end
  end
  return areAllGone
end

evenIfFull()
if epoch and not hasWatcher() then requireRelists() end

local earlierEntry = redis.call('HGET', watchersKey, watcher)
local change = not earlierEntry and 'joined' or string.match(earlierEntry, ' (.*)') ~= entry and 'updated' or ''
redis.call('HSET', watchersKey, watcher, (now + WATCHER_LIFE_MS) .. ' ' .. entry)
if not epoch then
  -- Workers may still hold locks that Redis has lost, so nothing runs until those must have run out.
  beginEpoch(nextEpoch, LOCK_MS)
  redis.call('DEL', holdersKey)
  change = 'joined'
end

local live, entries = {}, redis.call('HGETALL', watchersKey)
for i = 1, #entries, 2 do
  local id, expires, abilities = entries[i], string.match(entries[i + 1], '^(%d+) %S+ (.*)')
  if not isAlive(liveWatchers, id, expires) then
    redis.call('HDEL', watchersKey, id)
    if change == '' then change = 'updated' end
  else
    live[#live + 1] = id
    live[#live + 1] = abilities
  end
end
if change ~= '' then storeWatchedNamespaces() end
redis.call('HSET', meta, 'attendedAt', now)

-- `reviewed` is a digest of the watchers for whom no stream is left to retire. `change` could not tell when to look
-- again, since other scripts remove watchers too.
local digest = redis.sha1hex(table.concat(live))
if redis.call('HGET', meta, 'reviewed') ~= digest then
  redis.call('HSET', meta, 'reviewed', retireUnfollowed(live, earlierEntry) and digest or '')
end

local dueResyncs, resyncInMs = {}, tonumber(periodMs)
for controller, version in takeEach(2) do
  local reason, wanted, dueInMs = whyResyncIsDue(laneOf(controller), version, periodMs)
  if reason then
    dueResyncs[#dueResyncs + 1] = controller
    dueResyncs[#dueResyncs + 1] = wanted or ''
  else
    resyncInMs = math.min(resyncInMs, dueInMs)
  end
end
return { epoch, live, redis.call('HGETALL', holdersKey), change, resyncInMs, dueResyncs, overQuota and 1 or 0 }
