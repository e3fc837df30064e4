-- Replaces a cluster's reservation of its tenant's quota. The hash has `TENANT BYTES KEYS WITHHELD` for each cluster's
-- id, and the sums under `TENANT RESOURCE`, where a resource is its place in that list. `* 1` has the
-- bytes of all tenants.
--
-- Input:  cluster, and unless the reservation is to end:
--           tenant
--           the bytes, keys and withheld that the cluster wants, and then the tenant's limits of them
--           commonBytes   the tenant gets at most half of what the other tenants leave of these, unless it is 0
-- Output: what is granted of each, what the tenant's other clusters have of each, and the tenant's limit of bytes

local quotasKey = base .. 'quotas'

local cluster, tenant = take(2)
local wanted, limits = { take(3) }, { take(3) }
local commonBytes = tonumber(take(1) or 0)

local earlier = { string.match(redis.call('HGET', quotasKey, cluster) or '', '^(%S+) (%d+) (%d+) (%d+)') }
redis.call('HDEL', quotasKey, cluster)
local owner = tenant or earlier[1]
if not owner then return false end

local function setSum(field, sum)
  if sum > 0 then
    redis.call('HSET', quotasKey, field, sum)
  else
    redis.call('HDEL', quotasKey, field)
  end
end

local allBytes = tonumber(redis.call('HGET', quotasKey, '* 1') or 0)
if commonBytes > 0 then
  local left = commonBytes - allBytes + (redis.call('HGET', quotasKey, owner .. ' 1') or 0)
  limits[1] = math.min(tonumber(limits[1]), math.max(1, math.floor(left / 2)))
end

local granted, others = {}, {}
for i = 1, 3 do
  local field, had = owner .. ' ' .. i, tonumber(earlier[i + 1] or 0)
  local rest = (redis.call('HGET', quotasKey, field) or 0) - had
  local amount = tenant and math.min(tonumber(wanted[i]), math.max(had, limits[i] - rest)) or 0
  granted[i], others[i] = string.format('%d', amount), string.format('%d', rest)
  setSum(field, rest + amount)
end
setSum('* 1', allBytes - (earlier[2] or 0) + granted[1])
if tenant then redis.call('HSET', quotasKey, cluster, tenant .. ' ' .. table.concat(granted, ' ')) end
return { granted, others, string.format('%d', limits[1] or 0) }
