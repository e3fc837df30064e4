-- Reads what a controller has published about one subject.
--
-- Input:  controller
--         subject   its kind, namespace and name, with tabs between them
-- Output: for each key that has published about it: key, `CHANGED_AT JSON`, and the text of each part's list

--- @include findings

local MAX_KEYS = 10

local controller, subject = take(2)
local findings = findingsOf(laneOf(controller))

local from, to = startingWith('subject\t' .. subject)
local replies = {}
for i, entry in ipairs(redis.call('ZRANGEBYLEX', findings.order, from, to, 'LIMIT', 0, MAX_KEYS)) do
  local key, lists = string.sub(entry, #from), {}
  for j, part in ipairs(cjson.decode(storedRecord(findings, key)).parts) do
    lists[j] = redis.call('HGET', findings.lists, part.list) or ''
  end
  replies[i] = { key, redis.call('HGET', findings.subjects, key), lists }
end
return replies
