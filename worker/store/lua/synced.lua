-- When a stream's mirror may be read. It must have been listed in this epoch, and a watcher must be following it:
--
--   no watcher has the stream any more   it is unreadable at once, and is removed after the grace period
--   the cluster has no watcher at all    it is read until the grace period has passed
--   its watcher reports a problem        likewise
--
-- A watcher that comes back in time resumes from the checkpoint in each case. One that comes later lists again.
--
-- The hash `stream.state` has:
--
--   checkpoint                    the resourceVersion from which a watch resumes
--   lastChange                    the version and digest of the last change watched, by which a restore is noticed
--   synced, listedAt              the epoch in which it was last listed in full, and when
--   listing                       set while a list is under way or owed
--   problem, refused, problemAt   why it cannot be followed, whether the API server refuses it, and since when
--   abandonedAt, wasSynced        since when no watcher has it, and what `synced` was until then
--   shape, indexes, controllers   what is stored of each object, what is indexed, and who uses it
--   unmapped:CONTROLLER           the last commit that the controller's mappers have yet to see

--- @include cluster

-- Covers a watcher's restart, and several of its periodic syncs of a large fleet.
local GRACE_MS = 60000

-- Whether a watcher has synced the cluster within the grace period.
local function hasWatcher() return now - (tonumber(redis.call('HGET', meta, 'attendedAt')) or 0) < GRACE_MS end

-- Remembers a true answer of `hasWatcher` for the rest of the script.
local isWatched

-- Returns the reason that a stream's mirror may not be read, or nil if it may.
local function whyUnsynced(stream)
  if overQuota then return overQuota end
  local synced, problem, problemAt, abandonedAt =
    unpack(redis.call('HMGET', stream.state, 'synced', 'problem', 'problemAt', 'abandonedAt'))
  if abandonedAt then return 'no watcher follows it: give watchers and workers the same settings' end
  if not epoch or synced ~= epoch then return problem or 'no watcher has finished listing it' end
  if problem and problemAt and now - problemAt >= GRACE_MS then return problem end
  isWatched = isWatched or hasWatcher()
  if not isWatched then return 'no watcher is running' end
end
