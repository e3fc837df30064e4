-- Reads a page of one of a lane's hashes. HSCAN cannot stop at a count, so its batch is sorted, and a page may begin
-- and end within the batch.
--
-- Input:  controller
--         hash     `failures`, `observed`, or `states`, of which only the pending keys are read
--         cursor   of the batch
--         after    the last key of this batch that the caller has, or empty
--         limit
-- Output: the size of the hash
--         the cursor of the next batch
--         1 if this batch has more keys, else 0
--         for each key: key, value, 1 unless it is idle, and when its delay ends or empty

--- @include cluster

-- A hash with no more entries than this is listed in the order of its keys.
local BATCH_SIZE = 500

local controller, hash, cursor, after, limit = take(5)
local lane = laneOf(controller)

local nextCursor, entries = unpack(redis.call('HSCAN', lane[hash], cursor, 'COUNT', BATCH_SIZE))
local keys, values, rows = {}, {}, {}
for i = 1, #entries, 2 do
  local key, value = entries[i], entries[i + 1]
  local isWanted = hash ~= 'states' or string.find(value, '^fresh') or string.find(value, '^backlog')
  if isWanted and key > after and not values[key] then keys[#keys + 1], values[key] = key, value end
end
table.sort(keys)
for i = 1, math.min(#keys, tonumber(limit)) do
  local key = keys[i]
  rows[i] = { key, values[key], redis.call('HEXISTS', lane.states, key), redis.call('ZSCORE', lane.delayed, key) or '' }
end
return { redis.call('HLEN', lane[hash]), nextCursor, #keys > #rows and 1 or 0, rows }
