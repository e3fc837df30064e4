-- Enqueues the keys of one time of a schedule, and notes in the same step that the time has passed. So a repeat of this
-- call, or a watcher that takes over, enqueues nothing.
--
-- Input:  assignment, token, controller, id
--         time      in epoch milliseconds
--         isLast    0 if more keys of this time follow
--         follows   1 to remember the keys until they have finished
--         cause, then the keys
-- Output: the tickets that are to be sent as jobs

--- @include scheduler

local assignment, token, controller, id, time, isLast, follows, cause = take(8)
local lane, keys = laneOf(controller), takeAll()

if not holdsAssignment(assignment, token) then return superseded('another watcher has the schedules') end
if tonumber(time) <= (tonumber(redis.call('HGET', lane.schedules, id)) or 0) then return {} end

if isLast == '1' then redis.call('HSET', lane.schedules, id, time) end
if follows == '1' then callForAll('SADD', firedKeysOf(lane, id), keys) end
for _, key in ipairs(keys) do enqueue(lane, key, 'fresh', cause) end
return sendTickets()
