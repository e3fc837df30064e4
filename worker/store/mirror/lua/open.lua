-- Opens a stream for the watcher that has just been assigned it. A mirror of this epoch and shape is resumed, and any
-- other is emptied.
--
-- Input:  streamId, token
--         shape         a digest of what is dropped from objects and what is indexed
--         indexes       their names, with a space on either side of each
--         controllers   JSON of the version of each controller that uses the stream
-- Output: checkpoint, 1 if it is resumed, 1 if a list is unfinished, the milliseconds since the last list,
--         lastChange, and 1 if it has a problem

--- @include stream-writer

local shape, indexes, controllers = take(3)

evenIfFull()
redis.call('ZADD', streamsKey, now, streamId)
-- The next join.lua then looks again for streams that no watcher has.
redis.call('HDEL', meta, 'reviewed')

local synced, storedShape, storedControllers, checkpoint, listing, listedAt, wasSynced = unpack(redis.call(
  'HMGET', stream.state, 'synced', 'shape', 'controllers', 'checkpoint', 'listing', 'listedAt', 'wasSynced'))
local canResume = (synced or wasSynced) == epoch and storedShape == shape
if canResume then
  -- An abandoned stream has served no controller: their keys may have failed, or been dropped.
  local served = wasSynced and {} or cjson.decode(storedControllers)
  redis.call('HDEL', stream.state, 'abandonedAt', 'wasSynced')
  redis.call('HSET', stream.state, 'synced', epoch)
  -- A resync makes up for changes that the last holder did not map, or mapped with another version of the function.
  for controller, version in pairs(cjson.decode(controllers)) do
    local hadUnmapped = redis.call('HDEL', stream.state, unmappedField(controller)) == 1
    if hadUnmapped or served[controller] ~= version then requestResync(laneOf(controller)) end
  end
  for controller in pairs(cjson.decode(storedControllers)) do
    redis.call('HDEL', stream.state, unmappedField(controller))
  end
else
  local problem, refused = unpack(redis.call('HMGET', stream.state, 'problem', 'refused'))
  discardMirror(stream)
  if problem then redis.call('HSET', stream.state, 'problem', problem, 'refused', refused) end
end
redis.call('HSET', stream.state, 'shape', shape, 'indexes', indexes, 'controllers', controllers)
if not canResume then return { '', 0, 0, 0, '', 0 } end
local lastChange, problemAt = unpack(redis.call('HMGET', stream.state, 'lastChange', 'problemAt'))
return { checkpoint, 1, listing and 1 or 0, now - listedAt, lastChange or '', problemAt and 1 or 0 }
