-- Takes all of some leases or none, unless a result is stored under the first one's name.
--
-- Input:  holder    a new id
--         waiter
--         mayWait   1 to join the line of the lease that is full
--         then name, limit for each lease
-- Output: `held` and the epoch, `busy` and the full lease's name, or `ready` and the result
--         the reply of `upkeep`

--- @include leases

local holder, waiter, mayWait = take(3)
local leases, limits = {}, {}
for name, limit in takeEach(2) do
  leases[#leases + 1] = leaseOf(name)
  limits[name] = limit
end

local result = redis.call('GET', leases[1].result)
if result then return { 'ready', result, upkeep() } end

-- Those who wait already are admitted first, under the limit that was asked for last.
local hasTurn = false
for _, lease in ipairs(leases) do
  if redis.call('HEXISTS', limitsKey, lease.name) == 1 then
    redis.call('HSET', limitsKey, lease.name, limits[lease.name])
  end
  admit(lease)
  hasTurn = hasTurn or redis.call('ZSCORE', lease.turns, waiter)
end
for _, lease in ipairs(leases) do
  local limit = tonumber(limits[lease.name])
  -- A key with a turn at one lease ignores others' turns at the rest. Otherwise two keys that need the same two leases
  -- could each have a turn at one, and block each other.
  if not open or countCurrent(lease.holders) + (hasTurn and 0 or countCurrent(lease.turns)) >= limit then
    if mayWait == '1' then joinLine(lease, limit, waiter, endTurn(lease, waiter)) end
    return { 'busy', lease.name, upkeep() }
  end
end
for _, lease in ipairs(leases) do
  endTurn(lease, waiter)
  keepFor(lease.holders, holder, LOCK_MS)
end
keepFor(holdsKey, holder, LOCK_MS)
return { 'held', epoch, upkeep() }
