-- Gives a watcher an assignment that no live watcher holds.
--
-- Input:  assignment
--         token      the new one, `WATCHER/UNIQUE`
--         ownToken   one under which this watcher held it and has stopped working, or empty
-- Output: the epoch, or nil if it is refused

--- @include cluster

local assignment, token, ownToken = take(3)

local holder = redis.call('HGET', holdersKey, assignment)
local isHolderAlive = holder and redis.call('HEXISTS', watchersKey, string.match(holder, '^[^/]*')) == 1
if not epoch or (isHolderAlive and holder ~= ownToken) then return false end
evenIfFull()
redis.call('HSET', holdersKey, assignment, token)
return epoch
