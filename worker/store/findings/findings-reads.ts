import type { Severity } from '../../sdk/severity.ts';
import { defineScript, type Keyspace } from '../keyspace.ts';
import { COUNTERS, FINDINGS, type Listed, parseList, rankBelow, type SubjectRecord } from './findings.ts';

/** Occurrences are counted in this many of a lane's lists, so that a count is cheap whatever the id. */
const LISTS_COUNTED = 100;
const FAILURES_CHECKED = 100;
/** The keys of one controller that are shown for one subject. */
const KEYS_PER_SUBJECT = 10;

export type Counts = SubjectRecord['counts'];

/** Why a lane's findings may be missing or old. */
export type Gap = 'unwatched' | 'unlisted' | 'broken' | 'unrun' | 'failing';

export interface Published extends SubjectRecord {
  key: string;
  /** In epoch milliseconds. */
  changedAt: number;
}

const storeOf = ({ base }: Keyspace, controller: string): string => `${base}lane:${controller}:findings:`;
/** As Lua does it, which knows only ASCII. */
const upperCase = (id: string): string => id.replace(/[a-z]+/g, (letters) => letters.toUpperCase());

function parsePublished(key: string, value: string): Published {
  const space = value.indexOf(' ');
  const record = JSON.parse(value.slice(space + 1)) as SubjectRecord;
  return { ...record, key, changedAt: Number(value.slice(0, space)) };
}

const count = defineScript<[counts: (string | null)[], gap: Gap | '', problem: string][]>(
  'count-findings',
  `${FINDINGS}
-- Once a resync's keys have all run, that is noted, so that later changes do not make the lane incomplete.
local function hasRunEveryKey(controller, lane, store)
  local resync = redis.call('HMGET', base .. 'resync:' .. controller, 'wanted', 'done')
  if not resync[1] or resync[1] ~= resync[2] then return false end
  local pass = epoch .. ' ' .. resync[1]
  if redis.call('HGET', store .. 'counts', 'complete') == pass then return true end
  if redis.call('HLEN', lane .. 'keys') > redis.call('ZCARD', lane .. 'delayed') then return false end
  redis.pcall('ZADD', base .. 'publishers', 'NX', now, controller)
  redis.pcall('HSET', store .. 'counts', 'complete', pass)
  return true
end

-- A key that has published its failure hides nothing.
local function failsSilently(lane, store)
  if redis.call('HLEN', lane .. 'failures') > ${FAILURES_CHECKED} then return true end
  for _, key in ipairs(redis.call('HKEYS', lane .. 'failures')) do
    if not string.find(storedRecord(store, key) or '', '"failed":1', 1, true) then return true end
  end
  return false
end

local function gapOf(controller, streams)
  if not epoch then return 'unwatched' end
  local lane, store, listed = base .. 'lane:' .. controller .. ':', findingsOf(controller), true
  for stream in string.gmatch(streams, '%S+') do
    local state = redis.call('HMGET', base .. 'stream:' .. stream, 'synced', 'problem')
    if state[2] then return 'broken', stream .. ': ' .. state[2] end
    listed = listed and state[1] == epoch
  end
  if not listed then return 'unlisted' end
  if not hasRunEveryKey(controller, lane, store) or redis.call('EXISTS', store .. 'awaited') == 1 then return 'unrun' end
  return failsSilently(lane, store) and 'failing' or ''
end

local fields, replies = { '${COUNTERS.join("', '")}' }, {}
for i, counter in ipairs(fields) do fields[i] = ARGV[1] .. '\\t' .. counter end
for i = 2, #ARGV, 2 do
  local gap, problem = gapOf(ARGV[i], ARGV[i + 1])
  replies[#replies + 1] = { redis.call('HMGET', findingsOf(ARGV[i]) .. 'counts', unpack(fields)), gap, problem or '' }
end
return replies`,
);

/** Each lane's counts, in one namespace or in all, and whether they are the whole truth. */
export async function countFindings(
  shard: Keyspace,
  lanes: { controller: string; streams: string[] }[],
  namespace = '*',
): Promise<{ counts: Counts; gap: Gap | undefined; problem: string }[]> {
  const args = lanes.flatMap(({ controller, streams }) => [controller, streams.join(' ')]);
  return (await count(shard, namespace, args)).map(([values, gap, problem]) => ({
    counts: Object.fromEntries(COUNTERS.map((counter, i) => [counter, Number(values[i])])) as Counts,
    gap: gap || undefined,
    problem,
  }));
}

export interface Ranked {
  rank: string;
  key: string;
}

/** A lane's subjects that are not clean, worst first. */
export class Ranking {
  private readonly shard: Keyspace;
  private readonly store: string;
  private readonly prefix: string;
  private readonly end: string;

  constructor(
    shard: Keyspace,
    controller: string,
    only: { namespace?: string | undefined; severity?: Severity | undefined; failed?: boolean },
  ) {
    this.shard = shard;
    this.store = storeOf(shard, controller);
    this.prefix = `${only.failed ? 'failed' : 'all'}\t${only.namespace ?? '*'}\t`;
    this.end = `(${this.prefix}${only.severity ? rankBelow(only.severity) : ':'}`;
  }

  size(): Promise<number> {
    return this.shard.redis.zlexcount(`${this.store}order`, `[${this.prefix}`, this.end);
  }

  /** Those after a place. `first` and `last` stand for the two ends of a rank. */
  async after(rank: string, key: 'first' | 'last' | { key: string }, limit: number): Promise<Ranked[]> {
    const rest = key === 'first' ? '' : key === 'last' ? '\n' : `\t${key.key}`;
    const start = `(${this.prefix}${rank}${rest}`;
    const entries = await this.shard.redis.zrangebylex(
      `${this.store}order`,
      start,
      this.end,
      'LIMIT',
      0,
      limit,
    );
    return entries.map((entry) => {
      const tab = entry.indexOf('\t', this.prefix.length);
      return { rank: entry.slice(this.prefix.length, tab), key: entry.slice(tab + 1) };
    });
  }

  /** Undefined if its findings have gone meanwhile. */
  async published(key: string): Promise<Published | undefined> {
    const value = await this.shard.redis.hget(`${this.store}subjects`, key);
    return value === null ? undefined : parsePublished(key, value);
  }
}

const subject = defineScript<[key: string, value: string, lists: string[]][]>(
  'read-findings',
  `${FINDINGS}
local store, replies = findingsOf(ARGV[1]), {}
local from, to = startingWith('subject\\t' .. ARGV[2])
for i, entry in ipairs(redis.call('ZRANGEBYLEX', store .. 'order', from, to, 'LIMIT', 0, ${KEYS_PER_SUBJECT})) do
  local key, lists = string.sub(entry, #from), {}
  for j, part in ipairs(cjson.decode(storedRecord(store, key)).parts) do
    lists[j] = redis.call('HGET', store .. 'lists', part.list) or ''
  end
  replies[i] = { key, redis.call('HGET', store .. 'subjects', key), lists }
end
return replies`,
);

/** What a controller has published about a subject, with the list of each part. */
export async function readSubject(
  shard: Keyspace,
  controller: string,
  { kind, namespace, name }: SubjectRecord['subject'],
): Promise<(Published & { lists: Listed[][] })[]> {
  const replies = await subject(shard, controller, [kind, namespace, name].join('\t'));
  return replies.map(([key, value, lists]) => ({
    ...parsePublished(key, value),
    lists: lists.map(parseList),
  }));
}

const countUsers = defineScript<number>(
  'count-occurrences',
  `${FINDINGS}
local store, total = findingsOf(ARGV[1]), 0
local from, to = startingWith(ARGV[2])
for _, entry in ipairs(redis.call('ZRANGEBYLEX', store .. 'ids', from, to, 'LIMIT', 0, ${LISTS_COUNTED})) do
  total = total + redis.call('ZLEXCOUNT', store .. 'users', startingWith(string.sub(entry, #from)))
end
return total`,
);

/** How often an id occurs in a lane: once for each key and list that has it. If not exact, it is at least that. */
export async function countOccurrences(
  shard: Keyspace,
  controller: string,
  id: string,
): Promise<{ total: number; exact: boolean }> {
  const word = upperCase(id);
  const lists = await shard.redis.zlexcount(`${storeOf(shard, controller)}ids`, `[${word}\t`, `(${word}\n`);
  if (lists === 0) return { total: 0, exact: true };
  // Each list that is not counted has a key at least.
  const uncounted = Math.max(0, lists - LISTS_COUNTED);
  return { total: (await countUsers(shard, controller, word)) + uncounted, exact: uncounted === 0 };
}

const occurrences = defineScript<[list: string, key: string, value: string, lines: string][]>(
  'read-occurrences',
  `${FINDINGS}
local store, id, afterList, afterKey, limit = findingsOf(ARGV[1]), ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
local function linesOf(list)
  local text = redis.call('HGET', store .. 'lists', list)
  local upper, lines, at = string.upper(text), {}, 0
  while true do
    at = string.find(upper, '\\n' .. id .. '\\t', at + 1, true)
    if not at then return table.concat(lines) end
    lines[#lines + 1] = string.match(text, '^\\n[^\\n]*', at)
  end
end

local from, to = startingWith(id)
local replies = {}
for _, entry in ipairs(redis.call('ZRANGEBYLEX', store .. 'ids', from .. afterList, to, 'LIMIT', 0, limit + 1)) do
  local list = string.sub(entry, #from)
  local first, last = startingWith(list)
  local start = list == afterList and '(' .. list .. '\\t' .. afterKey or first
  local users = redis.call('ZRANGEBYLEX', store .. 'users', start, last, 'LIMIT', 0, limit - #replies)
  local lines = #users > 0 and linesOf(list)
  for _, user in ipairs(users) do
    local key = string.sub(user, #first)
    replies[#replies + 1] = { list, key, redis.call('HGET', store .. 'subjects', key), lines }
  end
end
return replies`,
);

/** A key with a list that has the id. */
export interface Occurrence extends Published {
  list: string;
  /** Those of the list that have the id. */
  findings: Listed[];
}

/** Where an id occurs in a lane, by list and key. */
export async function readOccurrences(
  shard: Keyspace,
  controller: string,
  id: string,
  after: Pick<Occurrence, 'list' | 'key'> | undefined,
  limit: number,
): Promise<Occurrence[]> {
  const replies = await occurrences(
    shard,
    controller,
    upperCase(id),
    after?.list ?? '',
    after?.key ?? '',
    limit,
  );
  return replies.map(([list, key, value, lines]) => ({
    ...parsePublished(key, value),
    list,
    findings: parseList(lines),
  }));
}
