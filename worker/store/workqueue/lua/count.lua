-- Counts the keys of lanes and their objects by state, without going through them.
--
-- Input:  for each lane: its controller, and the streams whose objects it answers for, with spaces between them
-- Output: 1 if there is an epoch, else 0
--         heldMs   for how much longer the cluster is on hold
--         for each lane, the JSON of its LaneCounts (../lanes.ts)
--         1 if the cluster is known to have been active when it was last not paused, else 0
--         how many keys of other clusters have writes withheld from this one

--- @include scheduler
--- @include state-index

-- This many of a lane's objects are looked up among its failing keys.
local MOST_COMPARED = 1000

-- How long the key that is next in a list has waited.
local function waitOfNext(lane, list)
  local namespace = redis.call('ZRANGE', ringOf(lane, list), 0, 0)[1]
  local key = namespace and redis.call('LINDEX', pendingOf(lane, list, namespace), 0)
  local since = key and string.match(redis.call('HGET', lane.states, key) or '', '^' .. list .. ' (%d+)')
  return since and now - since or 0
end

-- Counts the objects in a state whose keys are not among the `failing`. Beyond those that it compares, it takes each
-- failing key for an object that is not ready, which is what a failed run makes of it.
local function countInState(lane, streamIds, state, failing)
  local ranges, isWhole = stateRanges(lane.controller, streamIds, state)
  local total, compared, both = 0, 0, 0
  for _, range in ipairs(ranges) do
    local size = redis.call('ZLEXCOUNT', range.index, '(' .. range.prefix, range.to)
    total = total + size
    for _, key in ipairs(size > 0 and failing > 0 and readRange(range, '', MOST_COMPARED - compared) or {}) do
      compared, both = compared + 1, both + redis.call('HEXISTS', lane.failures, key)
    end
  end
  if state == 'not-ready' then both = math.min(both + total - compared, failing) end
  return total - both, isWhole
end

local function longestProgress(lane, streamIds)
  local earliest = now
  for _, range in ipairs((stateRanges(lane.controller, streamIds, 'since', ' '))) do
    earliest = math.min(earliest, tonumber(string.match(readRange(range, '', 1)[1] or '', '^%d+') or now))
  end
  return now - earliest
end

local counts = {}
for controller, streamIds in takeEach(2) do
  local lane = laneOf(controller)
  local wanted, done, workers, observed =
    unpack(redis.call('HMGET', lane.resync, 'wanted', 'done', 'workers', 'observed'))
  local running, delayed = redis.call('ZCARD', lane.locks), redis.call('ZCARD', lane.delayed)
  local waiting = redis.call('HLEN', lane.states) - running - delayed
  local queued = open and not onHold and waiting or 0
  local failing = redis.call('HLEN', lane.failures)
  local notReady, knowsStates = countInState(lane, streamIds, 'not-ready', failing)
  local progressing = countInState(lane, streamIds, 'progressing', failing)
  counts[#counts + 1] = cjson.encode({
    pending = waiting - queued, queued = queued, running = running, delayed = delayed,
    failing = failing, notReady = notReady, progressing = progressing, knowsStates = knowsStates,
    longestProgressMs = progressing > 0 and longestProgress(lane, streamIds) or 0,
    due = waiting + redis.call('ZCOUNT', lane.delayed, '-inf', now) + redis.call('ZCOUNT', lane.locks, '-inf', now),
    resyncing = not wanted or wanted ~= done or workers == 'mixed',
    mixedVersions = workers == 'mixed',
    waitedMs = queued > 0 and math.max(waitOfNext(lane, 'fresh'), waitOfNext(lane, 'backlog')) or 0,
    observed = observed ~= false, withheld = redis.call('HLEN', lane.observed),
  })
end
local wasActive = redis.call('HGET', meta, 'lastMode') == 'active'
local withheldRemote = redis.call('HLEN', laneOf('*').observed)
return { epoch and 1 or 0, onHold and heldUntil - now or 0, counts, wasActive and 1 or 0, withheldRemote }
