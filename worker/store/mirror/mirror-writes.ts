import { defineScript, type Keyspace } from '../keyspace.ts';
import type { Duty } from '../membership/duties.ts';
import {
  type OfferReply,
  parseOffers,
  SCHEDULING,
  type Ticket,
  uniqueToken,
} from '../workqueue/scheduling.ts';
import { BATCH_BYTES, GRACE_MS, RESYNC_USERS } from './mirror-state.ts';

/** One object's new state. Index members are those of `indexPrefix`, followed by the key. */
export interface Entry {
  key: string;
  /** Empty for a deletion. */
  json: string;
  unfile: string[];
  file: string[];
}

/** A key that changes run. */
export interface Trigger {
  controller: string;
  key: string;
  cause: string;
  /** One word for each write behind it, if all are known, by which a run's own are told apart. */
  versions?: string[] | undefined;
}

export interface Commit {
  entries: Entry[];
  triggers: Trigger[];
  /** Controllers whose mappers have yet to see these changes. */
  unmapped: string[];
  /** Where a watch resumes after this commit. A page of a list has none. */
  checkpoint?: string | undefined;
  /** The mirror does not grow by it, so a Redis that is out of memory takes it too. */
  shrinks?: boolean;
}

export interface StreamSetup {
  /** A digest of what is dropped and indexed. A mirror of another shape is rebuilt. */
  shape: string;
  indexes: string[];
  /** The version of each controller that uses the stream. */
  controllers: Record<string, string>;
}

const FENCE = `
local stream = ARGV[2]
local state = base .. 'stream:' .. stream
local objects, names, index = base .. 'objects:' .. stream, base .. 'names:' .. stream, base .. 'index:' .. stream
local listed = base .. 'listed:' .. stream
if not holds(stream, ARGV[3]) then return superseded('another watcher or epoch has the stream') end
`;

const PROBLEMS = `${RESYNC_USERS}
local function clearProblem()
  -- Reads have been refused, and resyncs have passed the stream over.
  if now - (redis.call('HGET', state, 'problemAt') or now) >= ${GRACE_MS} then resyncUsers(stream) end
  redis.call('HDEL', state, 'problem', 'refused', 'problemAt')
end
`;

const openStream = defineScript<[string, 0 | 1, 0 | 1, number]>(
  'open-stream',
  `${FENCE}
evenIfFull()
local shape, indexes, controllers = unpack(ARGV, 4, 6)
redis.call('ZADD', base .. 'streams', now, stream)
redis.call('HDEL', meta, 'reviewed')
local was = redis.call('HMGET', state, 'synced', 'shape', 'controllers', 'checkpoint', 'listing', 'listedAt', 'wasSynced')
local synced = (was[1] or was[7]) == epoch and was[2] == shape
if synced then
  -- An abandoned stream has served nobody: its keys may have failed, or been dropped.
  local served = was[7] and {} or cjson.decode(was[3])
  redis.call('HDEL', state, 'abandonedAt', 'wasSynced')
  redis.call('HSET', state, 'synced', epoch)
  for controller, version in pairs(cjson.decode(controllers)) do
    local unmapped = redis.call('HDEL', state, 'unmapped:' .. controller) == 1
    if unmapped or served[controller] ~= version then wantResync(controller) end
  end
  for controller in pairs(cjson.decode(was[3])) do redis.call('HDEL', state, 'unmapped:' .. controller) end
else
  local problem = redis.call('HMGET', state, 'problem', 'refused')
  redis.call('UNLINK', state, objects, names, index)
  if problem[1] then redis.call('HSET', state, 'problem', problem[1], 'refused', problem[2]) end
end
redis.call('HSET', state, 'shape', shape, 'indexes', indexes, 'controllers', controllers)
if not synced then return { '', 0, 0, 0 } end
return { was[4], 1, was[5] and 1 or 0, now - was[6] }`,
);

const stored = defineScript<string[]>(
  'stored',
  `
local objects, reply, bytes = base .. 'objects:' .. ARGV[1], {}, 0
for i = 2, #ARGV do
  bytes = bytes + redis.call('HSTRLEN', objects, ARGV[i])
  if i > 2 and bytes > ${BATCH_BYTES} then break end
  reply[i - 1] = redis.call('HGET', objects, ARGV[i]) or ''
end
return reply`,
);

const hasUid = defineScript<0 | 1>(
  'has-uid',
  `
local json = redis.call('HGET', base .. 'objects:' .. ARGV[1], ARGV[2])
return json and string.find(json, ARGV[3], 1, true) and 1 or 0`,
);

const commit = defineScript<OfferReply[]>(
  'commit',
  `${FENCE}
if (redis.call('HGET', state, 'checkpoint') or '') ~= ARGV[4] then return superseded('the checkpoint has moved') end
if ARGV[6] == '1' then evenIfFull() end
-- Written first, so that a Redis that is out of memory refuses any other commit whole.
redis.call('HSET', state, 'checkpoint', ARGV[5])
${SCHEDULING}
local at = 6
local function take() at = at + 1 return ARGV[at] end
for _ = 1, take() do
  local key, json = take(), take()
  if json == '' then
    redis.call('HDEL', objects, key)
    redis.call('ZREM', names, key)
  elseif redis.call('HSET', objects, key, json) == 1 then
    redis.call('ZADD', names, 0, key)
  end
  for _ = 1, take() do redis.call('ZREM', index, take()) end
  for _ = 1, take() do redis.call('ZADD', index, 0, take()) end
end
for _ = 1, take() do
  local controller, key, cause, versions = take(), take(), take(), take()
  mark(controller, key, 'fresh', cause, versions ~= '' and versions)
end
for _ = 1, take() do redis.call('HSET', state, 'unmapped:' .. take(), ARGV[1]) end
return dispatchMarked()`,
);

const list = defineScript<string[] | null>(
  'list',
  `${FENCE}${PROBLEMS}
evenIfFull()
local step = ARGV[4]
if step == 'begin' then
  redis.call('HSET', state, 'listing', 1)
  redis.call('UNLINK', listed)
elseif step == 'saw' then
  redis.call('SADD', listed, unpack(ARGV, 5))
elseif step == 'unseen' then
  local page = redis.call('ZRANGEBYLEX', names, '(' .. ARGV[5], '+', 'LIMIT', 0, 500)
  local reply = { page[500] or '' }
  for _, key in ipairs(page) do
    if redis.call('SISMEMBER', listed, key) == 0 then reply[#reply + 1] = key end
  end
  return reply
else
  if redis.call('HGET', state, 'synced') ~= epoch then resyncUsers(stream) end
  redis.call('HSET', state, 'synced', epoch, 'checkpoint', ARGV[5], 'listedAt', now)
  redis.call('HDEL', state, 'listing')
  redis.call('UNLINK', listed)
  clearProblem()
end`,
);

const report = defineScript<null>(
  'report',
  `${FENCE}${PROBLEMS}
evenIfFull()
if ARGV[4] == '' then return clearProblem() end
if redis.call('HSET', state, 'problem', ARGV[4], 'refused', ARGV[5]) > 0 then redis.call('HSET', state, 'problemAt', now) end`,
);

/** The mirror of one stream, for the watcher that holds it. Every write is fenced by the duty's token. */
export class MirrorWriter {
  /** Where the watch resumes. */
  checkpoint = '';
  private readonly shard: Keyspace;
  private readonly duty: Duty;

  constructor(shard: Keyspace, duty: Duty) {
    this.shard = shard;
    this.duty = duty;
  }

  /** Picks up where the last holder stopped. A mirror that is not synced starts empty. */
  async open(setup: StreamSetup): Promise<{ synced: boolean; listing: boolean; msSinceList: number }> {
    const [checkpoint, synced, listing, msSinceList] = await openStream(
      this.shard,
      this.fence(),
      setup.shape,
      ` ${setup.indexes.join(' ')} `,
      JSON.stringify(setup.controllers),
    );
    this.checkpoint = checkpoint;
    return { synced: synced === 1, listing: listing === 1, msSinceList };
  }

  /**
   * What is stored now, or `''`, for as many of the first keys as fit in a batch. Safe to build a commit on, since
   * only the holder writes and the commit is fenced.
   */
  async stored(keys: string[]): Promise<string[]> {
    return keys.length === 0 ? [] : stored(this.shard, this.duty.id, keys);
  }

  /** Whether the object stored under `key` has this UID. The object stays in Redis, since it may be large. */
  async has(key: string, uid: string | undefined): Promise<boolean> {
    return (await hasUid(this.shard, this.duty.id, key, uid ? `"uid":${JSON.stringify(uid)}` : '')) === 1;
  }

  /** Changes the mirror, moves the checkpoint and marks the keys, all or nothing. `batch` names this commit. */
  async commit(changes: Commit): Promise<{ offers: Ticket[]; batch: string }> {
    const { entries, triggers, unmapped, shrinks, checkpoint = this.checkpoint } = changes;
    const fence = this.fence();
    const args = [this.checkpoint, checkpoint, shrinks ? '1' : '', String(entries.length)];
    for (const { key, json, unfile, file } of entries) {
      args.push(key, json);
      for (const members of [unfile, file]) {
        args.push(String(members.length));
        // One object can have more index entries than a call can have arguments.
        for (const member of members) args.push(member);
      }
    }
    args.push(String(triggers.length));
    for (const { controller, key, cause, versions = [] } of triggers)
      args.push(controller, key, cause, versions.join(' '));
    args.push(String(unmapped.length), ...unmapped);
    const offers = parseOffers(await commit(this.shard, fence, args));
    this.checkpoint = checkpoint;
    return { offers, batch: fence[0]! };
  }

  async beginList(): Promise<void> {
    await list(this.shard, this.fence(), 'begin');
  }

  async noteListed(keys: string[]): Promise<void> {
    for (let at = 0; at < keys.length; at += 1000) {
      await list(this.shard, this.fence(), 'saw', keys.slice(at, at + 1000));
    }
  }

  /** Pages through the stored keys that the list did not have. */
  async *unlisted(): AsyncGenerator<string[]> {
    let after = '';
    do {
      const [last, ...keys] = (await list(this.shard, this.fence(), 'unseen', after))!;
      if (keys.length > 0) yield keys;
      after = last!;
    } while (after);
  }

  /** Marks the mirror complete, and ends its problem. The first list of an epoch asks for a resync of every controller that uses it. */
  async finishList(checkpoint: string): Promise<void> {
    await list(this.shard, this.fence(), 'finish', checkpoint);
    this.checkpoint = checkpoint;
  }

  /** Says why the stream is stuck, or with `''` that it no longer is. */
  async reportProblem(problem: string, refused = false): Promise<void> {
    await report(this.shard, this.fence(), problem, Number(refused));
  }

  private fence(): string[] {
    return [uniqueToken(), this.duty.id, this.duty.token];
  }
}
