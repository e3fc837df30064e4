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
-- Lua is slow to turn a number into text, so a script that needs this for many keys has it at hand.
local nowText = string.format('%d', now)

-- Sweeps store the cluster's registration, and set the flag `paused` while that is its mode.
-- `overQuota` says why the cluster is stopped, and `retryAt` when it is listed again: see ../quota/lua/resume.lua.
local layout, storedEpoch, storedReplication, opensAt, paused, heldUntil, storedRegistration, overQuota, retryAt =
  unpack(redis.call('HMGET', meta, 'layout', 'epoch', 'replication', 'opensAt', 'paused', 'heldUntil', 'registration',
    'overQuota', 'retryAt'))
opensAt, heldUntil = tonumber(opensAt), tonumber(heldUntil) or 0

-- Data of the old layout counts as never begun, so a watcher takes it over by beginning an epoch. From then on the old
-- release's scripts refuse it, and its workers' locks run out before the epoch opens.
local isOldLayout = layout == tostring(OLD_LAYOUT_VERSION)
if isOldLayout then layout, storedEpoch = false, false end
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
local open = epoch and not paused and not overQuota and now >= opensAt
-- Whether the workers cannot reach the cluster. Runs may still begin, but no ticket is sent.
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

-- Calls a command on one key with a list of further arguments, and returns the replies as one list if they are lists.
-- It makes no call for an empty list, and several for a long one, since Lua can pass only a few thousand arguments.
local function callForAll(command, key, arguments)
  local replies = {}
  for first = 1, #arguments, 1000 do
    local reply = redis.call(command, key, unpack(arguments, first, math.min(first + 999, #arguments)))
    if #arguments <= 1000 then return reply end
    for _, item in ipairs(type(reply) == 'table' and reply or {}) do replies[#replies + 1] = item end
  end
  return replies
end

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
