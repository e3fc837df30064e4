-- Says how a controller's schedules stand, suspends those that it no longer has, and shows what is wrong with them.
--
-- Input:  assignment, token, controller
--         failingKey, failure   an entry for `lane.failures`, which is removed if the failure is empty
--         then the id of each schedule
-- Output: now
--         1 if more fired keys have probably finished than one call looks at, else 0
--         for each schedule:
--           its value in `lane.schedules`, or -1
--           1 if a key that it has fired may not have finished, else 0

--- @include cluster

-- How many fired keys one call looks at.
local PAGE_SIZE = 1000

local assignment, token, controller, failingKey, failure = take(5)
local lane = laneOf(controller)

if not holdsAssignment(assignment, token) then return superseded('another watcher has the schedules') end
evenIfFull()

if failure == '' then
  redis.call('HDEL', lane.failures, failingKey)
else
  redis.call('HSET', lane.failures, failingKey, failure)
end

local states, isKnown, isBehind = {}, {}, 0
for id in takeEach(1) do
  local fired, finished = firedKeysOf(lane, id), {}
  local keys = redis.call('SRANDMEMBER', fired, PAGE_SIZE)
  for i, state in ipairs(callForAll('HMGET', lane.states, keys)) do
    if not state then finished[#finished + 1] = keys[i] end
  end
  callForAll('SREM', fired, finished)
  if #finished > PAGE_SIZE / 2 then isBehind = 1 end
  isKnown[id] = true
  states[#states + 1] = { tonumber(redis.call('HGET', lane.schedules, id)) or -1, redis.call('EXISTS', fired) }
end
suspendSchedules(lane, isKnown)
return { now, isBehind, states }
