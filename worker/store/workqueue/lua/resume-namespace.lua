-- Ends the deferral of a key's namespace, by moving its places in the rings from the future to the present.
--
-- Input:  ticketPrefix, controller, key
-- Output: the new tickets

--- @include scheduler

local ticketPrefix, controller, key = take(3)
local lane = laneOf(controller)

for _, class in ipairs(CLASSES) do
  redis.call('ZADD', ringOf(lane, class.name), 'XX', 'LT', lastPlace, namespaceOf(key))
end
dispatch(lane, ticketPrefix)
return tickets
