-- Reads what a controller has published about one subject, or about the revisions of one workload, latest first.
--
-- Input:  controller
--         subject   its kind, namespace and name, with tabs between them
-- Output: for each key that has published about it: key, `CHANGED_AT JSON`, and the text of each part's list

--- @include findings

local MAX_KEYS = 10

local controller, subject = take(2)
local findings = findingsOf(laneOf(controller))

local replies = {}
for _, sort in ipairs({ 'subject', 'revision' }) do
  local from, to = startingWith(sort .. '\t' .. subject)
  for _, entry in ipairs(redis.call('ZRANGEBYLEX', findings.order, from, to, 'LIMIT', 0, MAX_KEYS)) do
    local key, lists = string.match(entry, sort == 'revision' and '\t(.*)' or '.*', #from), {}
    for i, part in ipairs(cjson.decode(storedRecord(findings, key)).parts) do
      lists[i] = redis.call('HGET', findings.lists, part.list) or ''
    end
    replies[#replies + 1] = { key, redis.call('HGET', findings.subjects, key), lists }
  end
end
return replies
