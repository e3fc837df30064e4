-- Reads the totals of lanes, and tells whether they are the whole truth. A zero that may be untrue would read as clean.
--
-- Input:  scope      a namespace, or `*`
--         counters   their names, with spaces between them
--         then for each lane: controller, and its streams' ids with spaces between them
-- Output: for each lane:
--           the value or nil of each counter, and then of each for the built-in subjects, which those leave out
--           the gap: `unwatched`, `broken`, `unlisted`, `unrun`, `failing`, or empty if there is none
--           the problem of the stream that is broken, or empty

--- @include findings

-- With more failing keys than this, some are taken to have published nothing.
local MAX_FAILURES_CHECKED = 100

local scope, counters = take(2)

-- Whether the keys of the last resync have all run. That is noted, so later changes do not make the lane incomplete.
local function hasRunEveryKey(lane, findings)
  local wanted, done = unpack(redis.call('HMGET', lane.resync, 'wanted', 'done'))
  if not wanted or wanted ~= done then return false end
  local pass = epoch .. ' ' .. wanted
  if redis.call('HGET', findings.counts, 'complete') == pass then return true end
  if redis.call('HLEN', lane.states) > redis.call('ZCARD', lane.delayed) then return false end
  -- A Redis that is out of memory refuses these, which must not fail a read.
  redis.pcall('ZADD', publishersKey, 'NX', now, lane.controller)
  redis.pcall('HSET', findings.counts, 'complete', pass)
  return true
end

-- Whether a key is failing without having published that. One that has published its failure hides nothing.
local function failsSilently(lane, findings)
  if redis.call('HLEN', lane.failures) > MAX_FAILURES_CHECKED then return true end
  for _, key in ipairs(redis.call('HKEYS', lane.failures)) do
    if not string.find(storedRecord(findings, key) or '', '"failed":1', 1, true) then return true end
  end
  return false
end

local function gapOf(lane, findings, streamIds)
  if not epoch then return 'unwatched' end
  if overQuota then return 'broken', overQuota end
  local areListed = true
  for id in string.gmatch(streamIds, '%S+') do
    local synced, problem = unpack(redis.call('HMGET', streamOf(id).state, 'synced', 'problem'))
    if problem then return 'broken', id .. ': ' .. problem end
    areListed = areListed and synced == epoch
  end
  if not areListed then return 'unlisted' end
  if not hasRunEveryKey(lane, findings) or redis.call('EXISTS', findings.awaited) == 1 then return 'unrun' end
  return failsSilently(lane, findings) and 'failing' or ''
end

local fields, replies = {}, {}
for _, each in ipairs({ scope, BUILT_IN .. scope }) do
  for counter in string.gmatch(counters, '%S+') do fields[#fields + 1] = each .. '\t' .. counter end
end
for controller, streamIds in takeEach(2) do
  local lane = laneOf(controller)
  local findings = findingsOf(lane)
  local gap, problem = gapOf(lane, findings, streamIds)
  replies[#replies + 1] = { redis.call('HMGET', findings.counts, unpack(fields)), gap, problem or '' }
end
return replies
