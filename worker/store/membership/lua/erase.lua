-- Deletes a cluster's Redis keys in one step, so a cluster that comes back finds all of its old data or none.
--
-- Input:  the keys that find-keys.lua found
-- Output: controller, queue, id of each ticket that was out, or nil if a watcher has joined since begin-erase.lua

--- @include scheduler

local redisKeys = takeAll()

if known then return false end
local voided = {}
for _, redisKey in ipairs(redisKeys) do
  local controller = string.match(string.sub(redisKey, #base + 1), '^lane:([^:]+):')
  local lane = controller and laneOf(controller)
  if lane and redisKey == lane.ticketed then
    for _, key in ipairs(redis.call('ZRANGE', lane.ticketed, 0, -1)) do
      local _, _, class, ticket = readQueued(lane, key)
      if ticket then voided[#voided + 1] = { controller, class.queue, ticket } end
    end
  end
end
for _, redisKey in ipairs(redisKeys) do redis.call('UNLINK', redisKey) end
return voided
