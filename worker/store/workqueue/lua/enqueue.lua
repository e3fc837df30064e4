-- Enqueues keys of one controller.
--
-- Input:  controller
--         list           `fresh` or `backlog`
--         wantsResync    1 to request a resync as well
--         mappedStream   a stream whose changes these keys were mapped from, or empty
--         mappedCommit   the last commit of that stream that the mappers have now seen
--         then key, cause for each key
-- Output: the tickets that are to be sent as jobs

--- @include scheduler
--- @include resyncs

local controller, list, wantsResync, mappedStream, mappedCommit = take(5)
local lane = laneOf(controller)

if retryAt then return superseded(overQuota) end
-- Mappers and triggers can name any number of keys between two of the watcher's measurements.
local maxKeys = list == 'fresh' and tonumber(redis.call('HGET', usageKey, 'maxKeys'))
if maxKeys and redis.call('HLEN', lane.states) > maxKeys then return superseded('the cluster is over quota') end

for key, cause in takeEach(2) do enqueue(lane, key, list, cause) end
if wantsResync == '1' then requestResync(lane) end
if mappedStream ~= '' then
  local stream, field = streamOf(mappedStream), unmappedField(controller)
  -- A later commit has replaced the value if more changes wait for the mappers.
  if redis.call('HGET', stream.state, field) == mappedCommit then redis.call('HDEL', stream.state, field) end
end
return sendTickets()
