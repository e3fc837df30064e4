-- Replaces what a watcher follows, and removes what dead watchers have left.
--
-- Input:  watcher, digest, json
-- Output: none

--- @include membership

local watcher, digest, json = take(3)

for _, field in ipairs(redis.call('HKEYS', coverageKey)) do
  local publisher = string.match(field, '^%S+')
  local expires = tonumber(redis.call('ZSCORE', processesKey, 'watcher ' .. publisher)) or 0
  if publisher == watcher or expires < now then redis.call('HDEL', coverageKey, field) end
end
redis.call('HSET', coverageKey, watcher .. ' ' .. digest, json)
