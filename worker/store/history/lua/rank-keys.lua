-- Tells which of many keys are worth reading, without reading their runs.
--
-- Input:  controller, then the keys
-- Output: for each key: 1 if it is failing, the first word of its state or empty, and when a run of it last failed or
--         wrote, or 0

--- @include history

local lane = laneOf((take(1)))
local keys = takeAll()

local ranks = {}
for i, state in ipairs(callForAll('HMGET', lane.states, keys)) do
  ranks[i] = { redis.call('HEXISTS', lane.failures, keys[i]), string.match(state or '', '^%a*'), 0 }
end
for _, sort in ipairs({ 'failed', 'changed', 'repaired' }) do
  for i, time in ipairs(callForAll('ZMSCORE', runOrderOf(lane, sort), keys)) do
    ranks[i][3] = math.max(ranks[i][3], tonumber(time) or 0)
  end
end
return ranks
