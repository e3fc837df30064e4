-- Looks for some text in a stored object, which may be too large to send for that.
--
-- Input:  streamId, key, text
-- Output: 1 if the object is there and has the text, else 0

--- @include cluster

local streamId, key, text = take(3)

local json = redis.call('HGET', streamOf(streamId).objects, key)
return json and string.find(json, text, 1, true) and 1 or 0
