import { defineScript, type Keyspace } from '../keyspace.ts';
import { type OfferReply, parseOffers, SCHEDULING, type Ticket, uniqueToken } from './scheduling.ts';

/** One controller's keys in one cluster, counted. */
export interface LaneCounts {
  /** Waiting for room in a queue. */
  pending: number;
  queued: number;
  running: number;
  delayed: number;
  failing: number;
  /** Pending and queued keys, delays that have ended and locks that have expired. */
  due: number;
  /** A pass over every key is wanted or under way. */
  resyncing: boolean;
  /** Workers run more than one version, so that pass has to wait until one is left. */
  mixedVersions: boolean;
  /** How long the next of the queued keys has been due. Zero if none is queued. */
  waitedMs: number;
  /** Writes have been withheld, so every key is to run again once the cluster is active. */
  observed: boolean;
}

const markKeys = defineScript<OfferReply[]>(
  'mark',
  `${SCHEDULING}
local controller, list, resync, stream, batch = unpack(ARGV, 2, 6)
for i = 7, #ARGV, 2 do mark(controller, ARGV[i], list, ARGV[i + 1]) end
if resync == '1' then wantResync(controller) end
local field = 'unmapped:' .. controller
if stream ~= '' and redis.call('HGET', base .. 'stream:' .. stream, field) == batch then
  redis.call('HDEL', base .. 'stream:' .. stream, field)
end
return dispatchMarked()`,
);

export interface Marking {
  controller: string;
  /** A cause is one word, for diagnosis. */
  keys: [key: string, cause: string][];
  list: 'fresh' | 'backlog';
  resync?: boolean;
  /** The commit up to which a stream's changes have now been mapped. */
  mapped?: { stream: string; batch: string };
}

export async function mark(shard: Keyspace, marking: Marking): Promise<Ticket[]> {
  const { controller, list, resync, mapped, keys } = marking;
  const [stream, batch] = [mapped?.stream ?? '', mapped?.batch ?? ''];
  return parseOffers(
    await markKeys(shard, uniqueToken(), controller, list, resync ? 1 : 0, stream, batch, keys.flat()),
  );
}

/** The more namespaces wait in a lane, the longer each is deferred, so that stalled ones cause few jobs. */
const DEFERRAL = { leastMs: 3000, msPerNamespace: 100, mostMs: 30_000 };

const defer = defineScript<OfferReply[]>(
  'defer-ticket',
  `${SCHEDULING}
local lane, key = laneOf(ARGV[2]), ARGV[3]
local since, cause, className, ticket = parseQueued(redis.call('HGET', lane .. 'keys', key))
if ticket ~= ARGV[4] then return offers end
local list = CLASS[className].from
dequeue(lane, key, className)
pend(lane, key, list, cause, since)
local waiting = redis.call('ZCARD', lane .. 'ring:' .. className)
local ms = math.min(${DEFERRAL.leastMs} + ${DEFERRAL.msPerNamespace} * waiting, ${DEFERRAL.mostMs})
for _, class in ipairs(CLASSES) do
  if class.from == list then redis.call('ZADD', lane .. 'ring:' .. class.name, turn + ms * 1000, namespaceOf(key)) end
end
dispatch(ARGV[2])
return offers`,
);

/** Gives a ticket back, and has its namespace get none for a few seconds, so that the room goes to the others. */
export async function deferTicket(shard: Keyspace, { controller, key, ticket }: Ticket): Promise<Ticket[]> {
  return parseOffers(await defer(shard, uniqueToken(), controller, key, ticket));
}

const resume = defineScript<OfferReply[]>(
  'resume-namespace',
  `${SCHEDULING}
for _, class in ipairs(CLASSES) do
  redis.call('ZADD', laneOf(ARGV[2]) .. 'ring:' .. class.name, 'XX', 'LT', turn, namespaceOf(ARGV[3]))
end
dispatch(ARGV[2])
return offers`,
);

/** Ends the deferral of a key's namespace, if there is one. */
export async function resumeNamespace(shard: Keyspace, { controller, key }: Ticket): Promise<Ticket[]> {
  return parseOffers(await resume(shard, uniqueToken(), controller, key));
}

type CountsReply = [number, number, number, number, number, number, 0 | 1, 0 | 1, 0 | 1, number];

const count = defineScript<[0 | 1, number, CountsReply[]]>(
  'count',
  `
local lanes = {}
for i, controller in ipairs(ARGV) do
  local lane = base .. 'lane:' .. controller .. ':'
  local resync = redis.call('HMGET', base .. 'resync:' .. controller, 'wanted', 'done', 'workers', 'observed')
  local first = redis.call('ZRANGE', lane .. 'offered', 0, 0)[1]
  local since = first and string.match(redis.call('HGET', lane .. 'keys', first) or '', '^queued (%d+)')
  lanes[i] = {
    redis.call('HLEN', lane .. 'keys'),
    redis.call('ZCARD', lane .. 'offered'),
    redis.call('ZCARD', lane .. 'locks'),
    redis.call('ZCARD', lane .. 'delayed'),
    redis.call('HLEN', lane .. 'failures'),
    redis.call('ZCOUNT', lane .. 'delayed', '-inf', now) + redis.call('ZCOUNT', lane .. 'locks', '-inf', now),
    (not resync[1] or resync[1] ~= resync[2] or resync[3] == 'mixed') and 1 or 0,
    resync[4] and 1 or 0,
    resync[3] == 'mixed' and 1 or 0,
    since and now - since or 0,
  }
end
return { epoch and 1 or 0, held and marker[6] - now or 0, lanes }`,
);

/** `watched` is false until a watcher has begun an epoch; no key can run before that. */
export async function countLanes(
  shard: Keyspace,
  controllers: string[],
): Promise<{ watched: boolean; heldMs: number; lanes: LaneCounts[] }> {
  const [watched, heldMs, replies] = await count(shard, controllers);
  const lanes = replies.map((reply) => {
    const [all, queued, running, delayed, failing, overdue, resyncing, observed, mixed, waitedMs] = reply;
    const pending = all - queued - running - delayed;
    return {
      pending,
      queued,
      running,
      delayed,
      failing,
      due: pending + queued + overdue,
      resyncing: !!resyncing,
      mixedVersions: !!mixed,
      waitedMs,
      observed: !!observed,
    };
  });
  return { watched: watched === 1, heldMs, lanes };
}
