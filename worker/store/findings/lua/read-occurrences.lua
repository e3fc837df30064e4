-- Reads a page of the places where an id occurs, in the order of list and key.
--
-- Input:  controller
--         word                  an id or an alias, in upper case
--         prefix                `NAMESPACE/`, or empty for all keys
--         builtIn               1 to read those of built-in subjects too
--         afterList, afterKey   the last occurrence that the caller has, or empty
--         limit
-- Output: for each: the list's digest, key, `CHANGED_AT JSON`, and the list's lines that have the id

--- @include findings

local controller, word, prefix, builtIn, afterList, afterKey, limit = take(7)
local findings = findingsOf(laneOf(controller))
local id = idOf(findings, word)

local function linesWithId(list)
  local text = redis.call('HGET', findings.lists, list)
  local upper, lines, at = string.upper(text), {}, 0
  while true do
    at = string.find(upper, '\n' .. id .. '\t', at + 1, true)
    if not at then return table.concat(lines) end
    lines[#lines + 1] = string.match(text, '^\n[^\n]*', at)
  end
end

local from, to = listsWith(id, builtIn)
local replies = {}
-- Each list has a user, but those of `afterList` may all have been given, so one more list than `limit` is read.
-- A namespace may use few of them, so all are then read.
local maxLists = prefix == '' and limit + 1 or -1
for _, entry in ipairs(redis.call('ZRANGEBYLEX', findings.ids, from .. afterList, to, 'LIMIT', 0, maxLists)) do
  if #replies == tonumber(limit) then break end
  local list = string.sub(entry, #from)
  local first, last = usersOf(list, prefix)
  local start = list == afterList and '(' .. list .. '\t' .. afterKey or first
  local users = redis.call('ZRANGEBYLEX', findings.users, start, last, 'LIMIT', 0, limit - #replies)
  local lines = #users > 0 and linesWithId(list)
  for _, user in ipairs(users) do
    local key = string.sub(user, #list + 2)
    replies[#replies + 1] = { list, key, redis.call('HGET', findings.subjects, key), lines }
  end
end
return replies
