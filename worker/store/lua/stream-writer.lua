-- The fence of every script by which a watcher writes a stream. It takes the script's first two arguments, and ends the
-- script unless the token still holds the stream's assignment.

--- @include resyncs
--- @include synced

local streamId, token = take(2)
local stream = streamOf(streamId)

if not holdsAssignment(streamId, token) then return superseded('another watcher or epoch has the stream') end

-- Ends the stream's problem. If it outlasted the grace period, reads were refused and resyncs passed the stream over,
-- so every key that uses the stream runs again.
local function clearProblem()
  if now - (redis.call('HGET', stream.state, 'problemAt') or now) >= GRACE_MS then resyncUsersOf(stream) end
  redis.call('HDEL', stream.state, 'problem', 'refused', 'problemAt')
end
