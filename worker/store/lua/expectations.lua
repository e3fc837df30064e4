-- Expectations keep a run from reading a mirror that is older than the key's own earlier writes.
--
-- `lane.lastWrites` has JSON for each key whose last run wrote: the `epoch`, its expectations under the name `writes`,
-- and the versions of its own writes under the name `echoes`. An expectation is `{ stream, version, deletedKey }`.

--- @include cluster

-- Whether the mirror shows a write: its checkpoint has reached the version, and a deleted version is gone.
local function isMet(expectation)
  local streamId, version, deletedKey = unpack(expectation)
  local stream = streamOf(streamId)
  local checkpoint = redis.call('HGET', stream.state, 'checkpoint') or ''
  -- Versions are compared as text, since they may be too large for a Lua number.
  if #checkpoint < #version or (#checkpoint == #version and checkpoint < version) then return false end
  local object = deletedKey and redis.call('HGET', stream.objects, deletedKey)
  return not (object and string.find(object, '"resourceVersion":"' .. version .. '"', 1, true))
end

-- Whether the mirror shows every one of the writes.
local function areAllMet(expectations)
  for _, expectation in ipairs(expectations) do
    if not isMet(expectation) then return false end
  end
  return true
end
