-- Stores or reads a cluster's use of its quota.
--
-- Input:  usage   JSON to store, `none` if the cluster has no quota, or empty to read
-- Output: the JSON or nil, and why the cluster is stopped or nil

--- @include cluster

local usage = take(1)

if usage == 'none' then
  redis.call('HDEL', usageKey, 'report', 'maxKeys')
elseif usage ~= '' and known then
  evenIfFull()
  redis.call('HSET', usageKey, 'report', usage)
end
return { redis.call('HGET', usageKey, 'report'), overQuota }
