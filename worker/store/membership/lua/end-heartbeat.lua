-- Ends a process's membership at once, so that the others need not wait for its heartbeat to run out.
--
-- Input:  process   `ROLE ID`
--         then the clusters in which it leaves something to do
-- Output: none

--- @include membership

removeProcess(take(1))
wakeWatchers(takeAll())
