-- Reads a whole lane at once, which suits a sandbox and not a large cluster.
--
-- Input:  controller
-- Output: the keys and their states, the keys and their failures, and the JSON of each key's last writes

--- @include cluster

local controller = take(1)
local lane = laneOf(controller)

return {
  redis.call('HGETALL', lane.states),
  redis.call('HGETALL', lane.failures),
  redis.call('HVALS', lane.lastWrites),
}
