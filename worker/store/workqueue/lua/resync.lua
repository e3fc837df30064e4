-- Begins or ends a pass, for the watcher that makes a controller's resyncs. A pass that is requested while another is
-- under way has a higher number, and so stays due.
--
-- Input:  assignment, token, controller
--         version    the watcher's version of the function
--         periodMs   to ask whether a pass is due: the longest time between passes. Otherwise empty
--         finished   the number of the pass that has enqueued every key, or empty
-- Output: if it was asked, the number of the pass that is due, or nil

--- @include resyncs

local assignment, token, controller, version, periodMs, finished = take(6)
local lane = laneOf(controller)

if not holdsAssignment(assignment, token) then return superseded('another watcher has the resyncs') end
if finished ~= '' then return redis.call('HSET', lane.resync, 'done', finished, 'mappedBy', version, 'at', now) end
local reason = whyResyncIsDue(lane, version, periodMs)
if reason == 'stale' then requestResync(lane) end
return reason and redis.call('HGET', lane.resync, 'wanted')
