-- Replaces a cluster's reservation of its tenant's quota. The hash has `TENANT BYTES KEYS WITHHELD` for each cluster's
-- id, and the sums under `TENANT RESOURCE`, where a resource is its place in that list.
--
-- Input:  cluster, and unless the reservation is to end:
--           tenant
--           the bytes, keys and withheld that the cluster wants, and then the tenant's limits of them
-- Output: what is granted of each, and what the tenant's other clusters have of each

local quotasKey = base .. 'quotas'

local cluster, tenant = take(2)
local wanted, limits = { take(3) }, { take(3) }

local earlier = { string.match(redis.call('HGET', quotasKey, cluster) or '', '^(%S+) (%d+) (%d+) (%d+)') }
redis.call('HDEL', quotasKey, cluster)
local owner = tenant or earlier[1]
if not owner then return false end

local granted, others = {}, {}
for i = 1, 3 do
  local field, had = owner .. ' ' .. i, tonumber(earlier[i + 1] or 0)
  local rest = (redis.call('HGET', quotasKey, field) or 0) - had
  local amount = tenant and math.min(tonumber(wanted[i]), math.max(had, limits[i] - rest)) or 0
  granted[i], others[i] = string.format('%d', amount), string.format('%d', rest)
  if rest + amount > 0 then
    redis.call('HSET', quotasKey, field, rest + amount)
  else
    redis.call('HDEL', quotasKey, field)
  end
end
if tenant then redis.call('HSET', quotasKey, cluster, tenant .. ' ' .. table.concat(granted, ' ')) end
return { granted, others }
