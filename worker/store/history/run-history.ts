import { defineScript, type Keyspace } from '../keyspace.ts';
import type { Failure } from '../workqueue/key-runs.ts';

export const RUNS_PER_KEY = 10;
const BYTES_PER_KEY = 8192;
/**
 * How many keys of a lane keep their history for each sort of run. A sort pushes out only its own, so a resync of any
 * size costs no failure and no change its place. `repaired` is a resync that wrote.
 */
export const KEYS_PER_LANE = { failed: 500, changed: 1000, repaired: 500, routine: 200 };

/** A write as people see it. It holds names and paths, and never a value. */
export interface ShownWrite {
  action: 'create' | 'update' | 'status' | 'delete' | 'event';
  /** For an Event, these three name the object that it is about. */
  kind: string;
  namespace?: string | undefined;
  name: string;
  /** The paths that an update changes. */
  fields?: string[] | undefined;
  /** The name of its cluster, if that is another than the run's. */
  cluster?: string | undefined;
  /** It was meant for another cluster, and not sent. */
  withheld?: true;
}

export interface ShownWrites {
  writes: ShownWrite[];
  /** Writes beyond those listed. */
  moreWrites: number;
}

export interface RunRecord extends ShownWrites {
  /** In words. Of several causes that came together, the first. */
  trigger: string;
  worker: string;
  waitedMs: number;
  durationMs: number;
  result: string;
  error?: string | undefined;
  /** Its writes were shown and not sent. */
  observed: boolean;
}

export interface Run extends RunRecord {
  /** In epoch milliseconds, by Redis's clock. */
  startedAt: number;
  /** How many runs just like it came straight before it, and are not listed. */
  repeats: number;
}

export interface HistoryEntry {
  record: RunRecord;
  sort: keyof typeof KEYS_PER_LANE;
  /** One word. A run replaces the one before it if both have the same. */
  likeness?: string | undefined;
}

/** Lua for a lane's `runs`. A key's value has a line `ENDED LIKENESS REPEATS JSON` for each run, newest first. */
export const HISTORY = `
local KEYS_PER_LANE = { ${Object.entries(KEYS_PER_LANE)
  .map(([sort, most]) => `${sort} = ${most}`)
  .join(', ')} }

local function forgetOldest(lane, sort)
  local key = redis.call('ZPOPMIN', lane .. 'runs:' .. sort)[1]
  for other in pairs(KEYS_PER_LANE) do
    if other ~= sort and redis.call('ZSCORE', lane .. 'runs:' .. other, key) then return end
  end
  redis.call('HDEL', lane .. 'runs', key)
end

local function remember(lane, key, sort, likeness, json)
  local earlier, repeats = redis.call('HGET', lane .. 'runs', key) or '', 0
  local like, times = string.match(earlier, '^%d+ (%S+) (%d+)')
  if like == likeness and like ~= '-' then
    earlier, repeats = string.sub(earlier, string.find(earlier, '\\n', 1, true) + 1), times + 1
  end
  local line, kept = now .. ' ' .. likeness .. ' ' .. repeats .. ' ' .. json .. '\\n', 0
  for _ = 2, ${RUNS_PER_KEY} do
    local stop = string.find(earlier, '\\n', kept + 1, true)
    if not stop or #line + stop > ${BYTES_PER_KEY} then break end
    kept = stop
  end
  redis.call('HSET', lane .. 'runs', key, line .. string.sub(earlier, 1, kept))
  local order = lane .. 'runs:' .. sort
  if redis.call('ZADD', order, now, key) == 1 and redis.call('ZCARD', order) > KEYS_PER_LANE[sort] then
    forgetOldest(lane, sort)
  end
end
`;

export interface KeyHistory {
  state: 'idle' | 'pending' | 'queued' | 'running' | 'delayed';
  /** When a delay ends, in epoch milliseconds. */
  nextRunAt: number | undefined;
  failure: Failure | undefined;
  /** Newest first. */
  runs: Run[];
}

const read = defineScript<[string, string, string, string]>(
  'read-runs',
  `
local lane, key = base .. 'lane:' .. ARGV[1] .. ':', ARGV[2]
return {
  string.match(redis.call('HGET', lane .. 'keys', key) or 'idle', '^%a+'),
  redis.call('ZSCORE', lane .. 'delayed', key) or '',
  redis.call('HGET', lane .. 'failures', key) or '',
  redis.call('HGET', lane .. 'runs', key) or '',
}`,
);

function parseRun(line: string): Run {
  const [head, endedAt, repeats] = /^(\d+) \S+ (\d+) /.exec(line)!;
  const record = JSON.parse(line.slice(head.length)) as RunRecord;
  return { ...record, startedAt: Math.round(Number(endedAt) - record.durationMs), repeats: Number(repeats) };
}

/** Where a key stands, and its recent runs. */
export async function readRuns(shard: Keyspace, controller: string, key: string): Promise<KeyHistory> {
  const [phase, dueAt, failure, lines] = await read(shard, controller, key);
  return {
    state: phase === 'fresh' || phase === 'backlog' ? 'pending' : (phase as KeyHistory['state']),
    nextRunAt: dueAt ? Number(dueAt) : undefined,
    failure: failure ? (JSON.parse(failure) as Failure) : undefined,
    runs: lines.split('\n').slice(0, -1).map(parseRun),
  };
}
