-- Reads the workers' reports.
--
-- Input:  none
-- Output: the JSON of each that has not run out

--- @include membership

local reports = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', reportEndsKey, now, '+inf')) do
  reports[#reports + 1] = redis.call('HGET', reportsKey, id) or nil
end
return reports
