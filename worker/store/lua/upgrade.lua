-- Brings a lane of layout 1 to this layout. There, some pending keys had the state `queued`, the rings were named after
-- classes, and a namespace with queued keys could be missing from them. Everything else is stored alike.

--- @include scheduler

local function upgradeLane(lane)
  local queued, load = lane.prefix .. 'offered', lane.prefix .. 'load'
  local rings = { ringOf(lane, 'express'), ringOf(lane, 'bulk') }
  if redis.call('EXISTS', load, unpack(rings)) == 0 then return end

  local namespaces = {}
  for _, ring in ipairs(rings) do
    for _, namespace in ipairs(redis.call('ZRANGE', ring, 0, -1)) do namespaces[namespace] = true end
  end
  for _, field in ipairs(redis.call('HKEYS', load)) do namespaces[string.match(field, ':(.*)') or ''] = true end
  for namespace in pairs(namespaces) do
    for _, list in ipairs(LISTS) do
      if redis.call('EXISTS', pendingOf(lane, list, namespace)) == 1 then joinRing(lane, list, namespace) end
    end
  end
  for _, key in ipairs(redis.call('ZRANGE', queued, 0, -1)) do
    local cause, class = string.match(redis.call('HGET', lane.states, key) or '', '^queued %d+ (%S+) (%a+)')
    if cause then makePending(lane, key, class == 'backlog' and 'backlog' or 'fresh', cause) end
  end
  redis.call('UNLINK', queued, load, unpack(rings))
end
