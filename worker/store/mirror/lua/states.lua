-- Reads the state of streams.
--
-- Input:  the streams' ids
-- Output: for each, the JSON of its StreamState (../mirror.ts)

--- @include synced

local UNMAPPED = unmappedField('')

local states = {}
for streamId in takeEach(1) do
  local stream = streamOf(streamId)
  local isBusy, problem, refused = false, nil, nil
  for _, field in ipairs(redis.call('HKEYS', stream.state)) do
    isBusy = isBusy or field == 'listing' or string.find(field, UNMAPPED, 1, true) == 1
    if field == 'problem' then problem, refused = unpack(redis.call('HMGET', stream.state, 'problem', 'refused')) end
  end
  states[#states + 1] = cjson.encode({
    synced = not whyUnsynced(stream), problem = overQuota or problem or '', refused = refused == '1', busy = isBusy,
  })
end
return states
