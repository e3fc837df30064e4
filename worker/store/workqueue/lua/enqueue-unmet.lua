-- Enqueues, one page at a time, the keys whose last run wrote to a stream after its checkpoint.
--
-- Input:  ticketPrefix, controller, cursor, streamId
-- Output: the next cursor, and the new tickets

--- @include scheduler
--- @include expectations
--- @include scan

local ticketPrefix, controller, cursor, streamId = take(4)
local lane = laneOf(controller)

local nextCursor = scanPage(lane.lastWrites, cursor, function(key, json)
  for _, expectation in ipairs(cjson.decode(json).writes) do
    if expectation[1] == streamId and not isMet(expectation) then enqueue(lane, key, 'fresh', 'relist') end
  end
end)
return { nextCursor, dispatchTouched(ticketPrefix) }
