-- Tells whether a holder still has its leases.
--
-- Input:  holder
-- Output: 1 or 0, or -1 just after a loss of data, when a live holder may have yet to renew

--- @include leases

local holder = take(1)

return isHolding(holder) and 1 or open and 0 or -1
