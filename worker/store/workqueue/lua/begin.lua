-- Trades tickets for their keys' locks: queued -> running. It also reads what each run starts from, which spares the
-- run a round trip.
--
-- Input:  for each ticket:
--           token       the lock's new token
--           controller, key, ticket
--           streamIds   the streams in which to read the object with the key's name, with spaces between them
-- Output: for each ticket, 0 if it is stale or no run may begin, or else:
--           epoch, waitedMs, cause
--           objects      for each stream the JSON, empty if there is no such object, or 0 if it is not synced
--           lastWrites   the last run's, if the mirror does not show them all yet, or empty
--           carried, failure

--- @include scheduler
--- @include expectations
--- @include synced

local function begin(token, lane, key, ticket, streamIds)
  local since, cause, class, currentTicket = readQueued(lane, key)
  if not open or ticket ~= currentTicket then return 0 end
  redis.call('HSET', lane.states, key, 'running ' .. token)
  redis.call('ZADD', lane.locks, now + LOCK_MS, key)
  releaseTicket(lane, key, class)

  local lastWrites = redis.call('HGET', lane.lastWrites, key)
  local lastRun = lastWrites and cjson.decode(lastWrites)
  local isMirrorBehind = lastRun and lastRun.epoch == epoch and not areAllMet(lastRun.writes)
  local objects = {}
  for id in string.gmatch(streamIds, '%S+') do
    local stream = streamOf(id)
    objects[#objects + 1] = whyUnsynced(stream) and 0 or redis.call('HGET', stream.objects, key) or ''
  end
  return {
    epoch, now - since, cause, objects,
    isMirrorBehind and lastWrites or '',
    redis.call('HGET', lane.carried, key) or '',
    redis.call('HGET', lane.failures, key) or '',
  }
end

local replies = {}
for token, controller, key, ticket, streamIds in takeEach(5) do
  replies[#replies + 1] = begin(token, laneOf(controller), key, ticket, streamIds)
end
return replies
