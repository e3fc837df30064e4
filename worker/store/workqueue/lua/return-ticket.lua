-- Takes back a ticket that a worker will not use: queued -> pending. The key keeps its waiting time and its cause.
--
-- Input:  ticketPrefix, controller, key, ticket
--         isDeferred   1 to give the key's namespace no ticket for a few seconds, so that the room goes to the others
-- Output: the new tickets

--- @include scheduler

-- The more namespaces wait in a lane, the longer each is deferred, so that stalled ones cause few jobs.
local LEAST_DEFERRAL_MS, DEFERRAL_MS_PER_NAMESPACE, MOST_DEFERRAL_MS = 3000, 100, 30000

local ticketPrefix, controller, key, ticket, isDeferred = take(5)
local lane = laneOf(controller)

local since, cause, class, currentTicket = readQueued(lane, key)
if ticket ~= currentTicket then return {} end
releaseTicket(lane, key, class)
makePending(lane, key, class.list, cause, since)

if isDeferred == '1' then
  local waiting = redis.call('ZCARD', ringOf(lane, class.name))
  local deferralMs = math.min(LEAST_DEFERRAL_MS + DEFERRAL_MS_PER_NAMESPACE * waiting, MOST_DEFERRAL_MS)
  for _, each in ipairs(CLASSES) do
    if each.list == class.list then
      redis.call('ZADD', ringOf(lane, each.name), lastPlace + deferralMs * 1000, namespaceOf(key))
    end
  end
end
dispatch(lane, ticketPrefix)
return tickets
