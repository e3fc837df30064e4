import { randomBytes } from 'node:crypto';

/** How long a key's lock lasts without renewal, and how long nobody reconciles after Redis loses data. */
export const LOCK_MS = 3000;

/** `express` carries the first few changes of each namespace, so that they pass floods and resyncs in `bulk`. */
export const QUEUES = ['express', 'bulk'] as const;
export type QueueName = (typeof QUEUES)[number];

/** A key's turn to run. Only the latest ticket of a key is honoured, so delivering one twice or late is harmless. */
export interface Ticket {
  controller: string;
  queue: QueueName;
  ticket: string;
  /** `namespace/name`. */
  key: string;
  /** It is part of a resync. */
  backlog: boolean;
  /** Workers have died while running it. */
  alone: boolean;
}

export type OfferReply = [
  controller: string,
  queue: QueueName,
  ticket: string,
  key: string,
  backlog: 0 | 1,
  alone: 0 | 1,
];

export function parseOffers(replies: OfferReply[]): Ticket[] {
  return replies.map(([controller, queue, ticket, key, backlog, alone]) => ({
    controller,
    queue,
    ticket,
    key,
    backlog: backlog === 1,
    alone: alone === 1,
  }));
}

const processToken = `t${randomBytes(9).toString('hex')}`;
let issued = 0;

/** Random to this process and never repeated in it. */
export function uniqueToken(): string {
  return `${processToken}-${(issued++).toString(36)}`;
}

/**
 * Lua for the life of a key, for scripts whose first argument is a `uniqueToken`. A key is idle (absent), or in the
 * lane's `keys` hash as one of:
 *   fresh|backlog SINCE CAUSE          waits in its namespace's list
 *   queued SINCE CAUSE CLASS TICKET    is, or is about to be, a BullMQ job
 *   running TOKEN                      is locked; changes meanwhile are noted in `again`
 *   delayed                            waits for its backoff or requeueAfter
 */
export const SCHEDULING = `
local CLASSES = {
  { name = 'express', from = 'fresh', queue = 'express', perNamespace = 8, perLane = 128, ifShared = 16 },
  { name = 'bulk', from = 'fresh', queue = 'bulk', perNamespace = 128, perLane = 512, ifShared = 128 },
  { name = 'backlog', from = 'backlog', queue = 'bulk', perNamespace = 32, perLane = 128, ifShared = 32 },
}
local CLASS = { express = CLASSES[1], bulk = CLASSES[2], backlog = CLASSES[3] }
local offers, marked = {}, {}
local turn = clock[1] * 1000000 + clock[2]

local function laneOf(controller) return base .. 'lane:' .. controller .. ':' end
local function namespaceOf(key) return string.match(key, '^[^/]*') end
local function parseQueued(state) return string.match(state or '', '^queued (%d+) (%S+) (%a+) (%S+)') end

local function joinRing(lane, class, namespace)
  turn = turn + 1
  redis.call('ZADD', lane .. 'ring:' .. class, 'NX', turn, namespace)
end

local function wake(lane, list, namespace)
  for _, class in ipairs(CLASSES) do
    if class.from == list then joinRing(lane, class.name, namespace) end
  end
end

local function pend(lane, key, list, cause, since)
  local namespace = namespaceOf(key)
  redis.call('HSET', lane .. 'keys', key, list .. ' ' .. (since or now) .. ' ' .. cause)
  if redis.call('RPUSH', lane .. list .. ':' .. namespace, key) == 1 then wake(lane, list, namespace) end
end

local function addLoad(lane, field, amount)
  local load = redis.call('HINCRBY', lane .. 'load', field, amount)
  if load == 0 then redis.call('HDEL', lane .. 'load', field) end
  return load
end

local function dequeue(lane, key, className)
  local class, namespace = CLASS[className], namespaceOf(key)
  redis.call('ZREM', lane .. 'offered', key)
  addLoad(lane, className, -1)
  -- Waiting for a quarter of the room lets the refill go as one batch.
  if addLoad(lane, className .. ':' .. namespace, -1) <= class.perNamespace * 0.75
    and redis.call('EXISTS', lane .. class.from .. ':' .. namespace) == 1 then
    wake(lane, class.from, namespace)
  end
end

-- Both are lists of versions with spaces between them. Changes with no versions are never a run's own.
local function onlyEchoes(versions, echoes)
  for version in string.gmatch(versions, '%S+') do
    if not string.find(' ' .. echoes .. ' ', ' ' .. version .. ' ', 1, true) then return false end
  end
  return versions ~= ''
end

-- 'versions' name the writes behind this mark, if they are known. A run's own writes do not run its key again.
local function mark(controller, key, list, cause, versions)
  if not known then return end
  local lane = laneOf(controller)
  local written = versions and redis.call('HGET', lane .. 'written', key)
  local last = written and cjson.decode(written)
  if last and last.epoch == epoch and onlyEchoes(versions, last.echoes) then return end
  marked[controller] = true
  local state = redis.call('HGET', lane .. 'keys', key) or ''
  local phase = string.match(state, '^%a*')
  if phase == 'running' then
    local before = redis.call('HGET', lane .. 'again', key)
    local head = list .. ' ' .. cause .. ' '
    if before then
      local earlierHead, earlier = string.match(before, '^(%a+ %S+ )(.*)')
      if list == 'backlog' then head = earlierHead end
      versions = versions and earlier ~= '' and #earlier < 4096 and earlier .. ' ' .. versions
    end
    redis.call('HSET', lane .. 'again', key, head .. (versions or ''))
    return
  end
  if phase == 'delayed' then
    redis.call('ZREM', lane .. 'delayed', key)
  elseif phase == 'queued' then
    local _, _, class = parseQueued(state)
    if list == 'backlog' or class ~= 'backlog' then return end
    dequeue(lane, key, class)
  elseif phase == 'fresh' or phase == list then
    return
  end
  pend(lane, key, list, cause)
end

local function offer(controller, lane, key, class, ticket, retryMs)
  redis.call('ZADD', lane .. 'offered', now + retryMs, key)
  local deaths = tonumber(redis.call('HGET', lane .. 'deaths', key)) or 0
  offers[#offers + 1] = { controller, class.queue, ticket, key, class == CLASS.backlog and 1 or 0, deaths >= 2 and 1 or 0 }
end

-- Gives the namespace's first waiting key a ticket. An entry is stale if its key has moved to the other list.
local function offerNext(controller, lane, class, namespace)
  local list = lane .. class.from .. ':' .. namespace
  local key = redis.call('LPOP', list)
  if not key then return false end
  if redis.call('EXISTS', list) == 1 then joinRing(lane, class.name, namespace) end
  local details = string.match(redis.call('HGET', lane .. 'keys', key) or '', '^' .. class.from .. ' (.+)')
  if not details then return false end
  local ticket = ARGV[1] .. '-' .. #offers
  redis.call('HSET', lane .. 'keys', key, 'queued ' .. details .. ' ' .. class.name .. ' ' .. ticket)
  addLoad(lane, class.name, 1)
  addLoad(lane, class.name .. ':' .. namespace, 1)
  offer(controller, lane, key, class, ticket, 1000)
  return true
end

-- A namespace's place in a ring is the time in microseconds. One that is deferred has a place in the future.
local function takeTurn(ring)
  local namespace, place = unpack(redis.call('ZPOPMIN', ring))
  if not namespace or tonumber(place) < turn + 100000 then return namespace end
  redis.call('ZADD', ring, place, namespace)
end

-- Namespaces take turns. One that is at its limit leaves the ring, and 'dequeue' brings it back. Queues are
-- first come, first served, so a cluster that shares them keeps fewer tickets there.
local function dispatch(controller)
  if held or not open then return end
  local lane = laneOf(controller)
  for _, class in ipairs(CLASSES) do
    local ring = lane .. 'ring:' .. class.name
    if redis.call('EXISTS', ring) == 1 then
      local room = (shared and class.ifShared or class.perLane) - (tonumber(redis.call('HGET', lane .. 'load', class.name)) or 0)
      for _ = 1, 2000 do
        local namespace = room > 0 and takeTurn(ring)
        if not namespace then break end
        local load = redis.call('HMGET', lane .. 'load', class.name .. ':' .. namespace, 'bulk:' .. namespace)
        local flooding = class.name == 'express' and load[2]
        if not flooding and (tonumber(load[1]) or 0) < class.perNamespace
          and offerNext(controller, lane, class, namespace) then
          room = room - 1
        end
      end
    end
  end
end

local function dispatchMarked()
  for controller in pairs(marked) do dispatch(controller) end
  return offers
end
`;
