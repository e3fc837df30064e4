-- The Redis keys of one cluster, and what many scripts ask of them. docs/reference/redis-layout.md has their types.
-- Some keys are stored under an older word than the one that the code uses. This file maps one to the other.

-- Each watcher that works in the cluster, to `EXPIRES NAMESPACES ABILITIES`.
local watchersKey = base .. 'watchers'
-- Each assignment, to the token of the watcher that holds it.
local holdersKey = base .. 'holders'
-- The streams that have a mirror.
local streamsKey = base .. 'streams'
-- What counts against the cluster's quota: the bytes of each `stream:STREAM`, of all `mirrors` and of the `lanes`, and
-- the number of `keys`. The scripts in ../quota keep their own state here too.
local usageKey = base .. 'usage'

local laneCache, streamCache = {}, {}

-- The Redis keys of a lane, which is one controller's workqueue in this cluster.
local function laneOf(controller)
  if laneCache[controller] then return laneCache[controller] end
  local prefix = base .. 'lane:' .. controller .. ':'
  laneCache[controller] = {
    controller = controller,
    prefix = prefix,
    states = prefix .. 'keys', -- Each key that is not idle, to its state. See scheduler.lua.
    locks = prefix .. 'locks', -- Running keys, by when their lock runs out.
    delayed = prefix .. 'delayed', -- Delayed keys, by when they are due.
    idleWorkers = prefix .. 'idle', -- The inboxes of workers that left the lane empty with room to spare.
    dirty = prefix .. 'again', -- Running keys that have changed since they began, to `LIST CAUSE VERSIONS`.
    lastWrites = prefix .. 'written', -- What each key's last run wrote. See expectations.lua.
    carried = prefix .. 'memos', -- The state that each key's last run left for the next.
    failures = prefix .. 'failures', -- Each failing key, to its count and message as JSON.
    deaths = prefix .. 'deaths', -- How many workers in a row were lost while running a key.
    observed = prefix .. 'observed', -- Writes that observe mode withheld, as `AT JSON`.
    versions = prefix .. 'versions', -- Each worker, to `EXPIRES VERSION` of the function that it runs.
    runs = prefix .. 'runs', -- Each key's recent runs. See history.lua.
    schedules = prefix .. 'schedules', -- Each schedule, to the last time that it fired, or 0 if it is suspended.
    resync = base .. 'resync:' .. controller, -- See resyncs.lua.
  }
  return laneCache[controller]
end

-- A namespace's pending keys, oldest first. `list` is `fresh` or `backlog`.
local function pendingOf(lane, list, namespace) return lane.prefix .. list .. ':' .. namespace end

-- The namespaces that have keys in a list, in the order of their turns.
local function ringOf(lane, list) return lane.prefix .. 'ring:' .. list end

-- The keys that a schedule has fired, and that have not been seen to finish.
local function firedKeysOf(lane, schedule) return lane.prefix .. 'fired:' .. schedule end

-- Has a lane's schedules, apart from those in the set `kept`, begin anew if they return, and so make up no time.
local function suspendSchedules(lane, kept)
  for _, id in ipairs(redis.call('HKEYS', lane.schedules)) do
    if not kept[id] then
      redis.call('UNLINK', firedKeysOf(lane, id))
      redis.call('HSET', lane.schedules, id, 0)
    end
  end
end

-- The Redis keys of a stream's mirror.
local function streamOf(id)
  streamCache[id] = streamCache[id] or {
    id = id,
    state = base .. 'stream:' .. id, -- The checkpoint, and whether the mirror may be read. See synced.lua.
    objects = base .. 'objects:' .. id, -- Each object's key, to its JSON.
    names = base .. 'names:' .. id, -- The objects' keys in order.
    index = base .. 'index:' .. id, -- Entries of the form `INDEX="VALUE"KEY`.
    listed = base .. 'listed:' .. id, -- The keys that a list in progress has seen.
  }
  return streamCache[id]
end

-- Deletes a stream's mirror and its state, and takes its bytes off the cluster's usage.
local function discardMirror(stream)
  local bytes = redis.call('HGET', usageKey, 'stream:' .. stream.id)
  redis.call('HDEL', usageKey, 'stream:' .. stream.id)
  if bytes then redis.call('HINCRBY', usageKey, 'mirrors', 0 - bytes) end
  redis.call('UNLINK', stream.state, stream.objects, stream.names, stream.index, stream.listed)
end

-- The field of a stream's state that is set while a controller's mappers have yet to see a commit.
local function unmappedField(controller) return 'unmapped:' .. controller end

-- The namespace of a key `NAMESPACE/NAME`. It is empty for a cluster-scoped object.
local function namespaceOf(key) return string.match(key, '^[^/]*') end

-- Stores the union of the namespaces of the cluster's watchers. The field is absent if any of them watches all.
local function storeWatchedNamespaces()
  local scopes = {}
  for i, entry in ipairs(redis.call('HVALS', watchersKey)) do scopes[i] = string.match(entry, '^%d+ (%S+)') end
  local union = string.gsub(table.concat(scopes, ' '), ',', ' ')
  if union == '' or string.find(union, '*', 1, true) then return redis.call('HDEL', meta, 'namespaces') end
  redis.call('HSET', meta, 'namespaces', ' ' .. union .. ' ')
end

-- Whether the watchers are confined to namespaces, and the key is in none of them.
local function isUnwatched(key)
  local namespace, watched = namespaceOf(key), redis.call('HGET', meta, 'namespaces')
  return watched and namespace ~= '' and not string.find(watched, ' ' .. namespace .. ' ', 1, true)
end

-- Whether a watcher's token still holds an assignment. Every write of a watcher is fenced by this.
local function holdsAssignment(id, token) return epoch and redis.call('HGET', holdersKey, id) == token end

-- Whether a run's token still holds a key's lock.
local function holdsLock(lane, key, token) return redis.call('HGET', lane.states, key) == 'running ' .. token end
