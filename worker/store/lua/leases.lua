-- Leases: counting semaphores across the whole pool, whose waiters hold no worker.
--
-- A key that finds a lease full ends its run and joins its cluster's line, in which namespaces alternate. The clusters
-- take turns in a ring. When there is room, the next waiter gets a turn, which saves that room for it, and a call,
-- which stays until a worker has delivered it by enqueueing the key. A waiter is written `CLUSTER KEY`.
--
-- A shared result is stored under the name of the lease that guards its computation, and admits every waiter at once.

-- How long room is saved for a key that has been called.
local TURN_MS = 5000
-- For this long after its turn has run out, a key still goes before the others that have a turn. Otherwise keys that
-- are all slow to run would each find the room saved for the next, and none would get the lease.
local LATE_MS = 600000
-- How often a lease with waiters is checked for holders and turns that have run out.
local CHECK_MS = 500
-- A call that no worker has delivered by then is given to another.
local CALL_AGAIN_MS = 2000
-- These two bound the work of one script.
local MAX_CALLS = 200
local MAX_CHECKS = 20

local contendedKey = base .. 'leases:contended' -- The leases with waiters, by when each is next checked.
local limitsKey = base .. 'leases:limits' -- Those leases, to their limits.
local callsKey = base .. 'leases:calls' -- Each `LEASE CLUSTER KEY` yet to be delivered, by when it is handed out.
local holdsKey = base .. 'leases:holds' -- Every holder's id, by when it runs out.

-- A place in a ring is a time in microseconds. It counts up, so that those who join in one script keep their order.
local lastPlace = nowMicros

-- The Redis keys that list a controller's shared results: by when each expires, and with their sizes.
local function resultsOf(controller)
  local prefix = base .. 'results:' .. controller
  return prefix .. ':ends', prefix .. ':sizes'
end

-- The Redis keys of a lease, whose name is `CONTROLLER:DIGEST`.
local function leaseOf(name)
  local prefix = base .. 'lease:' .. name .. ':'
  return {
    name = name,
    prefix = prefix,
    holders = prefix .. 'holders', -- The holders' ids, by when each runs out.
    turns = prefix .. 'turns', -- The waiters that room is saved for, by when each runs out.
    ring = prefix .. 'ring', -- The clusters with waiters, in the order of their turns.
    result = base .. 'result:' .. name, -- The shared result, which expires by itself.
  }
end

-- A cluster's waiting keys, by round. A namespace has one key in each round, which is how namespaces alternate.
local function lineOf(lease, cluster) return lease.prefix .. 'line:' .. cluster end

-- The last round in which each namespace has a key in that line.
local function roundsOf(lease, cluster) return lease.prefix .. 'rounds:' .. cluster end

-- Returns a waiter's cluster and key.
local function parseWaiter(waiter) return string.match(waiter, '^(%S+) (.*)') end

-- Puts a member in a sorted set for `ms`, and removes the members that ran out more than `lingerMs` ago.
local function keepFor(set, member, ms, lingerMs)
  lingerMs = lingerMs or 1
  redis.call('ZREMRANGEBYSCORE', set, '-inf', now - lingerMs)
  redis.call('ZADD', set, now + ms, member)
  redis.call('PEXPIRE', set, ms + lingerMs)
end

-- How many members of such a set have not run out.
local function countCurrent(set) return redis.call('ZCOUNT', set, now, '+inf') end

-- Whether a holder's leases have not run out.
local function isHolding(id) return (tonumber(redis.call('ZSCORE', holdsKey, id)) or 0) >= now end

-- Puts a cluster at the back of a lease's ring, unless it has a place there.
local function joinRing(lease, cluster)
  lastPlace = lastPlace + 1
  redis.call('ZADD', lease.ring, 'NX', lastPlace, cluster)
end

-- Puts a waiter in its cluster's line, in its namespace's next round, unless it has a place there.
local function joinLine(lease, limit, waiter, atFront)
  local cluster, key = parseWaiter(waiter)
  local line, rounds = lineOf(lease, cluster), roundsOf(lease, cluster)
  if not redis.call('ZSCORE', line, key) then
    local namespace = string.match(key, '^[^/]*')
    local first = tonumber(redis.call('ZRANGE', line, 0, 0, 'WITHSCORES')[2]) or 0
    local round = math.max(first, tonumber(redis.call('HGET', rounds, namespace)) or 0) + 1
    if not atFront then redis.call('HSET', rounds, namespace, round) end
    redis.call('ZADD', line, atFront and first - 1 or round, key)
  end
  joinRing(lease, cluster)
  redis.call('HSET', limitsKey, lease.name, limit)
  redis.call('ZADD', contendedKey, 'NX', now + CHECK_MS, lease.name)
end

-- Takes a key out of its cluster's line. Returns whether others are left in it.
local function leaveLine(lease, cluster, key)
  local line = lineOf(lease, cluster)
  redis.call('ZREM', line, key)
  if redis.call('EXISTS', line) == 1 then return true end
  redis.call('DEL', roundsOf(lease, cluster))
  redis.call('ZREM', lease.ring, cluster)
end

-- Ends a waiter's call, so that it is not handed out again.
local function endCall(lease, waiter) redis.call('ZREM', callsKey, lease.name .. ' ' .. waiter) end

-- Ends a waiter's call and its turn. Returns whether it had a turn.
local function endTurn(lease, waiter)
  endCall(lease, waiter)
  return redis.call('ZREM', lease.turns, waiter) == 1
end

-- Calls as many waiters as there is room for, or all of them if the result that they wait for is there.
local function admit(lease)
  local limit = tonumber(redis.call('HGET', limitsKey, lease.name))
  if not limit then return redis.call('ZREM', contendedKey, lease.name) end
  local hasResult = redis.call('EXISTS', lease.result) == 1
  -- A new epoch grants nothing until the last one's leases must have run out.
  local room = open and limit - countCurrent(lease.holders) - countCurrent(lease.turns) or 0
  for _ = 1, hasResult and MAX_CALLS or math.min(room, MAX_CALLS) do
    local cluster = redis.call('ZPOPMIN', lease.ring)[1]
    if not cluster then break end
    local key = redis.call('ZRANGE', lineOf(lease, cluster), 0, 0)[1]
    if leaveLine(lease, cluster, key) then joinRing(lease, cluster) end
    if not hasResult then keepFor(lease.turns, cluster .. ' ' .. key, TURN_MS, LATE_MS) end
    redis.call('ZADD', callsKey, now, lease.name .. ' ' .. cluster .. ' ' .. key)
  end
  if redis.call('EXISTS', lease.ring) == 1 then
    redis.call('ZADD', contendedKey, hasResult and now or now + CHECK_MS, lease.name)
  else
    redis.call('ZREM', contendedKey, lease.name)
    redis.call('HDEL', limitsKey, lease.name)
  end
end

-- Checks the leases that are due, so that no process has to own that job. Returns `{ calls, isContended }`: the calls
-- that the caller must deliver, and 1 while any key waits.
local function upkeep()
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', contendedKey, '-inf', now, 'LIMIT', 0, MAX_CHECKS)) do
    admit(leaseOf(name))
  end
  local calls = redis.call('ZRANGEBYSCORE', callsKey, '-inf', now, 'LIMIT', 0, MAX_CALLS)
  for _, call in ipairs(calls) do redis.call('ZADD', callsKey, now + CALL_AGAIN_MS, call) end
  return { calls, math.min(1, redis.call('EXISTS', contendedKey, callsKey)) }
end
