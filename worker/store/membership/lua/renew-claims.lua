-- Claims clusters for a watcher's view of the fleet.
--
-- Input:  `VIEW CLUSTER` for each
-- Output: now, and claim, renewedAt for each older claim

--- @include membership

for claim in takeEach(1) do redis.call('ZADD', claimsKey, now, claim) end
return { now, redis.call('ZRANGEBYSCORE', claimsKey, '-inf', now - 1, 'WITHSCORES') }
