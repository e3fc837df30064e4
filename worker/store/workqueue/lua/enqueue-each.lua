-- Enqueues, one page at a time, every key that has an entry in one of a lane's hashes.
--
-- Input:  ticketPrefix, controller, cursor
--         hash   `failures`, `carried` or `observed`
--         list, cause
-- Output: the next cursor, and the new tickets

--- @include scheduler
--- @include scan

local ticketPrefix, controller, cursor, hash, list, cause = take(6)
local lane = laneOf(controller)

local nextCursor = scanPage(lane[hash], cursor, function(key) enqueue(lane, key, list, cause) end)
return { nextCursor, dispatchTouched(ticketPrefix) }
