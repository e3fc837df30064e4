-- Takes a watcher out of a cluster, which frees all of its assignments at once.
--
-- Input:  watcher
-- Output: none

--- @include cluster

local watcher = take(1)

if redis.call('HDEL', watchersKey, watcher) == 1 and known then storeWatchedNamespaces() end
