-- Lists the writes that observe mode kept a key from making, or takes the key off that list.
--
-- Input:  controller, key
--         withheld   JSON, or empty to take it off
-- Output: none

--- @include cluster

local controller, key, withheld = take(3)
local lane = laneOf(controller)

if withheld == '' then
  redis.call('HDEL', lane.observed, key)
elseif known then
  redis.call('HSET', lane.observed, key, now .. ' ' .. withheld)
end
