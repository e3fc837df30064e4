-- Puts the cluster on hold, during which no ticket calls a worker to it.
--
-- Input:  holdMs   0 ends a hold
-- Output: none

local holdMs = take(1)

if known then redis.call('HSET', meta, 'heldUntil', now + holdMs) end
