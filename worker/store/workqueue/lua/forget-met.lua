-- Forgets, one page at a time, the last writes that the mirror shows or that are of an earlier epoch.
--
-- Input:  ticketPrefix   unused, since it issues no ticket, but every scan of a lane is called alike
--         controller, cursor
-- Output: the next cursor, and no tickets

--- @include expectations
--- @include scan

local _, controller, cursor = take(3)
local lane = laneOf(controller)

local nextCursor = scanPage(lane.lastWrites, cursor, function(key, json)
  local lastRun = cjson.decode(json)
  if lastRun.epoch ~= epoch or areAllMet(lastRun.writes) then redis.call('HDEL', lane.lastWrites, key) end
end)
return { nextCursor, {} }
