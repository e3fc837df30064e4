-- Tells whether the mirror has an object, without reading it.
--
-- Input:  streamId, key
-- Output: 1 or 0, or -1 if the mirror may not be read

--- @include synced

local streamId, key = take(2)
local stream = streamOf(streamId)

if whyUnsynced(stream) then return -1 end
return redis.call('HEXISTS', stream.objects, key)
