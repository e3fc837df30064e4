-- How runs end: running -> pending, delayed or idle. It is safe to repeat, and to call with a lock that was lost.
--
-- A run is `{ key, token, ending }`. Its ending is empty if it succeeded and left nothing, and otherwise has some of:
--
--   delayMs       until the key runs again without a change
--   ownWrites     the versions that the run wrote, with spaces between them
--   lastWrites    JSON for `lane.lastWrites`
--   carried       state for the key's next run
--   failure       JSON for `lane.failures`
--   interrupted   the key's failures stand as they were
--   unrunCause    the key was not run at all, and is pending again for this cause
--   record        JSON of its entry in the history, with that entry's `sort` and `likeness`
--   withheld      in observe mode, JSON of the writes that it withheld, or `nothing`

--- @include scheduler
--- @include history

-- `lane.observed` lists the writes of this many keys, and only counts those of the rest.
local MAX_OBSERVED_IN_FULL = 5000

local function recordWithheld(lane, key, withheld)
  -- By this flag a sweep has every key run once the cluster is active, whichever worker hears of that last. The
  -- writes of an observer (model/observers.ts) are never owed.
  if not string.find(lane.controller, '%.candidate$') then redis.call('HSET', lane.resync, 'observed', 1) end
  if withheld == 'nothing' then return redis.call('HDEL', lane.observed, key) end
  local isNew = redis.call('HSET', lane.observed, key, now .. ' ' .. withheld) == 1
  if isNew and redis.call('HLEN', lane.observed) > MAX_OBSERVED_IN_FULL then
    local shown = cjson.decode(withheld)
    local countOnly = '{"writes":[],"moreWrites":' .. (#shown.writes + shown.moreWrites) .. '}'
    redis.call('HSET', lane.observed, key, now .. ' ' .. countOnly)
  end
end

-- Stores what a run has left, and gives its key, which is idle by now, its next state.
local function storeEnding(lane, key, ending, dirty)
  if ending.lastWrites then redis.call('HSET', lane.lastWrites, key, ending.lastWrites) end
  if ending.carried then redis.call('HSET', lane.carried, key, ending.carried) end
  if ending.failure then redis.call('HSET', lane.failures, key, ending.failure) end
  if ending.withheld then recordWithheld(lane, key, ending.withheld) end

  local list, cause, versions = string.match(dirty or '', '^(%a+) (%S+) (.*)')
  if ending.unrunCause and ending.unrunCause ~= 'resync' then
    makePending(lane, key, 'fresh', ending.unrunCause)
  elseif list and not areOwnWrites(versions, ending.ownWrites or '') then
    makePending(lane, key, list, cause)
  elseif ending.unrunCause then
    makePending(lane, key, 'backlog', 'resync')
  elseif ending.delayMs == 0 then
    makePending(lane, key, 'fresh', ending.interrupted and 'interrupted' or 'requeue')
  elseif ending.delayMs then
    makeDelayed(lane, key, now + ending.delayMs)
  end
end

-- Releases the runs' locks. Most runs leave nothing, so all are made idle together, and the rest then take their turn.
local function finishRuns(lane, runs)
  local keys, released, completed = {}, {}, {}
  for i, run in ipairs(runs) do keys[i] = run.key end
  local states, dirty = callForAll('HMGET', lane.states, keys), callForAll('HMGET', lane.dirty, keys)
  for i, run in ipairs(runs) do
    run.isLocked = states[i] == 'running ' .. run.token
    if run.isLocked then released[#released + 1] = run.key end
    if run.isLocked and not run.ending.interrupted then completed[#completed + 1] = run.key end
  end
  callForAll('ZREM', lane.locks, released)
  for _, hash in ipairs({ lane.states, lane.dirty, lane.lastWrites, lane.carried }) do
    callForAll('HDEL', hash, released)
  end
  for _, hash in ipairs({ lane.failures, lane.deaths }) do callForAll('HDEL', hash, completed) end

  for i, run in ipairs(runs) do
    local key, ending = run.key, run.ending
    -- A run that lost its lock was interrupted. Any other ending without the lock is most likely a repeat of this call.
    if ending.record and (run.isLocked or ending.interrupted) then
      recordRun(lane, key, ending.sort, ending.likeness or '-', ending.record)
    end
    if run.isLocked then storeEnding(lane, key, ending, dirty[i]) end
  end
  -- A write of a run without its lock may have landed after its successor read the object, so the key runs once more.
  for _, run in ipairs(runs) do
    if not run.isLocked then enqueue(lane, run.key, 'fresh', 'lost-lock') end
  end
end
