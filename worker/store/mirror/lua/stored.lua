-- Reads objects for the stream's own watcher, whether or not the mirror is synced.
--
-- Input:  streamId, then the keys
-- Output: the JSON or empty, for as many of the first keys as fit in a batch, and for one at least

--- @include cluster

local streamId = take(1)
local stream = streamOf(streamId)

local objects, bytes = {}, 0
for key in takeEach(1) do
  bytes = bytes + redis.call('HSTRLEN', stream.objects, key)
  if #objects > 0 and bytes > BATCH_BYTES then break end
  objects[#objects + 1] = redis.call('HGET', stream.objects, key) or ''
end
return objects
