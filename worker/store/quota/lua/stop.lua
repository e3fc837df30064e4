-- Stops a cluster that is over its quota. Its mirrors are discarded, since a part of one is of no use, and its watchers
-- lose their assignments. resume.lua takes it from there.
--
-- Input:  problem
--         terms   a digest of what the decision rested on
--         then the controllers
-- Output: 1, or 0 if it is stopped already

--- @include history

-- Each try lists the cluster up to its quota, so one that stays too large is tried ever more rarely.
local FIRST_BACKOFF_MS, MOST_BACKOFF_MS = 5000, 300000

local problem, terms = take(2)

if not known or retryAt then return 0 end
evenIfFull()
local lastAt, lastBackoffMs = unpack(redis.call('HMGET', usageKey, 'stoppedAt', 'backoffMs'))
local isRepeated = lastAt and now - lastAt < 3 * MOST_BACKOFF_MS
local backoffMs = isRepeated and math.min(2 * lastBackoffMs, MOST_BACKOFF_MS) or FIRST_BACKOFF_MS
redis.call('HSET', usageKey, 'stoppedAt', now, 'backoffMs', backoffMs, 'terms', terms)
redis.call('HSET', meta, 'overQuota', problem, 'retryAt', now + backoffMs)

for _, id in ipairs(redis.call('ZRANGE', streamsKey, 0, -1)) do discardMirror(streamOf(id)) end
redis.call('UNLINK', streamsKey, holdersKey)
redis.call('HDEL', usageKey, 'measured')
for controller in takeEach(1) do
  local lane = laneOf(controller)
  redis.call('UNLINK', lane.runs)
  for sort in pairs(KEYS_PER_SORT) do redis.call('UNLINK', runOrderOf(lane, sort)) end
end
return 1
