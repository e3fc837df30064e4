-- The findings that a lane's keys have published. Many workloads share an image, so each distinct list of findings is
-- stored once, under its digest, and goes when its last user does. Tabs separate the words of every entry.

--- @include cluster

-- The controllers that have findings, by when a watcher last had each loaded.
local publishersKey = base .. 'publishers'

-- Starts the scopes and the digests of built-in subjects, so that they are counted and ordered apart from the rest.
local BUILT_IN = '~'
-- A clean subject has no rank, and a search lists it after all others.
local LAST_RANK = string.rep('9', 31)

-- The Redis keys of a lane's findings. A scope is `*` or a namespace.
local function findingsOf(lane)
  local prefix = lane.prefix .. 'findings:'
  return {
    subjects = prefix .. 'subjects', -- Each key, to `CHANGED_AT JSON` of its SubjectRecord.
    -- `all|failed|uncovered SCOPE RANK KEY`, `named SCOPE RANK LABEL KEY`, `subject KIND NAMESPACE NAME KEY`, and
    -- `revision KIND NAMESPACE NAME AGE KEY` under the name of a workload.
    order = prefix .. 'order',
    counts = prefix .. 'counts', -- `SCOPE COUNTER`, `listed` and `complete`.
    lists = prefix .. 'lists', -- Each digest, to the text of its list.
    users = prefix .. 'users', -- `DIGEST KEY`.
    ids = prefix .. 'ids', -- `ID DIGEST`, with the id in upper case.
    aliases = prefix .. 'aliases', -- Each alias, to its id, once for all lists. Both are in upper case.
    awaited = prefix .. 'awaited', -- Keys that wait for a lease and have published nothing.
  }
end

-- The two ends of the lexical range of the entries whose first words are `words`.
local function startingWith(words) return '[' .. words .. '\t', '(' .. words .. '\n' end

-- The JSON of a key's record, or false.
local function storedRecord(findings, key)
  local value = redis.call('HGET', findings.subjects, key)
  return value and string.sub(value, string.find(value, ' ', 1, true) + 1)
end

-- Changes a counter. One that reaches zero is removed.
local function addCount(findings, field, amount)
  if amount ~= 0 and redis.call('HINCRBY', findings.counts, field, amount) == 0 then
    redis.call('HDEL', findings.counts, field)
  end
end

-- Adds an entry to an index if `sign` is 1, and removes it if `sign` is -1.
local function indexEntry(set, entry, sign)
  if sign > 0 then redis.call('ZADD', set, 0, entry) else redis.call('ZREM', set, entry) end
end

local function hasId(findings, id) return redis.call('ZLEXCOUNT', findings.ids, startingWith(id)) > 0 end

-- The id that a word in upper case is an alias of, unless it is an id itself.
local function idOf(findings, word)
  return not hasId(findings, word) and redis.call('HGET', findings.aliases, word) or word
end

-- The two ends of the range of `ids` that names the lists with an id.
local function listsWith(id, withBuiltIn)
  local from, to = startingWith(id)
  return from, withBuiltIn == '1' and to or '(' .. id .. '\t' .. BUILT_IN
end

-- The two ends of the range of `users` that has a list's keys with a prefix. No key has the byte 255.
local function usersOf(list, prefix) return '[' .. list .. '\t' .. prefix, '(' .. list .. '\t' .. prefix .. '\255' end

-- Adds or removes a list's ids and its size. An alias goes with the last list that has its id.
local function indexList(findings, digest, text, sign)
  local size = 0
  for id, aliases in string.gmatch(string.upper(text), '\n([^\t]+)\t[^\t]*\t[^\t\n]*\t?[^\t\n]*([^\n]*)') do
    indexEntry(findings.ids, id .. '\t' .. digest, sign)
    if aliases ~= '' and (sign > 0 or not hasId(findings, id)) then
      for alias in string.gmatch(aliases, '[^\t]+') do
        if sign > 0 then
          redis.call('HSET', findings.aliases, alias, id)
        else
          redis.call('HDEL', findings.aliases, alias)
        end
      end
    end
    size = size + 1
  end
  addCount(findings, 'listed', sign * size)
end

-- Adds or removes a record's counts, its places in the order, and its use of lists.
local function indexRecord(findings, key, record, sign)
  local subject, workload = record.subject, record.revisionOf
  local bySubject = table.concat({ 'subject', subject.kind, subject.namespace, subject.name, key }, '\t')
  indexEntry(findings.order, bySubject, sign)
  local label = subject.kind .. ' ' .. subject.namespace .. '/' .. subject.name
  if workload then
    local age = string.format('%010d', 1e9 - (workload.number or 0))
    local byWorkload = table.concat({ 'revision', workload.kind, subject.namespace, workload.name, age, key }, '\t')
    indexEntry(findings.order, byWorkload, sign)
    label = label .. ' ' .. workload.kind .. ' ' .. subject.namespace .. '/' .. workload.name
  end
  local named = table.concat({ record.rank ~= '' and record.rank or LAST_RANK, string.lower(label), key }, '\t')
  for _, namespace in ipairs({ '*', subject.namespace ~= '' and subject.namespace or nil }) do
    local scope = record.builtIn and BUILT_IN .. namespace or namespace
    for counter, amount in pairs(record.counts) do addCount(findings, scope .. '\t' .. counter, sign * amount) end
    local place = '\t' .. scope .. '\t' .. record.rank .. '\t' .. key
    if record.rank ~= '' then indexEntry(findings.order, 'all' .. place, sign) end
    indexEntry(findings.order, 'named\t' .. scope .. '\t' .. named, sign)
    for _, only in ipairs({ 'failed', 'uncovered' }) do
      if record.counts[only] == 1 then indexEntry(findings.order, only .. place, sign) end
    end
  end
  for _, part in ipairs(record.parts) do
    if part.list ~= '' then indexEntry(findings.users, part.list .. '\t' .. key, sign) end
  end
end

-- Replaces a key's record, or removes it if `json` is nil. Lists that have lost their last user go too.
local function replaceFindings(findings, key, json)
  redis.call('SREM', findings.awaited, key)
  local earlier = storedRecord(findings, key)
  earlier = earlier and cjson.decode(earlier)
  if earlier then indexRecord(findings, key, earlier, -1) end
  if json then
    redis.call('HSET', findings.subjects, key, now .. ' ' .. json)
    indexRecord(findings, key, cjson.decode(json), 1)
  elseif earlier then
    redis.call('HDEL', findings.subjects, key)
  end
  for _, part in ipairs(earlier and earlier.parts or {}) do
    local isUnused = redis.call('ZLEXCOUNT', findings.users, startingWith(part.list)) == 0
    local text = isUnused and redis.call('HGET', findings.lists, part.list)
    if text then
      indexList(findings, part.list, text, -1)
      redis.call('HDEL', findings.lists, part.list)
    end
  end
end

-- Whether an object is known to be gone, or out of the watchers' sight. An unlisted mirror proves nothing.
local function isGone(mirrorId, key)
  if isUnwatched(key) then return true end
  local isListed = false
  -- The cluster may have been confined to namespaces, or set free, since the findings were published.
  for _, id in ipairs({ mirrorId, mirrorId .. '@' .. namespaceOf(key) }) do
    local stream = streamOf(id)
    if redis.call('HGET', stream.state, 'synced') == epoch then
      if redis.call('HEXISTS', stream.objects, key) == 1 then return false end
      isListed = true
    end
  end
  return isListed
end

-- Removes a key's findings if one of the objects that they need is gone.
local function dropFindingsIfGone(findings, key)
  local json = epoch and storedRecord(findings, key)
  for _, need in ipairs(json and cjson.decode(json).needs or {}) do
    if isGone(unpack(need)) then return replaceFindings(findings, key) end
  end
end

-- Removes all of a lane's findings.
local function clearFindings(lane)
  if redis.call('ZREM', publishersKey, lane.controller) == 0 then return end
  local findings = findingsOf(lane)
  for _, part in ipairs({ 'subjects', 'order', 'counts', 'lists', 'users', 'ids', 'aliases', 'awaited' }) do
    redis.call('UNLINK', findings[part])
  end
end
