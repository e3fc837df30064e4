-- Reads where a key stands, and its recent runs.
--
-- Input:  controller, key
-- Output: the first word of its state, or `idle`
--         when its delay ends, the JSON of its failure, and the lines of its runs. Each is empty if it has none

--- @include cluster

local controller, key = take(2)
local lane = laneOf(controller)

return {
  string.match(redis.call('HGET', lane.states, key) or 'idle', '^%a+'),
  redis.call('ZSCORE', lane.delayed, key) or '',
  redis.call('HGET', lane.failures, key) or '',
  redis.call('HGET', lane.runs, key) or '',
}
