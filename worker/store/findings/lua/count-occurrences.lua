-- Counts the keys that use the lists which have an id.
--
-- Input:  controller
--         word       an id or an alias, in upper case
--         prefix     `NAMESPACE/`, or empty for all keys
--         builtIn    1 to count built-in subjects too
--         maxLists   how many of those lists to count the keys of
-- Output: the count, and how many more lists have the id

--- @include findings

local controller, word, prefix, builtIn, maxLists = take(5)
local findings = findingsOf(laneOf(controller))

local from, to = listsWith(idOf(findings, word), builtIn)
local total = 0
-- Any list may be the one that a namespace uses, so none is then left out.
local lists = redis.call('ZRANGEBYLEX', findings.ids, from, to, 'LIMIT', 0, prefix == '' and maxLists or -1)
for _, entry in ipairs(lists) do
  total = total + redis.call('ZLEXCOUNT', findings.users, usersOf(string.sub(entry, #from), prefix))
end
return { total, redis.call('ZLEXCOUNT', findings.ids, from, to) - #lists }
