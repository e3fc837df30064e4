-- Visits one page of one of a lane's hashes, so that a large lane never holds Redis up.
--
-- Input:  controller, cursor, and one scan:
--           `each`, then hash, list, cause,  enqueues every key in `failures`, `carried` or `observed`
--             and a key to leave out
--           `publishers`                     enqueues every key that has findings, so that it can withdraw them
--           `writers`, then streamId         enqueues the keys that may have written to it since its checkpoint
--           `forget-met`                     forgets the last writes that the mirror shows, or of an earlier epoch
--           `forget-carried`                 forgets the carried state of idle keys
-- Output: the next cursor, which is '0' after the last page, and the tickets that are to be sent as jobs

--- @include scheduler
--- @include expectations
--- @include findings

local PAGE_SIZE = 100

local controller, cursor, scan = take(3)
local lane = laneOf(controller)

local function scanPage(hash, visit)
  local nextCursor, entries = unpack(redis.call('HSCAN', hash, cursor, 'COUNT', PAGE_SIZE))
  for i = 1, #entries, 2 do visit(entries[i], entries[i + 1]) end
  return { nextCursor, sendTickets() }
end

if scan == 'each' then
  local hash, list, cause, except = take(4)
  return scanPage(lane[hash], function(key)
    if key ~= except then enqueue(lane, key, list, cause) end
  end)
elseif scan == 'publishers' then
  local findings = findingsOf(lane)
  return scanPage(findings.subjects, function(key)
    -- The object may have gone while nobody watched.
    dropFindingsIfGone(findings, key)
    enqueue(lane, key, 'backlog', 'resync')
  end)
elseif scan == 'forget-carried' then
  return scanPage(lane.carried, function(key)
    if redis.call('HEXISTS', lane.states, key) == 0 then redis.call('HDEL', lane.carried, key) end
  end)
elseif scan == 'writers' then
  local streamId = take(1)
  -- A run's writes are stored only as it ends, so every running key is made dirty before the first page.
  if cursor == '0' then
    for _, key in ipairs(redis.call('ZRANGE', lane.locks, 0, -1)) do enqueue(lane, key, 'fresh', 'relist') end
  end
  return scanPage(lane.lastWrites, function(key, json)
    for _, expectation in ipairs(cjson.decode(json).writes) do
      if expectation[1] == streamId and not isMet(expectation) then enqueue(lane, key, 'fresh', 'relist') end
    end
  end)
end
return scanPage(lane.lastWrites, function(key, json)
  local lastRun = cjson.decode(json)
  if lastRun.epoch ~= epoch or areAllMet(lastRun.writes) then redis.call('HDEL', lane.lastWrites, key) end
end)
