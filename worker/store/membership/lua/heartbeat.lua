-- Keeps a process alive for every cluster at once, and trades wake-ups with the other processes.
--
-- Input:  process     `ROLE ID`
--         lifeMs      for how long it counts as alive
--         nextEpoch   used if there is no epoch
--         since       the time of its last heartbeat, or empty to read no wake-ups
--         then the clusters that it wants the watchers to sync
-- Output: epoch, now
--         1 if the process did not count as alive until now
--         1 if the epoch is old enough for every live process to have had a heartbeat in it
--         the live processes
--         the clusters with a wake-up since then

--- @include membership

local WAKE_UP_LIFE_MS = 60000

local process, lifeMs, nextEpoch, since = take(4)

-- A watcher's deletions are what makes room, and it can take over a stream only while its heartbeat is answered.
if string.find(process, '^watcher') then evenIfFull() end
local isNew = redis.call('ZADD', processesKey, 'NX', 0, process) == 1
  or tonumber(redis.call('ZSCORE', processesKey, process)) < now
redis.call('ZADD', processesKey, now + lifeMs, process)
redis.call('ZREMRANGEBYSCORE', processesKey, '-inf', now - 1)
if not epoch then beginEpoch(nextEpoch, WATCHER_LIFE_MS) end

local wakeUps = since == '' and {} or redis.call('ZRANGEBYSCORE', wakeUpsKey, since, '+inf')
for cluster in takeEach(1) do redis.call('ZADD', wakeUpsKey, now, cluster) end
redis.call('ZREMRANGEBYSCORE', wakeUpsKey, '-inf', now - WAKE_UP_LIFE_MS)
return { epoch, now, isNew and 1 or 0, open and 1 or 0, redis.call('ZRANGE', processesKey, 0, -1), wakeUps }
