-- Gives a watcher an assignment that no live watcher holds, or that it may take from its holder.
--
-- Input:  assignment
--         token      the new one, `WATCHER/UNIQUE`
--         replaced   a token that may hold it all the same, or empty
-- Output: the epoch, or nil if it is refused

--- @include cluster

local assignment, token, replaced = take(3)

local holder = redis.call('HGET', holdersKey, assignment)
local isHolderAlive = holder and redis.call('HEXISTS', watchersKey, string.match(holder, '^[^/]*')) == 1
if not epoch or (isHolderAlive and holder ~= replaced) then return false end
-- A cluster that is over its quota waits, and then is only listed until it is known to fit.
if retryAt or (overQuota and string.find(assignment, RESYNC_ASSIGNMENT, 1, true) == 1) then return false end
evenIfFull()
redis.call('HSET', holdersKey, assignment, token)
return epoch
