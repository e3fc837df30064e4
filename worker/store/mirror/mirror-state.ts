// When a stream's mirror may be read. It must have been listed in this epoch, and somebody must be following it:
//
//   no watcher has the stream any more   `synced` is taken away at once, and the mirror is removed after the grace
//   the cluster has no watcher at all    it is read until the grace has passed
//   its watcher reports a problem        likewise
//
// A watcher that comes back in time resumes from the checkpoint in each case. One that comes later lists again.

/** Covers a watcher's restart, and several of its patrols of a large fleet. */
export const GRACE_MS = 60_000;

/** The most JSON that one script reads or writes, unless a single object is larger. */
export const BATCH_BYTES = 2 ** 20;

/** Lua. `whyUnsynced` gives the reason that a mirror may not be read, or nil. */
export const SYNCED = `
local function hasWatcher()
  if now - (tonumber(redis.call('HGET', meta, 'attendedAt')) or 0) < ${GRACE_MS} then return true end
  -- Not every release that shares this layout notes the time.
  for _, entry in ipairs(redis.call('HVALS', base .. 'watchers')) do
    if now - string.match(entry, '^%d+') < ${GRACE_MS} then return true end
  end
end

local isWatched
local function whyUnsynced(stream)
  local synced, problem, problemAt, abandoned =
    unpack(redis.call('HMGET', base .. 'stream:' .. stream, 'synced', 'problem', 'problemAt', 'abandonedAt'))
  if abandoned then return 'no watcher follows it: give watchers and workers the same settings' end
  if not epoch or synced ~= epoch then return problem or 'no watcher has finished listing it' end
  if problem and problemAt and now - problemAt >= ${GRACE_MS} then return problem end
  isWatched = isWatched or hasWatcher()
  if not isWatched then return 'no watcher is running' end
end
`;

/** Lua, after `SYNCED`. When a watcher returns too late, no mirror may be read until it has been listed again. */
export const RETURNING = `
local function distrustIfUnattended()
  if hasWatcher() then return end
  for _, stream in ipairs(redis.call('ZRANGE', base .. 'streams', 0, -1)) do
    local state = base .. 'stream:' .. stream
    if redis.call('HGET', state, 'synced') == epoch then
      redis.call('HSET', state, 'listing', 1, 'problem', 'it is being listed after a time without a watcher',
        'refused', 0, 'problemAt', now - ${GRACE_MS})
      redis.call('HDEL', base .. 'holders', stream)
    end
  end
end
`;

/** Lua that runs every key of the controllers that a stream serves. */
export const RESYNC_USERS = `
local function resyncUsers(stream)
  local controllers = redis.call('HGET', base .. 'stream:' .. stream, 'controllers')
  for controller in pairs(cjson.decode(controllers or '{}')) do wantResync(controller) end
end
`;

/**
 * Lua. `retireStreams` deals with the streams that are not in the table `followed`, and is true once none is left.
 * Those in `givenUp` were left on purpose, and get no grace. Their controllers are resynced, since a run may have
 * read such a mirror for a change that only its replacement had seen.
 */
export const RETIRING = `${RESYNC_USERS}
local function retireStreams(followed, givenUp)
  local isDone = true
  for _, stream in ipairs(redis.call('ZRANGE', base .. 'streams', 0, -1)) do
    if followed[stream] == nil then
      local state = base .. 'stream:' .. stream
      local synced, abandonedAt = unpack(redis.call('HMGET', state, 'synced', 'abandonedAt'))
      if not abandonedAt then
        resyncUsers(stream)
        redis.call('HSET', state, 'abandonedAt', now, 'wasSynced', synced or '')
        redis.call('HDEL', state, 'synced')
        redis.call('HDEL', base .. 'holders', stream)
      end
      if givenUp[stream] ~= nil or now - (abandonedAt or now) >= ${GRACE_MS} then
        for _, part in ipairs({ 'stream:', 'objects:', 'names:', 'index:', 'listed:' }) do
          redis.call('UNLINK', base .. part .. stream)
        end
        redis.call('ZREM', base .. 'streams', stream)
      else
        isDone = false
      end
    end
  end
  return isDone
end
`;
