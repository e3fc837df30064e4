-- Says how a controller's schedules stand, and forgets those that it no longer has.
--
-- Input:  assignment, token, controller, then the id of each schedule
-- Output: now
--         for each schedule:
--           its value in `lane.schedules`, or -1
--           1 if a key that it has fired may not have finished, else 0

--- @include cluster

-- How many fired keys one call looks at.
local PAGE_SIZE = 1000

local assignment, token, controller = take(3)
local lane = laneOf(controller)

if not holdsAssignment(assignment, token) then return superseded('another watcher has the schedules') end
evenIfFull()

local states, isKnown = {}, {}
for id in takeEach(1) do
  local fired, finished = firedKeysOf(lane, id), {}
  local keys = redis.call('SRANDMEMBER', fired, PAGE_SIZE)
  for i, state in ipairs(callForAll('HMGET', lane.states, keys)) do
    if not state then finished[#finished + 1] = keys[i] end
  end
  callForAll('SREM', fired, finished)
  isKnown[id] = true
  states[#states + 1] = { tonumber(redis.call('HGET', lane.schedules, id)) or -1, redis.call('EXISTS', fired) }
end
for _, id in ipairs(redis.call('HKEYS', lane.schedules)) do
  if not isKnown[id] then
    redis.call('HDEL', lane.schedules, id)
    redis.call('UNLINK', firedKeysOf(lane, id))
  end
end
return { now, states }
