-- Keeps the field `namespaces` of `meta`, which `isUnwatched` reads.

--- @include cluster

-- Stores the union of the namespaces of the cluster's watchers. The field is absent if any of them watches all.
local function storeWatchedNamespaces()
  local scopes = {}
  for i, entry in ipairs(redis.call('HVALS', watchersKey)) do scopes[i] = string.match(entry, '^%d+ (%S+)') end
  local union = string.gsub(table.concat(scopes, ' '), ',', ' ')
  if union == '' or string.find(union, '*', 1, true) then return redis.call('HDEL', meta, 'namespaces') end
  redis.call('HSET', meta, 'namespaces', ' ' .. union .. ' ')
end
