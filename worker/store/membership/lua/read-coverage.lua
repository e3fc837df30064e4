-- Reads what the live watchers follow, or else what the last ones did.
--
-- Input:  knownRevision   what the caller has, or empty
-- Output: the number of live watchers, and of those that have published
--         the revision
--         the JSON of each, or none if the caller has this revision

--- @include membership

local knownRevision = take(1)

local watchers, isLive = 0, {}
for _, process in ipairs(redis.call('ZRANGEBYSCORE', processesKey, now, '+inf')) do
  local watcher = string.match(process, '^watcher (.*)')
  if watcher then watchers, isLive[watcher] = watchers + 1, true end
end
local all, live = redis.call('HKEYS', coverageKey), {}
for _, field in ipairs(all) do
  if isLive[string.match(field, '^%S+')] then live[#live + 1] = field end
end
local fields = #live > 0 and live or all
table.sort(fields)
local revision = table.concat(fields, ' ')
local hasChanged = #fields > 0 and revision ~= knownRevision
return { watchers, #live, revision, hasChanged and redis.call('HMGET', coverageKey, unpack(fields)) or {} }
