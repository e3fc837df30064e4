-- Enqueues, one page at a time, every key that has findings, so that it can withdraw them. Findings whose object went
-- while nobody watched are dropped at once.
--
-- Input:  ticketPrefix, controller, cursor
-- Output: the next cursor, and the new tickets

--- @include scheduler
--- @include findings
--- @include scan

local ticketPrefix, controller, cursor = take(3)
local lane = laneOf(controller)
local findings = findingsOf(lane)

local nextCursor = scanPage(findings.subjects, cursor, function(key)
  dropFindingsIfGone(findings, key)
  enqueue(lane, key, 'backlog', 'resync')
end)
return { nextCursor, dispatchTouched(ticketPrefix) }
