-- Counts the keys that use the lists which have an id.
--
-- Input:  controller
--         word       an id or an alias, in upper case
--         maxLists   how many of those lists to count the keys of
-- Output: the count, and how many lists have the id

--- @include findings

local controller, word, maxLists = take(3)
local findings = findingsOf(laneOf(controller))

local from, to = startingWith(idOf(findings, word))
local total = 0
for _, entry in ipairs(redis.call('ZRANGEBYLEX', findings.ids, from, to, 'LIMIT', 0, maxLists)) do
  total = total + redis.call('ZLEXCOUNT', findings.users, startingWith(string.sub(entry, #from)))
end
return { total, redis.call('ZLEXCOUNT', findings.ids, from, to) }
