-- Begins the removal of a cluster's data, unless another watcher works there. It deletes `meta`, after which only a
-- watcher that joins can add a key.
--
-- Input:  watcher
--         liveWatchers   see liveness.lua
-- Output: 1 if the removal may go on, else 0

--- @include cluster
--- @include liveness

local watcher, liveWatchers = take(2)

redis.call('HDEL', watchersKey, watcher)
local entries = redis.call('HGETALL', watchersKey)
for i = 1, #entries, 2 do
  if isAlive(liveWatchers, entries[i], string.match(entries[i + 1], '^%d+')) then return 0 end
end
redis.call('DEL', meta, watchersKey, holdersKey)
return 1
