-- Tells the watcher that makes a controller's resyncs whether a pass is due.
--
-- Input:  assignment, token, controller
--         version    the watcher's version of the function
--         periodMs   the longest time between passes
-- Output: the number of the pass, or nil if none is due

--- @include resyncs

local assignment, token, controller, version, periodMs = take(5)
local lane = laneOf(controller)

if not holdsAssignment(assignment, token) then return superseded('another watcher has the resyncs') end
local reason = whyResyncIsDue(lane, version, periodMs)
if not reason then return false end
if reason == 'stale' then requestResync(lane) end
return redis.call('HGET', lane.resync, 'wanted')
