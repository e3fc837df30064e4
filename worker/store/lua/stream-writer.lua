-- What the scripts share by which a watcher writes the stream that is assigned to it.

--- @include resyncs
--- @include synced

-- The reply to a watcher whose token no longer holds the stream.
local function lostStream() return superseded('another watcher or epoch has the stream') end

-- Ends a stream's problem. If it outlasted the grace period, reads were refused and resyncs passed the stream over,
-- so every key that uses the stream runs again.
local function clearProblem(stream)
  if now - (redis.call('HGET', stream.state, 'problemAt') or now) >= GRACE_MS then resyncUsersOf(stream) end
  redis.call('HDEL', stream.state, 'problem', 'refused', 'problemAt')
end
