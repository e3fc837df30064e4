-- Finds a page of the keyspace's Redis keys. As a script, the SCAN reaches the right node of a Redis Cluster.
--
-- Input:  cursor, pattern
-- Output: the next cursor, and the keys

local cursor, pattern = take(2)

return redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 2000)
