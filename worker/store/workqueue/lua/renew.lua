-- Extends the locks of running keys.
--
-- Input:  controller, key, token, lockEpoch for each lock
-- Output: for each lock, 1 if it is still held and 0 if it was lost

--- @include cluster

local replies = {}
for controller, key, token, lockEpoch in takeEach(4) do
  local lane = laneOf(controller)
  local isHeld = epoch == lockEpoch and holdsLock(lane, key, token)
  if isHeld then redis.call('ZADD', lane.locks, now + LOCK_MS, key) end
  replies[#replies + 1] = isHeld and 1 or 0
end
return replies
