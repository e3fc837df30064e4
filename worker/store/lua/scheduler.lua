-- The scheduler: how a key becomes pending, and which pending key gets the next ticket.
-- ../workqueue/workqueue.ts has the diagram of a key's life. A key is idle if `lane.states` has no entry for it, and
-- otherwise the entry is one of:
--
--   fresh SINCE CAUSE                  pending: it has changed, and waits in its namespace's list
--   backlog SINCE CAUSE                pending: a resync wants it, and it waits in its namespace's other list
--   queued SINCE CAUSE CLASS TICKET    it has a ticket, which is or is about to be a BullMQ job
--   running TOKEN                      it is locked, and a change makes it dirty
--   delayed                            it waits for its backoff or its requeueAfter
--
-- BullMQ is first come, first served, so fairness is decided here, by keeping its queues short. A lane has only so
-- many tickets out, and a namespace only so many of those. Namespaces take turns at the room that is left, in a ring.
--
-- A script changes states with the functions below, and ends with `dispatchTouched`, whose tickets it returns.
-- `now`, `epoch`, `known`, `open`, `onHold` and `shared` come from prelude.lua.

--- @include cluster

-- The classes of ticket, in the order in which they are served. `list` is where a class takes its keys from, and
-- `queue` where its jobs go. The rest limit the tickets that are out. `ifShared` replaces `perLane` where other
-- clusters use the same queues, so that one cluster's flood stays a short wait for the others.
local CLASSES = {
  -- The first few changes of a namespace pass every flood and resync, in a queue of their own.
  { name = 'express', list = 'fresh', queue = 'express', perNamespace = 8, perLane = 128, ifShared = 16 },
  { name = 'bulk', list = 'fresh', queue = 'bulk', perNamespace = 128, perLane = 512, ifShared = 128 },
  { name = 'backlog', list = 'backlog', queue = 'bulk', perNamespace = 32, perLane = 128, ifShared = 32 },
}
local CLASS_BY_NAME = { express = CLASSES[1], bulk = CLASSES[2], backlog = CLASSES[3] }

-- A new ticket that no worker has taken by then is repeated by a sweep, in case its job was lost.
local FIRST_REPEAT_MS = 1000
-- A namespace rejoins the ring once its tickets are down to this share of its limit, so the next go out as one batch.
local REFILL_AT = 0.75
-- Bounds the work of one dispatch for one class, since Redis runs one script at a time.
local MAX_TURNS = 2000
-- A place in a ring that lies further ahead than this belongs to a deferred namespace.
local DEFERRED_AFTER_MICROS = 100000
-- A dirty key stops collecting versions at this length, and then runs again whoever wrote them.
local MAX_VERSIONS_LENGTH = 4096
-- A key that has lost this many workers in a row may be what kills them, so it runs with no other beside it.
local DEATHS_TO_RUN_ALONE = 2

-- The tickets that this script has issued, each `{ controller, queue, id, key, isBacklog, runsAlone }`.
local tickets = {}
-- By controller, the lanes in which this script may have made a key pending or made room.
local touched = {}
-- A place in a ring is a time in microseconds. It counts up, so that those who join in one script keep their order.
local lastPlace = nowMicros

-- Returns `since, cause, class, ticket` of a queued key's state, and nil for any other state.
local function parseQueued(state)
  local since, cause, className, ticket = string.match(state or '', '^queued (%d+) (%S+) (%a+) (%S+)')
  return since, cause, CLASS_BY_NAME[className], ticket
end

-- Reads a key's state, and returns what `parseQueued` makes of it.
local function readQueued(lane, key) return parseQueued(redis.call('HGET', lane.states, key)) end

-- Puts a namespace at the back of a class's ring, unless it has a place there.
local function joinRing(lane, class, namespace)
  lastPlace = lastPlace + 1
  redis.call('ZADD', ringOf(lane, class.name), 'NX', lastPlace, namespace)
end

-- Puts a namespace in the ring of every class that takes keys from `list`.
local function joinRings(lane, list, namespace)
  for _, class in ipairs(CLASSES) do
    if class.list == list then joinRing(lane, class, namespace) end
  end
end

-- Makes a key pending, whatever its state was. `since` keeps the waiting time of a key that was pending before.
local function makePending(lane, key, list, cause, since)
  local namespace = namespaceOf(key)
  redis.call('HSET', lane.states, key, list .. ' ' .. (since or now) .. ' ' .. cause)
  if redis.call('RPUSH', pendingOf(lane, list, namespace), key) == 1 then joinRings(lane, list, namespace) end
end

-- Makes a key delayed. The first sweep after `dueAt` makes it pending.
local function makeDelayed(lane, key, dueAt)
  redis.call('HSET', lane.states, key, 'delayed')
  redis.call('ZADD', lane.delayed, dueAt, key)
end

-- Changes a count of tickets, and returns it. A count of zero is removed, so an idle lane stores nothing.
local function addLoad(lane, field, amount)
  local count = redis.call('HINCRBY', lane.load, field, amount)
  if count == 0 then redis.call('HDEL', lane.load, field) end
  return count
end

-- Frees the room that a queued key's ticket took. The caller gives the key its next state, which voids the ticket.
local function releaseTicket(lane, key, class)
  local namespace = namespaceOf(key)
  redis.call('ZREM', lane.ticketed, key)
  addLoad(lane, class.name, -1)
  if addLoad(lane, class.name .. ':' .. namespace, -1) <= class.perNamespace * REFILL_AT
    and redis.call('EXISTS', pendingOf(lane, class.list, namespace)) == 1 then
    joinRings(lane, class.list, namespace)
  end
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

  touched[lane.controller] = lane
  local state = redis.call('HGET', lane.states, key) or ''
  local phase = string.match(state, '^%a*')
  if phase == 'running' then return makeDirty(lane, key, list, cause, versions) end
  if phase == 'delayed' then
    redis.call('ZREM', lane.delayed, key)
  elseif phase == 'queued' then
    -- The ticket will do, unless it is a resync's and the key has now changed.
    local _, _, class = parseQueued(state)
    if list == 'backlog' or class.list ~= 'backlog' then return end
    releaseTicket(lane, key, class)
  elseif phase == 'fresh' or phase == list then
    return
  end
  -- A key that moves from `backlog` to `fresh` leaves its old entry behind, which `issueNext` passes over.
  makePending(lane, key, list, cause)
end

-- Adds a queued key's ticket to the script's reply, and has a sweep repeat it after `repeatMs`.
local function sendTicket(lane, key, class, id, repeatMs)
  redis.call('ZADD', lane.ticketed, now + repeatMs, key)
  local deaths = tonumber(redis.call('HGET', lane.deaths, key)) or 0
  local isBacklog, runsAlone = class.list == 'backlog', deaths >= DEATHS_TO_RUN_ALONE
  tickets[#tickets + 1] = { lane.controller, class.queue, id, key, isBacklog and 1 or 0, runsAlone and 1 or 0 }
end

-- Gives a namespace's oldest pending key a ticket. Returns false if the list was empty or its first entry stale.
local function issueNext(lane, class, namespace, ticketPrefix)
  local pending = pendingOf(lane, class.list, namespace)
  local key = redis.call('LPOP', pending)
  if not key then return false end
  if redis.call('EXISTS', pending) == 1 then joinRing(lane, class, namespace) end
  local sinceAndCause = string.match(redis.call('HGET', lane.states, key) or '', '^' .. class.list .. ' (.+)')
  if not sinceAndCause then return false end
  local id = ticketPrefix .. '-' .. #tickets
  redis.call('HSET', lane.states, key, 'queued ' .. sinceAndCause .. ' ' .. class.name .. ' ' .. id)
  addLoad(lane, class.name, 1)
  addLoad(lane, class.name .. ':' .. namespace, 1)
  sendTicket(lane, key, class, id, FIRST_REPEAT_MS)
  return true
end

-- Takes the namespace whose turn it is out of a ring. Returns nil if there is none, or all are deferred.
local function nextInRing(ring)
  local namespace, place = unpack(redis.call('ZPOPMIN', ring))
  if not namespace or tonumber(place) < lastPlace + DEFERRED_AFTER_MICROS then return namespace end
  redis.call('ZADD', ring, place, namespace)
end

-- Whether a namespace may have another ticket of a class. One with `bulk` tickets out is flooding, and gets no
-- `express` ticket, since it would take that queue from the quiet namespaces.
local function hasRoom(lane, class, namespace)
  local out, outInBulk = unpack(redis.call('HMGET', lane.load, class.name .. ':' .. namespace, 'bulk:' .. namespace))
  return not (class.name == 'express' and outInBulk) and (tonumber(out) or 0) < class.perNamespace
end

-- Issues tickets while a lane has room, one for each namespace in turn. A namespace without room drops out of the ring,
-- and `releaseTicket` brings it back. `ticketPrefix` is unique to this call of the script, and starts each ticket's id.
local function dispatch(lane, ticketPrefix)
  if onHold or not open then return end
  for _, class in ipairs(CLASSES) do
    local ring = ringOf(lane, class.name)
    if redis.call('EXISTS', ring) == 1 then
      local out = tonumber(redis.call('HGET', lane.load, class.name)) or 0
      local room = (shared and class.ifShared or class.perLane) - out
      for _ = 1, MAX_TURNS do
        local namespace = room > 0 and nextInRing(ring)
        if not namespace then break end
        if hasRoom(lane, class, namespace) and issueNext(lane, class, namespace, ticketPrefix) then room = room - 1 end
      end
    end
  end
end

-- Dispatches every lane that the script has touched, and returns all of the script's tickets.
local function dispatchTouched(ticketPrefix)
  for _, lane in pairs(touched) do dispatch(lane, ticketPrefix) end
  return tickets
end
