-- Reads one object or a page of a stream, if its mirror may be read.
--
-- Input:  readerEpoch, streamId, and one mode:
--           `get`, then the key
--           `objects` or `keys`, then:
--             index         its name, or empty for all objects
--             entryPrefix   what stands before a key in the index, or empty
--             keyPrefix     `NAMESPACE/`, or empty
--             after         the key to go on after, or empty
-- Output: a string, which says why the mirror may not be read, or else a list:
--           for `get`, the JSON if there is such an object
--           otherwise the key to go on after or empty, then key, json for each object. `keys` leaves the JSON empty

--- @include synced

local PAGE_SIZE = 500

local readerEpoch, streamId, mode = take(3)
local stream = streamOf(streamId)

if epoch ~= readerEpoch then return superseded('the mirror is being rebuilt') end
local unsynced = whyUnsynced(stream)
if unsynced then return unsynced end
if mode == 'get' then
  local key = take(1)
  return { redis.call('HGET', stream.objects, key) or nil }
end

local index, entryPrefix, keyPrefix, after = take(4)
if index ~= '' and not string.find(redis.call('HGET', stream.state, 'indexes'), ' ' .. index .. ' ', 1, true) then
  return 'no watcher keeps the index ' .. index
end
local from = after == '' and '[' .. entryPrefix .. keyPrefix or '(' .. entryPrefix .. after
local to = '(' .. entryPrefix .. keyPrefix .. string.char(255)
local entries = redis.call('ZRANGEBYLEX', index == '' and stream.names or stream.index, from, to, 'LIMIT', 0, PAGE_SIZE)

local reply, bytes, lastKey = { '' }, 0, nil
for _, entry in ipairs(entries) do
  local key = string.sub(entry, #entryPrefix + 1)
  if mode == 'objects' then bytes = bytes + redis.call('HSTRLEN', stream.objects, key) end
  if lastKey and bytes > BATCH_BYTES then
    reply[1] = lastKey
    return reply
  end
  -- An index function that does not always give the same values leaves entries of objects that are gone.
  local json = mode == 'keys' and '' or redis.call('HGET', stream.objects, key)
  if json then
    reply[#reply + 1] = key
    reply[#reply + 1] = json
  end
  lastKey = key
end
if #entries == PAGE_SIZE then reply[1] = lastKey end
return reply
