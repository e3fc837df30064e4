-- Empties the lanes of disabled controllers, and has every key run should one be enabled again. Running keys keep their
-- locks, so that no second run of one can begin.
--
-- Input:  the controllers
-- Output: 1 while any of them has a running key, else 0

--- @include upgrade
--- @include resyncs
--- @include findings

local controllers = takeAll()

-- Returns the number of keys that are still running.
local function close(lane)
  clearFindings(lane)
  redis.call('HDEL', holdersKey, RESYNC_ASSIGNMENT .. lane.controller)
  if redis.call('HDEL', lane.resync, 'mappedBy') == 1 then requestResync(lane) end
  suspendSchedules(lane, {})
  local contents = {
    lane.states, lane.idleWorkers, lane.delayed, lane.dirty,
    lane.lastWrites, lane.carried, lane.failures, lane.deaths, lane.observed,
  }
  if redis.call('EXISTS', unpack(contents)) == 0 then return 0 end

  upgradeLane(lane)
  for _, list in ipairs(LISTS) do
    local ring = ringOf(lane, list)
    for _, namespace in ipairs(redis.call('ZRANGE', ring, 0, -1)) do
      redis.call('UNLINK', pendingOf(lane, list, namespace))
    end
    redis.call('UNLINK', ring)
  end

  redis.call('ZREMRANGEBYSCORE', lane.locks, '-inf', now)
  local running, states = redis.call('ZRANGE', lane.locks, 0, -1), {}
  for i, key in ipairs(running) do states[i] = redis.call('HGET', lane.states, key) end
  redis.call('UNLINK', unpack(contents))
  for i, key in ipairs(running) do redis.call('HSET', lane.states, key, states[i]) end
  return #running
end

local running = 0
for _, controller in ipairs(controllers) do running = running + close(laneOf(controller)) end
return math.min(running, 1)
