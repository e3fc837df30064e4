-- Ends runs: running -> pending, delayed or idle. It is safe to repeat, and to call with a lock that was lost.
--
-- Input:  ticketPrefix
--         counts   JSON of what these runs add to the cluster's activity, or empty
--         then for each run:
--           controller, key, token
--           delayMs      until the key runs again without a change, or empty
--           ownWrites    the versions that the run wrote, with spaces between them
--           lastWrites   JSON for `lane.lastWrites`, or empty
--           carried      state for the key's next run, or empty
--           failure      JSON, empty after a success, or `unchanged` after an interruption
--           sort, likeness, record   its entry in the history. An empty record adds none
--           withheld     in observe mode, JSON of the writes that it withheld, or `nothing`. Otherwise empty
--           the number of keys that it enqueues, then controller, key, cause for each
-- Output: the new tickets

--- @include scheduler
--- @include history

-- `lane.observed` lists the writes of this many keys, and only counts those of the rest.
local MAX_OBSERVED_IN_FULL = 5000

local ticketPrefix, counts = take(2)

-- The cluster was removed, or Redis was emptied. Should it be watched again, every key runs.
if not known then return {} end

local function takeRun()
  local run = {}
  run.controller, run.key, run.token, run.delayMs, run.ownWrites, run.lastWrites = take(6)
  run.carried, run.failure, run.sort, run.likeness, run.record, run.withheld = take(6)
  return run.controller and run
end

local function setOrDelete(hash, key, value)
  if value == '' then redis.call('HDEL', hash, key) else redis.call('HSET', hash, key, value) end
end

local function recordWithheld(lane, key, withheld)
  -- By this flag a sweep has every key run once the cluster is active, whichever worker hears of that last.
  redis.call('HSET', lane.resync, 'observed', 1)
  if withheld == 'nothing' then return redis.call('HDEL', lane.observed, key) end
  local isNew = redis.call('HSET', lane.observed, key, now .. ' ' .. withheld) == 1
  if isNew and redis.call('HLEN', lane.observed) > MAX_OBSERVED_IN_FULL then
    local shown = cjson.decode(withheld)
    local countOnly = '{"writes":[],"moreWrites":' .. (#shown.writes + shown.moreWrites) .. '}'
    redis.call('HSET', lane.observed, key, now .. ' ' .. countOnly)
  end
end

local function finish(run)
  local lane, key, wasInterrupted = laneOf(run.controller), run.key, run.failure == 'unchanged'
  local isLocked = holdsLock(lane, key, run.token)
  -- A run that lost its lock was interrupted. Any other ending without the lock is most likely a repeat of this call.
  if run.record ~= '' and (isLocked or wasInterrupted) then recordRun(lane, key, run.sort, run.likeness, run.record) end
  -- A write of this run may have landed after its successor read the object, so the key runs once more.
  if not isLocked then return enqueue(lane, key, 'fresh', 'lost-lock') end

  local dirtyList, cause, versions = string.match(redis.call('HGET', lane.dirty, key) or '', '^(%a+) (%S+) (.*)')
  redis.call('ZREM', lane.locks, key)
  if dirtyList then redis.call('HDEL', lane.dirty, key) end
  setOrDelete(lane.lastWrites, key, run.lastWrites)
  setOrDelete(lane.carried, key, run.carried)
  if run.withheld ~= '' then recordWithheld(lane, key, run.withheld) end
  if not wasInterrupted then
    setOrDelete(lane.failures, key, run.failure)
    redis.call('HDEL', lane.deaths, key)
  end

  if dirtyList and not areOwnWrites(versions, run.ownWrites) then
    makePending(lane, key, dirtyList, cause)
  elseif run.delayMs == '0' then
    makePending(lane, key, 'fresh', wasInterrupted and 'interrupted' or 'requeue')
  elseif run.delayMs ~= '' then
    makeDelayed(lane, key, now + run.delayMs)
  else
    redis.call('HDEL', lane.states, key)
  end
  -- begin.lua freed this key's ticket and issued none, so the room is filled now.
  touched[lane.controller] = lane
end

if counts ~= '' then recordActivity(0, cjson.decode(counts)) end
for run in takeRun do
  finish(run)
  for _ = 1, take(1) do
    local controller, key, cause = take(3)
    enqueue(laneOf(controller), key, 'fresh', cause)
  end
end
return dispatchTouched(ticketPrefix)
