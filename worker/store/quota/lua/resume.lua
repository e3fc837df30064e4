-- Moves a stopped cluster on. It keeps its problem while it is listed again, so one that is still too large never reads
-- as synced in between.
--
--   waiting   `retryAt` is set, until that time or until the terms are others
--   listing   until each stream is listed, is refused, or still fails after the grace period
--
-- Input:  terms, then the ids of its streams
-- Output: the milliseconds that it has yet to wait, or 0

--- @include synced

local terms = take(1)

if retryAt and now < tonumber(retryAt) and redis.call('HGET', usageKey, 'terms') == terms then return retryAt - now end
redis.call('HDEL', meta, 'retryAt')
local stoppedAt, backoffMs = unpack(redis.call('HMGET', usageKey, 'stoppedAt', 'backoffMs'))
local isLate = now > (stoppedAt or 0) + (backoffMs or 0) + GRACE_MS
for id in takeEach(1) do
  local synced, problem, refused = unpack(redis.call('HMGET', streamOf(id).state, 'synced', 'problem', 'refused'))
  if not ((epoch and synced == epoch) or refused == '1' or (problem and isLate)) then return 0 end
end
redis.call('HDEL', meta, 'overQuota')
return 0
