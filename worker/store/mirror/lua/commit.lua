-- Changes the mirror, moves the checkpoint and enqueues the keys that the changes concern, all or nothing. This is why
-- no change is lost: a watcher that dies before it is replayed from the checkpoint, and after it the keys are in Redis.
--
-- Input:  streamId, token
--         commitId         unique to this call
--         from, to         the checkpoint that the commit builds on, and the new one
--         shrinks          1 if the mirror does not grow by it
--         the number of objects, then for each:
--           key, json      empty for a deletion
--           the number of index entries to remove, and those
--           the number of index entries to add, and those
--         the number of keys to enqueue, then controller, key, cause, versions for each
--         the controllers whose mappers have yet to see these changes
-- Output: the tickets that are to be sent as jobs

--- @include stream-writer
--- @include scheduler

local commitId, from, to, shrinks = take(4)

if (redis.call('HGET', stream.state, 'checkpoint') or '') ~= from then return superseded('the checkpoint has moved') end
if shrinks == '1' then evenIfFull() end
-- This is the first write, so a Redis that is out of memory refuses any other commit whole.
redis.call('HSET', stream.state, 'checkpoint', to)

for _ = 1, take(1) do
  local key, json = take(2)
  if json == '' then
    redis.call('HDEL', stream.objects, key)
    redis.call('ZREM', stream.names, key)
  elseif redis.call('HSET', stream.objects, key, json) == 1 then
    redis.call('ZADD', stream.names, 0, key)
  end
  for _ = 1, take(1) do redis.call('ZREM', stream.index, take(1)) end
  for _ = 1, take(1) do redis.call('ZADD', stream.index, 0, take(1)) end
end
for _ = 1, take(1) do
  local controller, key, cause, versions = take(4)
  enqueue(laneOf(controller), key, 'fresh', cause, versions ~= '' and versions)
end
for controller in takeEach(1) do redis.call('HSET', stream.state, unmappedField(controller), commitId) end
return sendTickets()
