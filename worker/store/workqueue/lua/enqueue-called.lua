-- Enqueues keys whose turn at a lease has come.
--
-- Input:  controller, key for each
-- Output: for each key, 1 if it can run now and 0 if its turn should pass on
--         the tickets that are to be sent as jobs

--- @include scheduler

local canRun = {}
for controller, key in takeEach(2) do
  local lane = laneOf(controller)
  -- A waiter is delayed, or about to run. An idle key has been dropped, perhaps with its whole lane.
  local isWaiting = redis.call('HEXISTS', lane.states, key) == 1
  if isWaiting then enqueue(lane, key, 'fresh', 'turn') end
  canRun[#canRun + 1] = isWaiting and open and not onHold and 1 or 0
end
return { canRun, sendTickets() }
