-- Tracks a list of a stream, whose objects go through commit.lua. A list shows no deletions, so this notes the keys
-- that the list has, and the stored keys that are left over at its end are the deleted ones.
--
-- Input:  streamId, token, and one step:
--           `begin`
--           `saw`, then the keys of a page
--           `unseen`, then the key to go on after, or empty
--           `finish`, then the list's resourceVersion
-- Output: for `unseen`, the key to go on after or empty, then a page of the stored keys that the list did not have

--- @include stream-writer

local PAGE_SIZE = 500

local step = take(1)

evenIfFull()
if step == 'begin' then
  redis.call('HSET', stream.state, 'listing', 1)
  redis.call('UNLINK', stream.listed)
elseif step == 'saw' then
  redis.call('SADD', stream.listed, unpack(takeAll()))
elseif step == 'unseen' then
  local after = take(1)
  local page = redis.call('ZRANGEBYLEX', stream.names, '(' .. after, '+', 'LIMIT', 0, PAGE_SIZE)
  local reply = { page[PAGE_SIZE] or '' }
  for _, key in ipairs(page) do
    if redis.call('SISMEMBER', stream.listed, key) == 0 then reply[#reply + 1] = key end
  end
  return reply
else
  local checkpoint = take(1)
  -- The first list of an epoch enqueues only recently changed objects, so a resync follows it.
  if redis.call('HGET', stream.state, 'synced') ~= epoch then resyncUsersOf(stream) end
  redis.call('HSET', stream.state, 'synced', epoch, 'checkpoint', checkpoint, 'listedAt', now)
  redis.call('HDEL', stream.state, 'listing', 'lastChange')
  redis.call('UNLINK', stream.listed)
  clearProblem()
end
