-- Looks through a bounded number of the names in some streams, for the keys that contain a text.
--
-- Input:  text    in lower case. It is no pattern
--         after   the key of the first stream to go on after, or empty
--         then the streams' ids
-- Output: the key of the last stream in the reply to go on after, or empty if that stream is finished
--         for each stream that was reached: its keys that match, or a string, which says why it may not be read

--- @include synced

-- About a millisecond of work. A stream counts as several names, since it takes commands of its own.
local MAX_NAMES, NAMES_PER_STREAM = 2000, 20

local text, after = take(2)
local lower, find = string.lower, string.find

local left, replies = MAX_NAMES, {}
for streamId in takeEach(1) do
  local stream = streamOf(streamId)
  local unsynced, matches = whyUnsynced(stream), {}
  replies[#replies + 1] = unsynced or matches
  local from = after == '' and '-' or '(' .. after
  local keys = unsynced and {} or redis.call('ZRANGEBYLEX', stream.names, from, '+', 'LIMIT', 0, left)
  for _, key in ipairs(keys) do
    if find(lower(key), text, 1, true) then matches[#matches + 1] = key end
  end
  if #keys == left then return { keys[#keys], replies } end
  left, after = left - #keys - NAMES_PER_STREAM, ''
  if left <= 0 then break end
end
return { '', replies }
