-- The Redis keys of membership, and how the watchers are woken. docs/reference/redis-layout.md has the keys' types.

-- In the keyspace `fleet`:
local processesKey = base .. 'processes' -- Each `ROLE ID`, by when it is taken for dead.
local subscribersKey = base .. 'subscribers' -- The watchers whose last heartbeat saw their inbox subscribed.
local wakeUpsKey = base .. 'notices' -- Clusters that should be synced, by the microsecond when that was asked.
local coverageKey = base .. 'coverage' -- Each `WATCHER DIGEST`, to what that watcher follows.
local reservationsKey = base .. 'clusters' -- Each `VIEW CLUSTER` that has data, by when it was last reserved.

-- In the keyspace `workers`:
local reportsKey = base .. 'reports' -- Each worker, to its report as JSON.
local reportEndsKey = base .. 'alive' -- Each worker, by when its report runs out.

local WAKE_UP_LIFE_MICROS = 60000000

-- The channel of a process's inbox. See ../membership/inbox.ts.
local function inboxOf(id) return string.match(base, '^[^{]*') .. id end

-- Stores a wake-up for each of the clusters, and has the watchers other than `sender` send a heartbeat now.
local function wakeWatchers(clusters, sender)
  for _, cluster in ipairs(clusters) do redis.call('ZADD', wakeUpsKey, nowMicros, cluster) end
  redis.call('ZREMRANGEBYSCORE', wakeUpsKey, '-inf', nowMicros - WAKE_UP_LIFE_MICROS)
  for _, watcher in ipairs(redis.call('SMEMBERS', subscribersKey)) do
    if watcher ~= sender then redis.pcall('PUBLISH', inboxOf(watcher), '') end
  end
end

-- Ends the membership of a process `ROLE ID`.
local function removeProcess(process)
  redis.call('ZREM', processesKey, process)
  redis.call('SREM', subscribersKey, string.match(process, ' (.*)'))
end
