-- Frees an assignment, unless it has passed to another watcher.
--
-- Input:  assignment, token
-- Output: none

--- @include cluster

local assignment, token = take(2)

if holdsAssignment(assignment, token) then redis.call('HDEL', holdersKey, assignment) end
