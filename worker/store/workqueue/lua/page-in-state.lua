-- Reads the first keys of a controller's objects that are in a state, from each range of the index that has any.
--
-- Input:  controller
--         streamIds   those of its objects, with spaces between them
--         state       `not-ready` or `progressing`
--         after       the key to go on after, or empty
--         limit       for each range
-- Output: for each key: key, `failing` or empty, 1 unless it is idle, and when its delay ends or empty

--- @include state-index

local controller, streamIds, state, after, limit = take(5)
local lane = laneOf(controller)

local rows = {}
for _, range in ipairs((stateRanges(controller, streamIds, state))) do
  for _, key in ipairs(readRange(range, after, limit)) do
    local failing = redis.call('HEXISTS', lane.failures, key) == 1 and 'failing' or ''
    local dueAt = redis.call('ZSCORE', lane.delayed, key) or ''
    rows[#rows + 1] = { key, failing, redis.call('HEXISTS', lane.states, key), dueAt }
  end
end
return rows
