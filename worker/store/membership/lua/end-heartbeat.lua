-- Ends a process's membership at once, so that the others need not wait for its heartbeat to run out.
--
-- Input:  process   `ROLE ID`
-- Output: none

--- @include membership

local process = take(1)

redis.call('ZREM', processesKey, process)
