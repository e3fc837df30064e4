-- The Redis keys of membership. docs/reference/redis-layout.md has their types.

-- In the keyspace `fleet`:
local processesKey = base .. 'processes' -- Each `ROLE ID`, by when it is taken for dead.
local wakeUpsKey = base .. 'notices' -- Clusters that the watchers should sync, by when that was asked.
local coverageKey = base .. 'coverage' -- Each `WATCHER DIGEST`, to what that watcher follows.
local reservationsKey = base .. 'clusters' -- Each `VIEW CLUSTER` that has data, by when it was last reserved.

-- In the keyspace `workers`:
local reportsKey = base .. 'reports' -- Each worker, to its report as JSON.
local reportEndsKey = base .. 'alive' -- Each worker, by when its report runs out.
