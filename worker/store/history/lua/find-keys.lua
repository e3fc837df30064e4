-- Lists the keys of a lane that have left a trace: all that have runs on record, and a bounded number that fail.
--
-- Input:  controller
-- Output: the keys, some of them twice

--- @include cluster

local MAX_FAILING = 2000

local lane = laneOf((take(1)))

local keys = redis.call('HKEYS', lane.runs)
-- With a count that reaches the size of the hash, this gives every field.
for _, key in ipairs(redis.call('HRANDFIELD', lane.failures, MAX_FAILING)) do keys[#keys + 1] = key end
return keys
