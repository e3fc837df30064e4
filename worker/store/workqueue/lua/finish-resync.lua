-- Notes that a pass has enqueued every key. A pass that was requested meanwhile has a higher number, and stays due.
--
-- Input:  assignment, token, controller
--         version   the watcher's version of the function
--         pass      the number that due-resync.lua gave
-- Output: none

--- @include cluster

local assignment, token, controller, version, pass = take(5)

if not holdsAssignment(assignment, token) then return superseded('another watcher has the resyncs') end
redis.call('HSET', laneOf(controller).resync, 'done', pass, 'mappedBy', version, 'at', now)
