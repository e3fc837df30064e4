-- Stores a worker's report, and removes those that have run out.
--
-- Input:  worker
--         report   JSON, or empty to withdraw it
-- Output: none

--- @include membership

-- A worker that has not reported for this long is taken for dead.
local REPORT_LIFE_MS = 6000

local worker, report = take(2)

redis.call('ZADD', reportEndsKey, report == '' and 0 or now + REPORT_LIFE_MS, worker)
redis.call('HSET', reportsKey, worker, report)
for _, id in ipairs(redis.call('ZRANGEBYSCORE', reportEndsKey, '-inf', now)) do
  redis.call('ZREM', reportEndsKey, id)
  redis.call('HDEL', reportsKey, id)
end
redis.call('PEXPIRE', reportsKey, REPORT_LIFE_MS)
redis.call('PEXPIRE', reportEndsKey, REPORT_LIFE_MS)
