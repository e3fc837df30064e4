-- A worker's one round trip to a lane. It ends the runs that the worker has finished, locks the next keys for it
-- (pending -> running), and reads what their runs start from. One that leaves the lane empty and
-- has room for more is noted as idle, and gets a later ticket in its inbox.
--
-- Input:  controller
--         token          of the new locks
--         registration   `MODE DIGEST` as the worker knows it, or empty if it cannot be out of date
--         inbox          the worker's channel, or empty
--         capacity       how many runs it could start
--         count          the most keys to take
--         backlogFirst   how many of those go to a resync although changes wait
--         perNamespace   the most runs that the worker may have in a namespace
--         namespaces     those that it works in, with a space on either side of each, or empty for all
--         streamIds      where to read the object with each key's name. One that ends in `@` lacks the namespace
--         counts         JSON of what the finished runs add to the cluster's activity, or empty
--         the number of namespaces in which it has runs, then namespace, runs for each
--         the number of finished runs, then key, token, ending for each. An ending is JSON (see finish.lua), or empty
--         then controller, key, cause for each key that those runs enqueue
-- Output: epoch, or 0 if no key was taken because the stored registration is another
--         the tickets of other lanes that are to be sent as jobs
--         1 if any key is left pending, else 0
--         how many namespaces, of the next few, still have keys that the worker may run: with changes, and in all
--         for each key that is locked:
--           key, waitedMs, cause, 1 if it must run alone
--           lastWrites   the last run's, if the mirror does not show them all yet, or empty
--           carried, failure
--           then for each stream the JSON, empty if there is no such object, or 0 if it is not synced or did not fit

--- @include finish
--- @include expectations
--- @include synced

-- How many namespaces are looked at beyond those that are needed, to tell the worker how many wait.
local LOOK_AHEAD = 16
-- Bounds what workers that have gone can leave in `lane.idleWorkers`.
local MAX_IDLE_WORKERS = 64

local function takeNumber() return tonumber((take(1))) end

local controller, token, registration, inbox = take(4)
local capacity, count, backlogFirst, perNamespace = takeNumber(), takeNumber(), takeNumber(), takeNumber()
local namespaces, streamIds, counts = take(3)
local lane = laneOf(controller)

-- The cluster was removed, or Redis was emptied. Should it be watched again, every key runs.
if not known then return { '', {}, 0, 0, 0, {} } end

-- A Redis that is out of memory refuses this write, which changes nothing. Runs may then end, but none begins.
local isFull = redis.pcall('HSETNX', meta, 'layout', LAYOUT_VERSION) ~= 0
if isFull then evenIfFull() end

local running, busyNamespaces = {}, takeNumber()
for _ = 1, busyNamespaces do
  local namespace, runs = take(2)
  running[namespace] = tonumber(runs)
end

local finished = {}
for i = 1, take(1) do
  local key, itsToken, ending = take(3)
  finished[i] = { key = key, token = itsToken, ending = ending == '' and {} or cjson.decode(ending) }
end
if #finished > 0 then finishRuns(lane, finished) end
if counts ~= '' then recordActivity(0, cjson.decode(counts)) end
for target, key, cause in takeEach(3) do enqueue(laneOf(target), key, 'fresh', cause) end
-- The reply tells this worker what its own lane has. If no run may begin, the sweep that ends that sends a ticket.
owedTickets[lane] = nil

if isFull or not open then return { epoch or '', sendTickets(), 0, 0, 0, {} } end
if registration ~= '' and storedRegistration and string.match(storedRegistration, ' (.*)') ~= registration then
  return { 0, sendTickets(), 0, 0, 0, {} }
end

-- Taking keys.

-- How many more runs the worker could have in a namespace when it asked.
local function roomIn(namespace)
  local isOutside = namespaces ~= '' and namespace ~= '' and not namespaces:find(' ' .. namespace .. ' ', 1, true)
  return isOutside and 0 or perNamespace - (running[namespace] or 0)
end

-- By list, the first namespaces of its ring. One that runs out of keys is replaced by false.
local turns, lastTurn = {}, namespaces == '' and busyNamespaces + count + LOOK_AHEAD or -1
for _, list in ipairs(LISTS) do turns[list] = redis.call('ZRANGE', ringOf(lane, list), 0, lastTurn) end

local keys, states, isTaken, takenIn = {}, {}, {}, {}

-- Takes up to `most` keys of a namespace, which then goes to the back of the ring. Returns whether it has more.
local function takeFromNamespace(list, namespace, most)
  local pending = pendingOf(lane, list, namespace)
  local popped = redis.call('LPOP', pending, most) or {}
  for i, state in ipairs(callForAll('HMGET', lane.states, popped)) do
    local key = popped[i]
    if state and string.sub(state, 1, #list) == list and not isTaken[key] then
      keys[#keys + 1], states[#keys + 1], isTaken[key] = key, state, true
      takenIn[namespace] = (takenIn[namespace] or 0) + 1
    end
  end
  local hasMore = #popped == most and redis.call('EXISTS', pending) == 1
  if hasMore then joinRing(lane, list, namespace) else redis.call('ZREM', ringOf(lane, list), namespace) end
  return hasMore
end

-- Takes keys from a list until there are `total`. Changes are shared evenly among the namespaces. In a resync nobody
-- waits, so a namespace's turn is a whole batch, which takes fewer commands.
local function takeFromList(list, total)
  for i, namespace in ipairs(turns[list]) do
    if #keys >= total then return end
    local sharers = list == 'fresh' and #turns[list] - i + 1 or 1
    local room = namespace and roomIn(namespace) - (takenIn[namespace] or 0) or 0
    local most = math.min(math.ceil((total - #keys) / sharers), room)
    if most > 0 and not takeFromNamespace(list, namespace, most) then turns[list][i] = false end
  end
end

if turns.fresh[1] then
  takeFromList('backlog', backlogFirst)
  takeFromList('fresh', count)
end
takeFromList('backlog', count)

-- The keys just taken do not count here, or a flood that fills its namespace would rank behind a resync.
local isAnyLeft, waiting = false, {}
for _, list in ipairs(LISTS) do
  local mayHaveMore = lastTurn >= 0 and #turns[list] > lastTurn
  isAnyLeft, waiting[list] = isAnyLeft or mayHaveMore, mayHaveMore and 1 or 0
  for _, namespace in ipairs(turns[list]) do
    if namespace then isAnyLeft = true end
    if namespace and roomIn(namespace) > 0 then waiting[list] = waiting[list] + 1 end
  end
end
if isAnyLeft or capacity <= #keys then
  redis.call('ZREM', lane.idleWorkers, inbox)
elseif inbox ~= '' and redis.call('ZADD', lane.idleWorkers, 'NX', nowText, inbox) == 1 then
  redis.call('ZREMRANGEBYRANK', lane.idleWorkers, 0, -MAX_IDLE_WORKERS - 1)
end

-- Locking them, and reading what their runs start from.

local newStates, locks, lockedState, lockEnd = {}, {}, 'running ' .. token, string.format('%d', now + LOCK_MS)
for i, key in ipairs(keys) do
  newStates[2 * i - 1], newStates[2 * i], locks[2 * i - 1], locks[2 * i] = key, lockedState, lockEnd, key
end
callForAll('HSET', lane.states, newStates)
callForAll('ZADD', lane.locks, locks)

local lastWrites, carried = callForAll('HMGET', lane.lastWrites, keys), callForAll('HMGET', lane.carried, keys)
local failures, deaths = callForAll('HMGET', lane.failures, keys), callForAll('HMGET', lane.deaths, keys)
local runs = {}
for i, key in ipairs(keys) do
  local since, cause = string.match(states[i], ' (%d+) (%S+)')
  local lastRun = lastWrites[i] and cjson.decode(lastWrites[i])
  local isMirrorBehind = lastRun and lastRun.epoch == epoch and not areAllMet(lastRun.writes)
  local runsAlone = tonumber(deaths[i] or 0) >= DEATHS_TO_RUN_ALONE
  runs[i] = {
    key, now - since, cause, runsAlone and 1 or 0,
    isMirrorBehind and lastWrites[i] or '', carried[i] or '', failures[i] or '',
  }
end

local isSynced, bytes = {}, 0
for id in string.gmatch(streamIds, '%S+') do
  local lacksNamespace = string.sub(id, -1) == '@'
  for i, key in ipairs(keys) do
    local stream = streamOf(lacksNamespace and id .. namespaceOf(key) or id)
    if isSynced[stream] == nil then isSynced[stream] = not whyUnsynced(stream) end
    local json = isSynced[stream] and bytes < BATCH_BYTES and (redis.call('HGET', stream.objects, key) or '')
    bytes = bytes + #(json or '')
    table.insert(runs[i], json or 0)
  end
end

return { epoch, sendTickets(), isAnyLeft and 1 or 0, waiting.fresh, waiting.fresh + waiting.backlog, runs }
