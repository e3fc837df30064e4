-- Reads a shared result.
--
-- Input:  name
-- Output: the result, or nil

--- @include leases

local name = take(1)

return redis.call('GET', leaseOf(name).result)
