-- Measures what a cluster uses. Its mirrors are counted by commit.lua. Many scripts write its lanes, so Redis is asked
-- for their size, which replaces the estimate that commits have kept since the last time.
--
-- Input:  maxKeys   the most that enqueue.lua lets a lane have
--         then the controllers
-- Output: bytes, keys, withheld

--- @include findings
--- @include history

-- Redis estimates the size of a key from this many of its entries.
local SAMPLES = 32

local maxKeys = take(1)
local controllers = takeAll()

-- Where MEMORY is denied, only the mirrors count.
local function sizeOf(key) return tonumber(redis.pcall('MEMORY', 'USAGE', key, 'SAMPLES', SAMPLES)) or 0 end

local function sizeOfLane(lane)
  -- The pending lists and the deadlines name each key once more.
  local bytes = 2 * sizeOf(lane.states)
  for _, hash in ipairs({ lane.lastWrites, lane.carried, lane.failures, lane.observed, lane.runs }) do
    bytes = bytes + sizeOf(hash)
  end
  if redis.call('ZSCORE', publishersKey, lane.controller) then
    for _, key in pairs(findingsOf(lane)) do bytes = bytes + sizeOf(key) end
  end
  return bytes
end

local keys, withheld = 0, 0
for _, controller in ipairs(controllers) do
  local lane = laneOf(controller)
  keys, withheld = keys + redis.call('HLEN', lane.states), withheld + redis.call('HLEN', lane.observed)
end

-- The lanes are as they were if no key has been enqueued or run, which spares an idle cluster the measuring.
local mirrorBytes, laneBytes, measured = unpack(redis.call('HMGET', usageKey, 'mirrors', 'lanes', 'measured'))
local activity = table.concat({ keys, withheld, redis.call('LINDEX', activityKey, -1) or '', '' }, ' ')
if measured ~= activity .. (laneBytes or '') then
  laneBytes = 0
  for _, controller in ipairs(controllers) do laneBytes = laneBytes + sizeOfLane(laneOf(controller)) end
end
if known then
  evenIfFull()
  redis.call('HSET', usageKey, 'lanes', laneBytes, 'measured', activity .. laneBytes, 'keys', keys, 'maxKeys', maxKeys)
end
return { (mirrorBytes or 0) + laneBytes, keys, withheld }
