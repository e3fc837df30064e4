-- Extends the locks of running keys.
--
-- Input:  controller, key, token, lockEpoch, mode for each lock. The mode is the one it was taken in, or empty
-- Output: for each lock `held`, `lost`, or `overruled` if it is held but the cluster has another mode by now

--- @include cluster

local storedMode = string.match(storedRegistration or '', ' (%a+)')

local replies = {}
for controller, key, token, lockEpoch, mode in takeEach(5) do
  local lane = laneOf(controller)
  local isHeld = epoch == lockEpoch and holdsLock(lane, key, token)
  if isHeld then redis.call('ZADD', lane.locks, now + LOCK_MS, key) end
  local isOverruled = mode ~= '' and storedMode and storedMode ~= mode
  replies[#replies + 1] = not isHeld and 'lost' or isOverruled and 'overruled' or 'held'
end
return replies
