-- Removes the findings of controllers that no watcher has had loaded for some time. Should one come back, a resync
-- publishes them again.
--
-- Input:  unusedMs, then the controllers that the caller has loaded
-- Output: none

--- @include findings
--- @include resyncs

local unusedMs = take(1)

for controller in takeEach(1) do redis.call('ZADD', publishersKey, 'XX', now, controller) end
for _, controller in ipairs(redis.call('ZRANGEBYSCORE', publishersKey, '-inf', '(' .. (now - unusedMs))) do
  clearFindings(laneOf(controller))
  requestResync(laneOf(controller))
end
