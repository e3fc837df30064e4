-- The scheduler: how a key becomes pending, and how a worker hears of it. ../workqueue/workqueue.ts has the diagram of
-- a key's life. A key is idle if `lane.states` has no entry for it, and otherwise the entry is one of:
--
--   fresh SINCE CAUSE      pending: it has changed, and waits in its namespace's list
--   backlog SINCE CAUSE    pending: a resync wants it, and it waits in its namespace's other list
--   running TOKEN          it is locked, and a change makes it dirty
--   delayed                it waits for its backoff or its requeueAfter
--
-- A namespace is in a list's ring exactly while its part of that list has entries. Workers take keys from the
-- namespaces in turn (../workqueue/lua/dequeue.lua), so a flood in one holds up no other.
--
-- A script changes states with the functions below, and returns the result of `sendTickets`.
-- `now`, `epoch`, `known`, `open` and `onHold` come from prelude.lua.

--- @include cluster

local LISTS = { 'fresh', 'backlog' }
-- A dirty key stops collecting versions at this length, and then runs again whoever wrote them.
local MAX_VERSIONS_LENGTH = 4096
-- A key that has lost this many workers in a row may be what kills them, so it runs with no other beside it.
local DEATHS_TO_RUN_ALONE = 2

-- The lanes that are to get a ticket, each to the more urgent of its lists that call for one.
local owedTickets = {}
-- A place in a ring is a time in microseconds. It counts up, so that those who join in one script keep their order.
local lastPlace = nowMicros

-- Puts a namespace at the back of a list's ring.
local function joinRing(lane, list, namespace)
  lastPlace = lastPlace + 1
  redis.call('ZADD', ringOf(lane, list), lastPlace, namespace)
end

-- The more urgent of a lane's lists that have keys, or nil.
local function firstPendingList(lane)
  for _, list in ipairs(LISTS) do
    if redis.call('EXISTS', ringOf(lane, list)) == 1 then return list end
  end
end

-- Makes a key pending, whatever its state was. Only the first key of a namespace calls for a ticket, since the worker
-- that takes that one learns of the rest.
local function makePending(lane, key, list, cause)
  local namespace = namespaceOf(key)
  redis.call('HSET', lane.states, key, list .. ' ' .. nowText .. ' ' .. cause)
  if redis.call('RPUSH', pendingOf(lane, list, namespace), key) > 1 then return end
  joinRing(lane, list, namespace)
  if owedTickets[lane] ~= 'fresh' then owedTickets[lane] = list end
end

-- Makes a key delayed. The first sweep after `dueAt` makes it pending.
local function makeDelayed(lane, key, dueAt)
  redis.call('HSET', lane.states, key, 'delayed')
  redis.call('ZADD', lane.delayed, dueAt, key)
end

-- Whether every one of `versions` is among a run's `ownWrites`. Both are words with spaces between them. A change
-- without versions may be anyone's.
local function areOwnWrites(versions, ownWrites)
  for version in string.gmatch(versions, '%S+') do
    if not string.find(' ' .. ownWrites .. ' ', ' ' .. version .. ' ', 1, true) then return false end
  end
  return versions ~= ''
end

-- Notes a change to a running key. The run may yet turn out to have written it, so the versions are collected for
-- finish.lua to judge. One change without versions makes the key dirty for certain.
local function makeDirty(lane, key, list, cause, versions)
  local before = redis.call('HGET', lane.dirty, key)
  local reason = list .. ' ' .. cause .. ' '
  if before then
    local earlierReason, earlier = string.match(before, '^(%a+ %S+ )(.*)')
    -- A resync does not lower the priority of a change.
    if list == 'backlog' then reason = earlierReason end
    versions = versions and earlier ~= '' and #earlier < MAX_VERSIONS_LENGTH and earlier .. ' ' .. versions
  end
  redis.call('HSET', lane.dirty, key, reason .. (versions or ''))
end

-- Ensures that a run of the key begins after this moment, as `Add` does in client-go's workqueue. `versions` name the
-- writes behind the change, if all are known. A key is not run again for the writes of its own last run.
local function enqueue(lane, key, list, cause, versions)
  if not known then return end
  local written = versions and redis.call('HGET', lane.lastWrites, key)
  local lastRun = written and cjson.decode(written)
  if lastRun and lastRun.epoch == epoch and areOwnWrites(versions, lastRun.echoes) then return end

  local state = redis.call('HGET', lane.states, key)
  local phase = state and string.match(state, '^%a+')
  if phase == 'running' then return makeDirty(lane, key, list, cause, versions) end
  if phase == 'fresh' or phase == list then return end
  if phase == 'delayed' then redis.call('ZREM', lane.delayed, key) end
  -- A key that moves from `backlog` to `fresh` leaves its old entry behind, which dequeue.lua passes over.
  makePending(lane, key, list, cause)
end

-- Publishes a ticket to the worker that has been idle in the lane the longest. Returns whether it is known to have
-- arrived, which on a Redis Cluster it is only if that worker listens on this node.
local function publishTicket(lane, list)
  local inbox = redis.call('ZPOPMIN', lane.idleWorkers)[1]
  if not inbox then return false end
  local receivers = redis.pcall('PUBLISH', inbox, table.concat({ lane.controller, list, base:match('{(.*)}') }, ' '))
  return type(receivers) == 'number' and receivers > 0
end

-- Sends the tickets that are owed to idle workers. Returns `{ controller, list }` for each of the rest, which the
-- caller sends as BullMQ jobs. If they are `forCaller`, it returns them all.
local function sendTickets(forCaller)
  local unsent = {}
  for lane, list in pairs(open and not onHold and owedTickets or {}) do
    if forCaller or not publishTicket(lane, list) then unsent[#unsent + 1] = { lane.controller, list } end
  end
  return unsent
end
