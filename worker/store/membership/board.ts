import { defineScript, type Keyspace, LAYOUT_VERSION } from '../keyspace.ts';
import { uniqueToken } from '../workqueue/scheduling.ts';

/** What the board's shard has in place of a cluster's id. No member's id is without a dot. */
export const BOARD = 'fleet';
/** A watcher that has not been heard from for this long loses its duties to the others. */
export const WATCHER_LIFE_MS = 900;
const NOTICE_LIFE_MS = 60_000;

export type ProcessRole = 'watcher' | 'worker';

export interface LiveProcesses {
  watchers: string[];
  workers: string[];
}

export interface Beat {
  role: ProcessRole;
  id: string;
  lifeMs: number;
  /** The `time` of the last answer. Without it no notice is read. */
  since: number | undefined;
  /** Clusters that the watchers should look at. */
  notices: string[];
}

export interface BoardState extends LiveProcesses {
  /** Changes when Redis may have lost writes. */
  epoch: string;
  time: number;
  /** The process was not counted as alive until now. */
  isNew: boolean;
  /** The board is old enough for every live process to be on it. */
  isComplete: boolean;
  notices: string[];
}

function byRole(entries: string[]): LiveProcesses {
  const of = (role: ProcessRole): string[] =>
    entries.filter((entry) => entry.startsWith(role)).map((entry) => entry.slice(role.length + 1));
  return { watchers: of('watcher'), workers: of('worker') };
}

const beat = defineScript<[string, number, 0 | 1, 0 | 1, string[], string[]]>(
  'board-beat',
  `
-- A watcher's deletions are what makes room, and it can take over a stream only while the board answers.
if string.find(ARGV[1], '^watcher') then evenIfFull() end
local processes, notices = base .. 'processes', base .. 'notices'
local expired = redis.call('ZADD', processes, 'NX', 0, ARGV[1]) == 1
  or tonumber(redis.call('ZSCORE', processes, ARGV[1])) < now
redis.call('ZADD', processes, now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', processes, '-inf', now - 1)
if not epoch then
  epoch, open = ARGV[3], false
  redis.call('HSET', meta, 'layout', ${LAYOUT_VERSION}, 'epoch', epoch, 'replication', replication,
    'opensAt', now + ${WATCHER_LIFE_MS})
end
local news = ARGV[4] == '' and {} or redis.call('ZRANGEBYSCORE', notices, ARGV[4], '+inf')
for i = 5, #ARGV do redis.call('ZADD', notices, now, ARGV[i]) end
redis.call('ZREMRANGEBYSCORE', notices, '-inf', now - ${NOTICE_LIFE_MS})
return { epoch, now, expired and 1 or 0, open and 1 or 0, redis.call('ZRANGE', processes, 0, -1), news }`,
);

/** Keeps a process alive for every cluster at once, and trades notices with the others. */
export async function beatOnBoard(
  board: Keyspace,
  { role, id, lifeMs, since, notices }: Beat,
): Promise<BoardState> {
  const args = [`${role} ${id}`, lifeMs, uniqueToken(), since ?? '', notices];
  const [epoch, time, isNew, isComplete, live, news] = await beat(board, ...args);
  return { ...byRole(live), epoch, time, isNew: isNew === 1, isComplete: isComplete === 1, notices: news };
}

const leave = defineScript<null>('board-leave', `redis.call('ZREM', base .. 'processes', ARGV[1])`);

export async function leaveBoard(board: Keyspace, role: ProcessRole, id: string): Promise<void> {
  await leave(board, `${role} ${id}`);
}

const notify = defineScript<null>('board-notice', `redis.call('ZADD', base .. 'notices', now, ARGV[1])`);

/** Has the watchers look at a cluster soon. Losing a notice only delays that. */
export async function postNotice(board: Keyspace, cluster: string): Promise<void> {
  await notify(board, cluster);
}

const live = defineScript<string[]>(
  'board-live',
  `return redis.call('ZRANGEBYSCORE', base .. 'processes', now, '+inf')`,
);

export async function liveProcesses(board: Keyspace): Promise<LiveProcesses> {
  return byRole(await live(board));
}

/** The ids of the live processes of one role, or undefined while the board cannot tell. */
export type Living = readonly string[] | undefined;

export function livingArgument(living: Living): string {
  return living ? ` ${living.join(' ')} ` : '*';
}

/**
 * Lua for the entries that processes leave in a cluster. An entry lasts a little while by itself, and after that for
 * as long as its process is on the board. `living` is a `livingArgument`.
 */
export const LIVENESS = `
local function isOnBoard(living, process) return string.find(living, ' ' .. process .. ' ', 1, true) end
local function isAlive(living, process, expires)
  return tonumber(expires) >= now or living == '*' or isOnBoard(living, process)
end
`;

const publish = defineScript<null>(
  'publish-coverage',
  `
local coverage = base .. 'coverage'
for _, field in ipairs(redis.call('HKEYS', coverage)) do
  local watcher = string.match(field, '^%S+')
  local expires = tonumber(redis.call('ZSCORE', base .. 'processes', 'watcher ' .. watcher)) or 0
  if watcher == ARGV[1] or expires < now then redis.call('HDEL', coverage, field) end
end
redis.call('HSET', coverage, ARGV[1] .. ' ' .. ARGV[2], ARGV[3])`,
);

/** Stores what a watcher follows, and removes what dead ones have left. */
export async function publishCoverage(
  board: Keyspace,
  watcher: string,
  digest: string,
  json: string,
): Promise<void> {
  await publish(board, watcher, digest, json);
}

export interface StoredCoverage {
  /** The live watchers, and how many of them have published. */
  watchers: number;
  published: number;
  /** Changes when `documents` would. */
  revision: string;
  /** Those of the live watchers, or else the last that were published. Empty if the caller has this revision. */
  documents: string[];
}

const read = defineScript<[number, number, string, string[]]>(
  'read-coverage',
  `
local watchers, isLive = 0, {}
for _, process in ipairs(redis.call('ZRANGEBYSCORE', base .. 'processes', now, '+inf')) do
  local watcher = string.match(process, '^watcher (.*)')
  if watcher then watchers, isLive[watcher] = watchers + 1, true end
end
local all, live = redis.call('HKEYS', base .. 'coverage'), {}
for _, field in ipairs(all) do
  if isLive[string.match(field, '^%S+')] then live[#live + 1] = field end
end
local fields = #live > 0 and live or all
table.sort(fields)
local revision = table.concat(fields, ' ')
local isNews = #fields > 0 and revision ~= ARGV[1]
return { watchers, #live, revision, isNews and redis.call('HMGET', base .. 'coverage', unpack(fields)) or {} }`,
);

export async function readCoverage(board: Keyspace, knownRevision = ''): Promise<StoredCoverage> {
  const [watchers, published, revision, documents] = await read(board, knownRevision);
  return { watchers, published, revision, documents };
}
