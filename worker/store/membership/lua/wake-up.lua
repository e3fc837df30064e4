-- Asks the watchers to sync a cluster, for a process that has no heartbeat to send that with.
--
-- Input:  cluster
-- Output: none

--- @include membership

local cluster = take(1)

wakeWatchers({ cluster })
