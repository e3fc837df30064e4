-- Finds the id of each cluster by any of its aliases, and has all of them lead to it. The first proposal wins.
--
-- Input:  for each cluster:
--           aliases    with spaces between them, the surest first
--           proposal   its id if no alias has one yet, or empty to ask only
-- Output: for each cluster its id, or nil

local DAY_MS = 24 * 3600000
-- An alias that no process has used in this time is forgotten. One in use is renewed once a day.
local ALIAS_LIFE_MS = 30 * DAY_MS

local ids = {}
for aliases, proposal in takeEach(2) do
  local keys, id = {}, false
  for alias in string.gmatch(aliases, '%S+') do keys[#keys + 1] = base .. 'keyspace:' .. alias end
  for _, key in ipairs(keys) do id = id or redis.call('GET', key) end
  id = id or (proposal ~= '' and proposal)
  for _, key in ipairs(id and keys or {}) do
    if redis.call('GET', key) ~= id or redis.call('PTTL', key) < ALIAS_LIFE_MS - DAY_MS then
      redis.call('SET', key, id, 'PX', ALIAS_LIFE_MS)
    end
  end
  ids[#ids + 1] = id
end
return ids
