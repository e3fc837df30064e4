-- Puts the cluster on hold, which keeps its tickets out of the queues that it shares with other clusters.
--
-- Input:  holdMs   0 ends a hold
-- Output: none

local holdMs = take(1)

if known then redis.call('HSET', meta, 'heldUntil', now + holdMs) end
