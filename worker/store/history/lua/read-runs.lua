-- Reads where a key stands, and its recent runs.
--
-- Input:  controller, key
-- Output: the `state` of its KeyHistory (../history.ts)
--         when its delay ends, the JSON of its failure, and the lines of its runs. Each is empty if it has none

--- @include cluster

local controller, key = take(2)
local lane = laneOf(controller)

local phase = string.match(redis.call('HGET', lane.states, key) or 'idle', '^%a+')
if phase == 'fresh' or phase == 'backlog' then phase = open and not onHold and 'queued' or 'pending' end

return {
  phase,
  redis.call('ZSCORE', lane.delayed, key) or '',
  redis.call('HGET', lane.failures, key) or '',
  redis.call('HGET', lane.runs, key) or '',
}
