-- Reads who has a heartbeat.
--
-- Input:  none
-- Output: `ROLE ID` of each live process

--- @include membership

return redis.call('ZRANGEBYSCORE', processesKey, now, '+inf')
