import { defineScript, type Keyspace, pairs } from '../keyspace.ts';
import { BATCH_BYTES, SYNCED } from './mirror-state.ts';
import { inReadWindow } from './read-window.ts';

/** The mirror cannot answer. The message says why. */
export class UnsyncedError extends Error {}

export interface StreamState {
  /** Complete in the current epoch, and followed. */
  synced: boolean;
  /** Why its watcher cannot list or watch. */
  problem: string;
  /** The problem is that the API server forbids it, or does not serve the kind. */
  refused: boolean;
  /** A relist is under way, or changes wait for a mapper. */
  busy: boolean;
}

const PAGE = 500;

const read = defineScript<string | string[]>(
  'read',
  `${SYNCED}
local stream, mode = ARGV[2], ARGV[3]
if epoch ~= ARGV[1] then return superseded('the mirror is being rebuilt') end
local unsynced = whyUnsynced(stream)
if unsynced then return unsynced end
local objects = base .. 'objects:' .. stream
if mode == 'get' then return { redis.call('HGET', objects, ARGV[4]) or nil } end

local index, filedUnder, keyPrefix, after = unpack(ARGV, 4, 7)
if index ~= '' and not string.find(redis.call('HGET', base .. 'stream:' .. stream, 'indexes'), ' ' .. index .. ' ', 1, true) then
  return 'no watcher keeps the index ' .. index
end
local from = after == '' and '[' .. filedUnder .. keyPrefix or '(' .. filedUnder .. after
local to = '(' .. filedUnder .. keyPrefix .. string.char(255)
local set = base .. (index == '' and 'names:' or 'index:') .. stream
local members = redis.call('ZRANGEBYLEX', set, from, to, 'LIMIT', 0, ${PAGE})
-- The reply starts with the key after which the next page begins, if there is one.
local reply, bytes, last = { '' }, 0, nil
for _, member in ipairs(members) do
  local key = string.sub(member, #filedUnder + 1)
  if mode == 'objects' then bytes = bytes + redis.call('HSTRLEN', objects, key) end
  if last and bytes > ${BATCH_BYTES} then
    reply[1] = last
    return reply
  end
  -- An index function that does not always give the same values leaves entries of objects that are gone.
  local json = mode == 'keys' and '' or redis.call('HGET', objects, key)
  if json then
    reply[#reply + 1] = key
    reply[#reply + 1] = json
  end
  last = key
end
if #members == ${PAGE} then reply[1] = last end
return reply`,
);

async function readSynced(shard: Keyspace, ...args: string[]): Promise<string[]> {
  const reply = await inReadWindow(shard, () => read(shard, args));
  if (typeof reply === 'string') throw new UnsyncedError(reply);
  return reply;
}

/** What stands before an object's key in the index. Quoting keeps one value from being the start of another. */
export function indexPrefix(index: string, value: string): string {
  return `${index}=${JSON.stringify(value)}`;
}

export async function readObject(
  shard: Keyspace,
  epoch: string,
  stream: string,
  key: string,
): Promise<string | undefined> {
  return (await readSynced(shard, epoch, stream, 'get', key))[0];
}

export interface Scan {
  stream: string;
  namespace?: string;
  index?: { name: string; value: string };
  /** Leave each entry's `json` empty. */
  keysOnly?: boolean;
}

/** Pages through a stream in key order. A page is bounded in objects and in bytes. */
export async function* scanMirror(
  shard: Keyspace,
  epoch: string,
  { stream, namespace, index, keysOnly }: Scan,
): AsyncGenerator<{ key: string; json: string }[]> {
  const args = [
    keysOnly ? 'keys' : 'objects',
    index?.name ?? '',
    index ? indexPrefix(index.name, index.value) : '',
    namespace === undefined ? '' : `${namespace}/`,
  ];
  let after = '';
  do {
    const [last, ...found] = await readSynced(shard, epoch, stream, ...args, after);
    yield pairs(found).map(([key, json]) => ({ key, json }));
    after = last!;
  } while (after);
}

const states = defineScript<[0 | 1, string, string, 0 | 1][]>(
  'stream-states',
  `${SYNCED}
local reply = {}
for i, stream in ipairs(ARGV) do
  local state = redis.call('HMGET', base .. 'stream:' .. stream, 'problem', 'refused', 'listing')
  local busy = state[3]
  for _, field in ipairs(redis.call('HKEYS', base .. 'stream:' .. stream)) do
    busy = busy or string.find(field, '^unmapped:')
  end
  reply[i] = { whyUnsynced(stream) and 0 or 1, state[1] or '', state[2] or '', busy and 1 or 0 }
end
return reply`,
);

export async function streamStates(shard: Keyspace, streams: string[]): Promise<StreamState[]> {
  const replies = await states(shard, streams);
  return replies.map(([synced, problem, refused, busy]) => ({
    synced: synced === 1,
    problem,
    refused: refused === '1',
    busy: busy === 1,
  }));
}
