-- Keeps a process alive for every cluster at once, removes the dead, and trades wake-ups with the other processes.
--
-- Input:  role, id
--         lifeMs      for how long it counts as alive
--         hasInbox    1 if it believes that its inbox is subscribed
--         nextEpoch   used if there is no epoch
--         since       the time of its last heartbeat, or empty to read no wake-ups
--         then the clusters that it wants synced
-- Output: epoch, and the time in microseconds
--         1 if the process did not count as alive until now
--         1 if the epoch is old enough for every live process to have had a heartbeat in it
--         the live processes
--         the milliseconds until the first heartbeat runs out
--         the clusters with a wake-up since then. A worker gets them only while no watcher is alive
--         for a watcher, 1 if its inbox is subscribed here
--         for a watcher, the other watchers whose subscription has ended

--- @include membership

local role, id, lifeMs, hasInbox, nextEpoch, since = take(6)
local wanted = takeAll()

-- Notes whether this watcher is subscribed, and returns that and the disconnected watchers. Only a subscription that
-- its own process has seen here is missed, since an ACL may forbid one and a proxy may hide it.
local function checkSubscriptions()
  local watchers, channels, wasSubscribed = { id }, { inboxOf(id) }, false
  for _, watcher in ipairs(redis.call('SMEMBERS', subscribersKey)) do
    if watcher == id then
      wasSubscribed = true
    else
      watchers[#watchers + 1], channels[#channels + 1] = watcher, inboxOf(watcher)
    end
  end
  local counts = (hasInbox == '1' or #channels > 1) and redis.pcall('PUBSUB', 'NUMSUB', unpack(channels)) or {}
  local isSubscribed, disconnected = (counts[2] or 0) > 0, {}
  if isSubscribed ~= wasSubscribed then redis.call(isSubscribed and 'SADD' or 'SREM', subscribersKey, id) end
  for i = 2, #watchers do
    if counts[2 * i] == 0 then disconnected[#disconnected + 1] = watchers[i] end
  end
  return isSubscribed, disconnected
end

if isOldLayout and role ~= 'watcher' then
  return redis.error_reply(OTHER_LAYOUT .. OLD_LAYOUT_VERSION .. ' until a watcher of this release takes it over')
end
-- A watcher's deletions are what makes room, and it can take over a stream only while its heartbeat is answered.
if role == 'watcher' then evenIfFull() end
local caller, entries = role .. ' ' .. id, redis.call('ZRANGE', processesKey, 0, -1, 'WITHSCORES')
redis.call('ZADD', processesKey, now + lifeMs, caller)
if not epoch then
  beginEpoch(nextEpoch, LOCK_MS)
  -- Subscriptions do not outlast a failover.
  redis.call('DEL', subscribersKey)
end

local live, firstEnd, isNew, hasWatcher, hasDeath = { caller }, now + lifeMs, true, false, false
for i = 1, #entries, 2 do
  local process, endsAt = entries[i], tonumber(entries[i + 1])
  if process == caller then
    isNew = endsAt < now
  elseif endsAt < now then
    removeProcess(process)
    hasDeath = true
  else
    live[#live + 1], firstEnd = process, math.min(firstEnd, endsAt)
    hasWatcher = hasWatcher or string.find(process, '^watcher') ~= nil
  end
end

local wakeUps = {}
if since ~= '' and (role == 'watcher' or not hasWatcher) then
  wakeUps = redis.call('ZRANGEBYSCORE', wakeUpsKey, '(' .. since, '+inf')
  if hasDeath then wakeUps[#wakeUps + 1] = EVERY_CLUSTER end
end
-- Nobody knows in which clusters a dead process was the only one to await a deadline.
if hasDeath then wanted[#wanted + 1] = EVERY_CLUSTER end
if #wanted > 0 or (isNew and role == 'watcher') then wakeWatchers(wanted, id) end

local isSubscribed, disconnected = false, {}
if role == 'watcher' then isSubscribed, disconnected = checkSubscriptions() end
return {
  epoch, nowMicros, isNew and 1 or 0, open and 1 or 0, live, firstEnd - now, wakeUps,
  isSubscribed and 1 or 0, disconnected,
}
