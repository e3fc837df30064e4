-- Changes the controllers that an open stream serves. Those that are new, or have another version, get a resync.
--
-- Input:  streamId, token
--         controllers   JSON of the version of each controller that uses the stream
-- Output: none

--- @include stream-writer

local controllers = take(1)

evenIfFull()
local storedControllers = redis.call('HGET', stream.state, 'controllers')
-- Its holder has yet to open it.
if not storedControllers then return end

local before, after = cjson.decode(storedControllers), cjson.decode(controllers)
for controller, version in pairs(after) do
  if before[controller] ~= version then requestResync(laneOf(controller)) end
end
for controller, version in pairs(before) do
  if after[controller] ~= version then redis.call('HDEL', stream.state, unmappedField(controller)) end
end
redis.call('HSET', stream.state, 'controllers', controllers)
