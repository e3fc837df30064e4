-- Frees leases and calls the next waiters. A holder that has not lost them may store a result under the first one.
--
-- Input:  holder, grantEpoch
--         result     or empty
--         size       the bytes that it counts for
--         ttlMs
--         maxBytes   for all the results of its controller
--         then the leases' names
-- Output: the reply of `upkeep`

--- @include leases

-- Bounds the work of one script.
local MAX_EXPIRED = 100

local holder, grantEpoch, result, size, ttlMs, maxBytes = take(6)
local names = takeAll()

-- Stores the result. It makes room by forgetting the controller's results that expire soonest.
local function storeResult(lease)
  local ends, sizes = resultsOf(string.match(lease.name, '^[^:]+'))
  local function forget(name)
    redis.call('DEL', leaseOf(name).result)
    redis.call('ZREM', ends, name)
    local itsSize = redis.call('HGET', sizes, name)
    redis.call('HINCRBY', sizes, 'total', itsSize and '-' .. itsSize or 0)
    redis.call('HDEL', sizes, name)
  end

  forget(lease.name)
  -- A result expires by itself, but its size stays in the total until it is forgotten here.
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now - 1, 'LIMIT', 0, MAX_EXPIRED)) do forget(name) end
  while redis.call('HGET', sizes, 'total') + size > tonumber(maxBytes) do
    local soonest = redis.call('ZRANGE', ends, 0, 0)[1]
    if not soonest then break end
    forget(soonest)
  end
  redis.call('SET', lease.result, result, 'PX', tonumber(ttlMs))
  redis.call('ZADD', ends, now + ttlMs, lease.name)
  redis.call('HSET', sizes, lease.name, size)
  redis.call('HINCRBY', sizes, 'total', size)
  local lastEnd = redis.call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2]
  redis.call('PEXPIREAT', ends, lastEnd)
  redis.call('PEXPIREAT', sizes, lastEnd)
end

if result ~= '' and epoch == grantEpoch and isHolding(holder) then storeResult(leaseOf(names[1])) end
redis.call('ZREM', holdsKey, holder)
for _, name in ipairs(names) do
  local lease = leaseOf(name)
  redis.call('ZREM', lease.holders, holder)
  admit(lease)
end
return upkeep()
