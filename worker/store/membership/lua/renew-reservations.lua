-- Reserves clusters for a watcher's view of the fleet.
--
-- Input:  `VIEW CLUSTER` for each
-- Output: now, and reservation, renewedAt for each older reservation

--- @include membership

for reservation in takeEach(1) do redis.call('ZADD', reservationsKey, now, reservation) end
return { now, redis.call('ZRANGEBYSCORE', reservationsKey, '-inf', now - 1, 'WITHSCORES') }
