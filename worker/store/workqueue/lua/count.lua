-- Counts the keys of lanes, in a time that does not grow with their number.
--
-- Input:  the controllers
-- Output: 1 if there is an epoch, else 0
--         heldMs   for how much longer the cluster is on hold
--         for each lane: notIdle, queued, running, delayed, failing, overdue, isResyncing, hasWithheld, isMixed, and
--         how long the next of its queued keys has waited

--- @include scheduler

local counts = {}
for controller in takeEach(1) do
  local lane = laneOf(controller)
  local wanted, done, workers, observed =
    unpack(redis.call('HMGET', lane.resync, 'wanted', 'done', 'workers', 'observed'))
  local firstQueued = redis.call('ZRANGE', lane.ticketed, 0, 0)[1]
  local since = firstQueued and readQueued(lane, firstQueued)
  counts[#counts + 1] = {
    redis.call('HLEN', lane.states),
    redis.call('ZCARD', lane.ticketed),
    redis.call('ZCARD', lane.locks),
    redis.call('ZCARD', lane.delayed),
    redis.call('HLEN', lane.failures),
    redis.call('ZCOUNT', lane.delayed, '-inf', now) + redis.call('ZCOUNT', lane.locks, '-inf', now),
    (not wanted or wanted ~= done or workers == 'mixed') and 1 or 0,
    observed and 1 or 0,
    workers == 'mixed' and 1 or 0,
    since and now - since or 0,
  }
end
return { epoch and 1 or 0, onHold and heldUntil - now or 0, counts }
