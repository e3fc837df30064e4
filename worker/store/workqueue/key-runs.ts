import { batched } from '../batched.ts';
import { ACTIVITY, type CountedRun, countsOf } from '../history/activity.ts';
import { HISTORY, type HistoryEntry } from '../history/run-history.ts';
import { defineScript, type Keyspace } from '../keyspace.ts';
import { SYNCED } from '../mirror/mirror-state.ts';
import { LOCK_MS, type OfferReply, parseOffers, SCHEDULING, type Ticket, uniqueToken } from './scheduling.ts';

/** A lane's `observed` lists the writes of this many keys, and only counts those of the rest. */
const MAX_OBSERVED_IN_FULL = 5000;

/** A write that the mirror has yet to show. For a deletion, `version` is the one that was deleted. */
export type Write = [stream: string, version: string, deletedKey?: string];

/** Why a key is failing. */
export interface Failure {
  count: number;
  message: string;
}

/** A key's lock, and what its run starts from. */
export interface Begun {
  token: string;
  epoch: string;
  waitedMs: number;
  cause: string;
  /** By stream, for those that are synced: the object with the key's name as JSON, or `''` if there is none. */
  objects: Map<string, string>;
  /** Writes of earlier runs that the mirror does not show yet. */
  unseen: Write[];
  /** What the previous run asked to keep. */
  memo: string;
  failures: number;
}

export interface Ending {
  /** Milliseconds until the key runs again, if it should without a change. */
  delay?: number;
  failure?: Failure;
  /** The run was interrupted, so its failures stand as they were. */
  interrupted?: boolean;
  writes: Write[];
  /** The versions that the run wrote and whose events would tell it nothing new. See `Trigger.versions`. */
  echoes: string[];
  memo: string;
  enqueue: [controller: string, key: string, cause: string][];
  history?: HistoryEntry;
}

/** Lua that tells whether the mirror shows a `Write`. */
export const SEEN = `
local function seen(write)
  local checkpoint = redis.call('HGET', base .. 'stream:' .. write[1], 'checkpoint') or ''
  if #checkpoint < #write[2] or (#checkpoint == #write[2] and checkpoint < write[2]) then return false end
  local object = write[3] and redis.call('HGET', base .. 'objects:' .. write[1], write[3])
  return not (object and string.find(object, '"resourceVersion":"' .. write[2] .. '"', 1, true))
end
local function allSeen(writes)
  for _, write in ipairs(writes) do
    if not seen(write) then return false end
  end
  return true
end
`;

type BeginReply = [string, number, string, (string | 0)[], string, string, string] | 0;

const beginAll = defineScript<BeginReply[]>(
  'begin',
  `${SCHEDULING}${SEEN}${SYNCED}
local function begin(token, controller, key, offered, streams)
  local lane = laneOf(controller)
  local since, cause, class, ticket = parseQueued(redis.call('HGET', lane .. 'keys', key))
  if not open or ticket ~= offered then return 0 end
  redis.call('HSET', lane .. 'keys', key, 'running ' .. token)
  redis.call('ZADD', lane .. 'locks', now + ${LOCK_MS}, key)
  dequeue(lane, key, class)

  local written = redis.call('HGET', lane .. 'written', key)
  local earlier = written and cjson.decode(written)
  local behind = earlier and earlier.epoch == epoch and not allSeen(earlier.writes)
  local objects = {}
  for stream in string.gmatch(streams, '%S+') do
    local synced = not whyUnsynced(stream)
    objects[#objects + 1] = synced and (redis.call('HGET', base .. 'objects:' .. stream, key) or '') or 0
  end
  return {
    epoch, now - since, cause, objects,
    behind and written or '',
    redis.call('HGET', lane .. 'memos', key) or '',
    redis.call('HGET', lane .. 'failures', key) or '',
  }
end

local replies = {}
for i = 1, #ARGV, 5 do replies[#replies + 1] = begin(unpack(ARGV, i, i + 4)) end
return replies`,
);

const begin = batched((shard, calls: string[][]) => beginAll(shard, ...calls));

/**
 * Trades a ticket for the key's lock, and reads the objects of that name in `streams`. Undefined if the ticket is
 * stale or reconciling is on hold.
 */
export async function beginRun(
  shard: Keyspace,
  offer: Ticket,
  streams: string[] = [],
): Promise<Begun | undefined> {
  const token = uniqueToken();
  const [replies, place] = await begin(shard, [
    token,
    offer.controller,
    offer.key,
    offer.ticket,
    streams.join(' '),
  ]);
  const reply = replies[place];
  if (!reply) return undefined;
  const [epoch, waitedMs, cause, found, written, memo, failure] = reply;
  const objects = new Map<string, string>();
  for (const [i, json] of found.entries()) if (json !== 0) objects.set(streams[i]!, json);
  return {
    token,
    epoch,
    waitedMs,
    cause,
    objects,
    unseen: written ? (JSON.parse(written) as { writes: Write[] }).writes : [],
    memo,
    failures: failure ? (JSON.parse(failure) as Failure).count : 0,
  };
}

const checkSeen = defineScript<0 | 1>('seen', `${SEEN} return allSeen(cjson.decode(ARGV[1])) and 1 or 0`);

export async function mirrorHasSeen(shard: Keyspace, writes: Write[]): Promise<boolean> {
  return (await checkSeen(shard, JSON.stringify(writes))) === 1;
}

const renew = defineScript<(0 | 1)[]>(
  'renew',
  `
local kept = {}
for i = 1, #ARGV, 4 do
  local lane, key = base .. 'lane:' .. ARGV[i] .. ':', ARGV[i + 1]
  local held = epoch == ARGV[i + 3] and redis.call('HGET', lane .. 'keys', key) == 'running ' .. ARGV[i + 2]
  if held then redis.call('ZADD', lane .. 'locks', now + ${LOCK_MS}, key) end
  kept[#kept + 1] = held and 1 or 0
end
return kept`,
);

export type HeldKey = Pick<Ticket, 'controller' | 'key'> & Pick<Begun, 'token' | 'epoch'>;

/** Extends locks, and says of each whether it is still held. */
export async function renewLocks(shard: Keyspace, locks: HeldKey[]): Promise<boolean[]> {
  const args = locks.flatMap(({ controller, key, token, epoch }) => [controller, key, token, epoch]);
  return (await renew(shard, args)).map(Boolean);
}

const finishAll = defineScript<OfferReply[]>(
  'finish',
  `
-- The cluster was removed, or Redis emptied. Should it be watched again, every key runs.
if not known then return {} end
${SCHEDULING}${HISTORY}${ACTIVITY}
-- The flag has every key run in earnest once the cluster is active, whichever worker hears of that last.
local function observe(controller, key, shown)
  local observed = laneOf(controller) .. 'observed'
  redis.call('HSET', base .. 'resync:' .. controller, 'observed', 1)
  if shown == 'nothing' then return redis.call('HDEL', observed, key) end
  if redis.call('HSET', observed, key, now .. ' ' .. shown) == 1 and redis.call('HLEN', observed) > ${MAX_OBSERVED_IN_FULL} then
    local all = cjson.decode(shown)
    redis.call('HSET', observed, key, now .. ' {"writes":[],"moreWrites":' .. (#all.writes + all.moreWrites) .. '}')
  end
end

local function finish(controller, key, token, delay, echoes, written, memo, failure, sort, likeness, record, shown)
  local lane = laneOf(controller)
  local function keep(hash, value)
    if value == '' then redis.call('HDEL', lane .. hash, key) else redis.call('HSET', lane .. hash, key, value) end
  end
  local locked = redis.call('HGET', lane .. 'keys', key) == 'running ' .. token
  -- Without the lock, any other ending is most likely a repeat of this very call.
  if record ~= '' and (locked or failure == 'unchanged') then remember(lane, key, sort, likeness, record) end
  if not locked then
    -- A write of this run may have landed after its successor read the object.
    return mark(controller, key, 'fresh', 'lost-lock')
  end

  local list, cause, versions = string.match(redis.call('HGET', lane .. 'again', key) or '', '^(%a+) (%S+) (.*)')
  redis.call('ZREM', lane .. 'locks', key)
  if list then keep('again', '') end
  keep('written', written)
  keep('memos', memo)
  if shown ~= '' then observe(controller, key, shown) end
  if failure ~= 'unchanged' then
    keep('failures', failure)
    keep('deaths', '')
  end
  if list and not onlyEchoes(versions, echoes) then
    pend(lane, key, list, cause)
  elseif delay == '0' then
    pend(lane, key, 'fresh', failure == 'unchanged' and 'interrupted' or 'requeue')
  elseif delay ~= '' then
    keep('keys', 'delayed')
    redis.call('ZADD', lane .. 'delayed', now + delay, key)
  else
    keep('keys', '')
  end
  marked[controller] = true
end

if ARGV[2] ~= '' then noteActivity(0, cjson.decode(ARGV[2])) end
local at = 3
while at <= #ARGV do
  finish(unpack(ARGV, at, at + 11))
  local enqueued = tonumber(ARGV[at + 12])
  at = at + 13
  for _ = 1, enqueued do
    mark(ARGV[at], ARGV[at + 1], 'fresh', ARGV[at + 2])
    at = at + 3
  end
end
return dispatchMarked()`,
);

const finish = batched((shard, calls: { args: string[]; run: CountedRun | undefined }[]) => {
  const runs = calls.flatMap(({ run }) => run ?? []);
  const counts = runs.length > 0 ? countsOf(runs) : '';
  return finishAll(shard, uniqueToken(), counts, ...calls.map(({ args }) => args));
});

function counted({ record, sort }: HistoryEntry): CountedRun {
  const { waitedMs, durationMs, observed, writes, moreWrites } = record;
  return {
    waitedMs,
    durationMs,
    failed: sort === 'failed',
    writes: observed ? 0 : writes.length + moreWrites,
  };
}

function shownBy({ history, interrupted }: Ending): string {
  if (!history?.record.observed || interrupted) return '';
  const { writes, moreWrites } = history.record;
  return writes.length + moreWrites > 0 ? JSON.stringify({ writes, moreWrites }) : 'nothing';
}

/**
 * Releases the lock and schedules what follows. Safe to repeat, and to call with a lock that was lost. Of the runs
 * that finish together, the first gets the offers.
 */
export async function finishRun(shard: Keyspace, held: HeldKey, ending: Ending): Promise<Ticket[]> {
  const { delay, writes, failure, enqueue, history } = ending;
  const echoes = ending.echoes.join(' ');
  const args = [
    held.controller,
    held.key,
    held.token,
    delay === undefined ? '' : String(Math.ceil(delay)),
    echoes,
    writes.length > 0 ? JSON.stringify({ epoch: held.epoch, echoes, writes }) : '',
    ending.memo,
    ending.interrupted ? 'unchanged' : failure ? JSON.stringify(failure) : '',
    history?.sort ?? '',
    history?.likeness ?? '-',
    history ? JSON.stringify(history.record) : '',
    shownBy(ending),
    String(enqueue.length),
    ...enqueue.flat(),
  ];
  const [offers, place] = await finish(shard, { args, run: history && counted(history) });
  return place === 0 ? parseOffers(offers) : [];
}

const reissue = defineScript<OfferReply[]>(
  'reissue',
  `${SCHEDULING}
local lane, key = laneOf(ARGV[2]), ARGV[3]
local since, cause, class, ticket = parseQueued(redis.call('HGET', lane .. 'keys', key))
if ticket == ARGV[4] then
  dequeue(lane, key, class)
  pend(lane, key, CLASS[class].from, cause, since)
  dispatch(ARGV[2])
end
return offers`,
);

/** Gives back a ticket that this worker will not use. */
export async function returnTicket(shard: Keyspace, offer: Ticket): Promise<Ticket[]> {
  return parseOffers(await reissue(shard, uniqueToken(), offer.controller, offer.key, offer.ticket));
}

const hold = defineScript<null>(
  'hold',
  `if known then redis.call('HSET', meta, 'heldUntil', now + ARGV[1]) end`,
);

/** Has no ticket of the cluster given or repeated for `ms`. Zero ends a hold. */
export async function holdCluster(shard: Keyspace, ms: number): Promise<void> {
  await hold(shard, ms);
}
