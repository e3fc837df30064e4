-- Sends a ticket for a lane that has pending keys, for a worker that has more of them than it can run.
--
-- Input:  controller
-- Output: the ticket, if it is to be sent as a job

--- @include scheduler

local lane = laneOf(take(1))

owedTickets[lane] = firstPendingList(lane)
return sendTickets()
