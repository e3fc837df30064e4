-- Runs before every script. It reads the time and the keyspace's `meta` hash, refuses data of another layout, and
-- works out whether Redis may have lost writes. The values of ../constants.ts are defined before it.
--
-- A script is given one key, `meta`, and derives the others from it. They all share its hash tag, so they are on the
-- same node of a Redis Cluster.

local meta = KEYS[1]
-- Starts every key of the keyspace.
local base = string.sub(meta, 1, -#'meta' - 1)

-- Every deadline is by Redis's clock, so the processes' own clocks need not agree. `now` is in milliseconds.
local seconds, micros = unpack(redis.call('TIME'))
local now = seconds * 1000 + math.floor(micros / 1000)
local nowMicros = seconds * 1000000 + micros

-- Sweeps set two flags: `paused` while that is the cluster's mode, and `shared` if other clusters use the same queues.
local layout, storedEpoch, storedReplication, opensAt, paused, heldUntil, shared =
  unpack(redis.call('HMGET', meta, 'layout', 'epoch', 'replication', 'opensAt', 'paused', 'heldUntil', 'shared'))
opensAt, heldUntil = tonumber(opensAt), tonumber(heldUntil) or 0

if layout and layout ~= tostring(LAYOUT_VERSION) then
  return redis.error_reply(OTHER_LAYOUT .. layout .. ', and this Longshore knows layout ' .. LAYOUT_VERSION ..
    ': upgrade it, or give it another --redis-prefix')
end

-- A failover changes the replication ID, and may have lost writes. Where an ACL denies INFO, only the loss of `meta`
-- itself is noticed.
local replicationInfo = redis.pcall('INFO', 'replication')
local replication = type(replicationInfo) == 'string' and string.match(replicationInfo, 'master_replid:(%x+)') or ''

-- Names a span of time in which Redis has lost no write. It is false from a possible loss until the next one begins.
local epoch = (replication == '' or storedReplication == '' or storedReplication == replication) and storedEpoch
-- Whether a watcher has begun the cluster. Until then, and once it is removed, no other script may add a key.
local known = layout ~= false
-- Whether runs may begin. A new epoch opens only when the locks of the last one must have run out.
local open = epoch and not paused and now >= opensAt
-- Whether the workers cannot reach the cluster. Runs may still begin, but no ticket is issued or repeated.
local onHold = now < heldUntil

-- Begins an epoch that opens after `waitMs`.
local function beginEpoch(id, waitMs)
  epoch, open = id, false
  redis.call('HSET', meta, 'layout', LAYOUT_VERSION, 'epoch', id, 'replication', replication, 'opensAt', now + waitMs)
end

-- The reply to a caller whose epoch, assignment or checkpoint is no longer the current one. It throws SupersededError.
local function superseded(reason) return redis.error_reply(SUPERSEDED .. reason) end

-- Lets the rest of the script write to a Redis that is out of memory. Redis checks its memory only at a script's first
-- write, and always allows HDEL, so this deletes nothing first. Use it only for bounded upkeep, and to free memory.
local function evenIfFull() redis.call('HDEL', meta, '') end

local taken = 0

-- Returns the script's next `count` arguments, or nils once all are taken.
local function take(count)
  taken = taken + count
  return unpack(ARGV, taken - count + 1, taken)
end

-- Iterates over the remaining arguments, `count` at a time.
local function takeEach(count) return take, count end

-- Returns the remaining arguments as a list.
local function takeAll()
  local all = {}
  for argument in takeEach(1) do all[#all + 1] = argument end
  return all
end
