-- Reads the index of objects by state, whose entries ../mirror/state-index.ts makes. A controller's objects are those
-- of its streams that are filed under its name, or under none.

--- @include synced

local readable = {}

-- Whether a stream's mirror may be read, and its watcher keeps the index.
local function hasStates(stream)
  if readable[stream] == nil then
    local indexes = not whyUnsynced(stream) and redis.call('HGET', stream.state, 'indexes') or ''
    readable[stream] = string.find(indexes, ' ' .. STATE_INDEX .. ' ', 1, true) ~= nil
  end
  return readable[stream]
end

-- The ranges of the index that hold a controller's objects in a state. Every entry of a range starts with its
-- `prefix`, which `ending` ends. Also returns false if it had to leave out a stream.
local function stateRanges(controller, streamIds, state, ending)
  local ranges, isWhole = {}, true
  for streamId in string.gmatch(streamIds, '%S+') do
    local stream = streamOf(streamId)
    isWhole = isWhole and hasStates(stream)
    for _, name in ipairs(hasStates(stream) and { '', controller } or {}) do
      local prefix = STATE_INDEX .. '="' .. state .. ' ' .. name .. (ending or '"')
      ranges[#ranges + 1] = { index = stream.index, prefix = prefix, to = '(' .. prefix .. string.char(255) }
    end
  end
  return ranges, isWhole
end

-- What follows the prefix in the first entries of a range that come after `after`.
local function readRange(range, after, limit)
  local entries = redis.call('ZRANGEBYLEX', range.index, '(' .. range.prefix .. after, range.to, 'LIMIT', 0, limit)
  for i, entry in ipairs(entries) do entries[i] = string.sub(entry, #range.prefix + 1) end
  return entries
end
