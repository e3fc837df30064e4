-- A resync is a pass that enqueues every key of a controller. Any script may request one, and one watcher makes it.
-- The hash `lane.resync` has:
--
--   wanted, done   the numbers of the last pass requested and the last one finished
--   mappedBy, at   the watcher's version of the function in that pass, and when it finished
--   workers        the version that the workers run, or `mixed`
--   observed       set once observe mode has withheld a write
--   mode           the cluster's mode at the lane's last sweep. Without it, `active`
--   retryFrom      after a change of mode, the cursor of the failing keys whose backoff is yet to be ended

--- @include cluster

-- Requests a pass that begins after this moment.
local function requestResync(lane)
  if known then redis.call('HINCRBY', lane.resync, 'wanted', 1) end
end

-- Requests a pass of every controller that uses a stream.
local function resyncUsersOf(stream)
  local controllers = redis.call('HGET', stream.state, 'controllers')
  for controller in pairs(cjson.decode(controllers or '{}')) do requestResync(laneOf(controller)) end
end

-- Returns why a pass is due, or nil, and the number of the last one requested. The reason is `requested`, or `stale`
-- if the last pass was made with another version of the function, or more than a period ago. If none is
-- due, a third value is the milliseconds until the period ends.
local function whyResyncIsDue(lane, version, periodMs)
  local wanted, done, mappedBy, at = unpack(redis.call('HMGET', lane.resync, 'wanted', 'done', 'mappedBy', 'at'))
  if wanted ~= done then return 'requested', wanted end
  if mappedBy ~= version or now - at >= tonumber(periodMs) then return 'stale', wanted end
  return nil, wanted, at + periodMs - now
end
