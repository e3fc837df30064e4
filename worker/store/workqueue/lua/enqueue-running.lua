-- Makes every running key of a lane dirty, after a relist.
--
-- Input:  controller
-- Output: none, since a dirty key gets its ticket when its run ends

--- @include scheduler

local controller = take(1)
local lane = laneOf(controller)

for _, key in ipairs(redis.call('ZRANGE', lane.locks, 0, -1)) do enqueue(lane, key, 'fresh', 'relist') end
