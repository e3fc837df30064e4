-- Counts the keys of lanes, in a time that does not grow with their number.
--
-- Input:  the controllers
-- Output: 1 if there is an epoch, else 0
--         heldMs   for how much longer the cluster is on hold
--         for each lane, the JSON of its LaneCounts (../lanes.ts)
--         1 if the cluster is known to have been active when it was last not paused, else 0
--         how many keys of other clusters have writes withheld from this one

--- @include scheduler

-- How long the key that is next in a list has waited.
local function waitOfNext(lane, list)
  local namespace = redis.call('ZRANGE', ringOf(lane, list), 0, 0)[1]
  local key = namespace and redis.call('LINDEX', pendingOf(lane, list, namespace), 0)
  local since = key and string.match(redis.call('HGET', lane.states, key) or '', '^' .. list .. ' (%d+)')
  return since and now - since or 0
end

local counts = {}
for controller in takeEach(1) do
  local lane = laneOf(controller)
  local wanted, done, workers, observed =
    unpack(redis.call('HMGET', lane.resync, 'wanted', 'done', 'workers', 'observed'))
  local running, delayed = redis.call('ZCARD', lane.locks), redis.call('ZCARD', lane.delayed)
  local waiting = redis.call('HLEN', lane.states) - running - delayed
  local queued = open and not onHold and waiting or 0
  counts[#counts + 1] = cjson.encode({
    pending = waiting - queued, queued = queued, running = running, delayed = delayed,
    failing = redis.call('HLEN', lane.failures),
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
