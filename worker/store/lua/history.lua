-- What is kept for people to read: each key's recent runs, and the cluster's activity over the last hour.

--- @include cluster

local RUNS_PER_KEY = 10
local BYTES_PER_KEY = 8192
-- How many keys of a lane keep their runs, for each sort of run. A sort pushes out only its own, so a resync of any
-- size costs no failure and no change its place. `repaired` is a resync that wrote, `changed` another run
-- that wrote, and `unchanged` one that a change asked for and that did not.
local KEYS_PER_SORT = { failed = 500, changed = 1000, repaired = 500, unchanged = 500, routine = 200 }

-- A list with one entry for each step in which something happened: a JSON array of the step, the depth and the counts.
local activityKey = base .. 'activity'
local currentStep = math.floor(now / STEP_MS)

-- The keys that have had a run of a sort, by when they last had one.
local function runOrderOf(lane, sort) return lane.prefix .. 'runs:' .. sort end

-- Takes a sort's oldest key out of it, and forgets that key's runs unless another sort still has it.
local function forgetOldest(lane, sort)
  local key = redis.call('ZPOPMIN', runOrderOf(lane, sort))[1]
  for other in pairs(KEYS_PER_SORT) do
    if other ~= sort and redis.call('ZSCORE', runOrderOf(lane, other), key) then return end
  end
  redis.call('HDEL', lane.runs, key)
end

-- Adds a run to a key's value in `lane.runs`, which has a line `ENDED LIKENESS REPEATS JSON` for each, newest first.
-- It replaces the newest line if both have the same likeness, other than `-`.
local function recordRun(lane, key, sort, likeness, json)
  local earlier, repeats = redis.call('HGET', lane.runs, key) or '', 0
  local lastLikeness, lastRepeats = string.match(earlier, '^%d+ (%S+) (%d+)')
  if lastLikeness == likeness and likeness ~= '-' then
    earlier, repeats = string.sub(earlier, string.find(earlier, '\n', 1, true) + 1), lastRepeats + 1
  end
  local line, keptBytes = now .. ' ' .. likeness .. ' ' .. repeats .. ' ' .. json .. '\n', 0
  for _ = 2, RUNS_PER_KEY do
    local lineEnd = string.find(earlier, '\n', keptBytes + 1, true)
    if not lineEnd or #line + lineEnd > BYTES_PER_KEY then break end
    keptBytes = lineEnd
  end
  redis.call('HSET', lane.runs, key, line .. string.sub(earlier, 1, keptBytes))
  local order = runOrderOf(lane, sort)
  if redis.call('ZADD', order, now, key) == 1 and redis.call('ZCARD', order) > KEYS_PER_SORT[sort] then
    forgetOldest(lane, sort)
  end
end

-- Adds `counts` to the current step, and raises its depth to `depth`. ../history/history.ts says what they count.
local function recordActivity(depth, counts)
  local last = redis.call('LINDEX', activityKey, -1)
  local entry = last and cjson.decode(last)
  local isNewStep = not entry or entry[1] < currentStep
  if isNewStep then
    entry = { currentStep, 0 }
  elseif #counts == 0 and depth <= entry[2] then
    return
  end
  entry[2] = math.max(entry[2], depth)
  for i, count in ipairs(counts) do entry[i + 2] = (entry[i + 2] or 0) + count end
  if not isNewStep then return redis.call('LSET', activityKey, -1, cjson.encode(entry)) end
  redis.call('RPUSH', activityKey, cjson.encode(entry))
  redis.call('LTRIM', activityKey, -KEPT_STEPS, -1)
  redis.call('PEXPIRE', activityKey, KEPT_STEPS * STEP_MS)
end
