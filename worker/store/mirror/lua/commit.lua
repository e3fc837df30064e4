-- Changes the mirror, moves the checkpoint and enqueues the keys that the changes concern, all or nothing. This is why
-- no change is lost: a watcher that dies before it is replayed from the checkpoint, and after it the keys are in Redis.
--
-- Input:  streamId, token
--         commitId         unique to this call
--         from, to         the checkpoint that the commit builds on, and the new one
--         lastChange       the last change that the watcher has seen
--         shrinks          1 if the mirror does not grow by it
--         growth           the bytes that the mirror gains
--         keyBytes, keys   the most that the lanes gain
--         maxBytes, maxKeys   the cluster's allowance, or empty if it has no quota
--         four lists, each after its length:
--           the keys of deleted objects
--           key, json for each stored object
--           the index entries to remove
--           the index entries to add
--         the number of keys to enqueue, then controller, key, cause, versions for each
--         the controllers whose mappers have yet to see these changes
-- Output: the tickets that are to be sent as jobs, or nil if the allowance has no room for it

--- @include stream-writer
--- @include scheduler

-- Lua can pass only a few thousand arguments to one command. It is even, so that pairs stay together.
local PART_LENGTH = 1000

local commitId, from, to, lastChange, shrinks = take(5)
local growth, keyBytes, newKeys, maxBytes, maxKeys = take(5)

-- Iterates over the next list of the input, in parts that fit one command.
local function takeList()
  local left = tonumber((take(1)))
  return function()
    local length = math.min(left, PART_LENGTH)
    left = left - length
    if length > 0 then return { take(length) } end
  end
end

-- Adds every `step`th of the texts to a set that is ordered by text alone.
local function addInOrder(set, texts, step)
  local members, count = {}, 0
  for i = 1, #texts, step do
    members[count + 1], members[count + 2], count = '0', texts[i], count + 2
  end
  redis.call('ZADD', set, unpack(members))
end

if (redis.call('HGET', stream.state, 'checkpoint') or '') ~= from then return superseded('the checkpoint has moved') end
if maxBytes ~= '' then
  local mirrors, lanes, keys = unpack(redis.call('HMGET', usageKey, 'mirrors', 'lanes', 'keys'))
  local bytes = growth + keyBytes
  if bytes > 0 and (mirrors or 0) + (lanes or 0) + bytes > tonumber(maxBytes) then return false end
  if newKeys ~= '0' and (keys or 0) + newKeys > tonumber(maxKeys) then return false end
end
if shrinks == '1' then evenIfFull() end
-- This is the first write, so a Redis that is out of memory refuses any other commit whole.
redis.call('HSET', stream.state, 'checkpoint', to, 'lastChange', lastChange)
if growth ~= '0' then
  redis.call('HINCRBY', usageKey, 'stream:' .. streamId, growth)
  redis.call('HINCRBY', usageKey, 'mirrors', growth)
end
if maxBytes ~= '' and newKeys ~= '0' then
  redis.call('HINCRBY', usageKey, 'lanes', keyBytes)
  redis.call('HINCRBY', usageKey, 'keys', newKeys)
end

for keys in takeList() do
  redis.call('HDEL', stream.objects, unpack(keys))
  redis.call('ZREM', stream.names, unpack(keys))
end
for objects in takeList() do
  if redis.call('HSET', stream.objects, unpack(objects)) > 0 then addInOrder(stream.names, objects, 2) end
end
for entries in takeList() do redis.call('ZREM', stream.index, unpack(entries)) end
for entries in takeList() do addInOrder(stream.index, entries, 1) end
for _ = 1, take(1) do
  local controller, key, cause, versions = take(4)
  enqueue(laneOf(controller), key, 'fresh', cause, versions ~= '' and versions)
end
for controller in takeEach(1) do redis.call('HSET', stream.state, unmappedField(controller), commitId) end
return sendTickets()
