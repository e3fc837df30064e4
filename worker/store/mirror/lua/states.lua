-- Reads the state of streams.
--
-- Input:  the streams' ids
-- Output: for each: 1 if it may be read, its problem or empty, '1' if it is refused, and 1 if it is being listed or
--         has changes that wait for a mapper

--- @include synced

local states = {}
for streamId in takeEach(1) do
  local stream = streamOf(streamId)
  local problem, refused, isBusy = unpack(redis.call('HMGET', stream.state, 'problem', 'refused', 'listing'))
  for _, field in ipairs(redis.call('HKEYS', stream.state)) do
    isBusy = isBusy or string.find(field, '^' .. unmappedField(''))
  end
  states[#states + 1] = { whyUnsynced(stream) and 0 or 1, problem or '', refused or '', isBusy and 1 or 0 }
end
return states
