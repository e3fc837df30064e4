// The findings that keys publish. A list of findings is stored once for all the parts that have it.
import { SEVERITIES, type Severity, sumTotals, type Totals } from '../../sdk/severity.ts';
import { batched } from '../batched.ts';
import { defineScript, type Keyspace } from '../keyspace.ts';
import type { HeldKey } from '../workqueue/key-runs.ts';

/** The findings in a lane's distinct lists. Past it, parts keep their totals and list nothing. */
export const MAX_LISTED_IN_LANE = 250_000;
/** What a lane counts, in all and for each namespace. The last four count subjects. */
export const COUNTERS = [...SEVERITIES, 'subjects', 'failed', 'pending', 'cut'] as const;
const RANK_DIGITS = 6;
const RANK_MOST = 10 ** RANK_DIGITS - 1;

/** Its texts have no control characters. */
export interface Listed {
  id: string;
  severity: Severity;
  detail: string;
}

export interface PartRecord {
  name: string;
  image: string;
  error: string;
  pending: boolean;
  totals: Totals;
  /** The digest of its list. Empty if it has none. */
  list: string;
  listed: number;
}

export interface Prepared {
  /** The namespace is empty for a cluster-scoped object. */
  subject: { kind: string; namespace: string; name: string };
  /** The objects without which the findings go. */
  needs: [mirrorId: string, key: string][];
  parts: PartRecord[];
  version: string | undefined;
  /** Each list's text, by its digest. */
  lists: Map<string, string>;
}

/** What is stored for a key. */
export interface SubjectRecord extends Omit<Prepared, 'lists'> {
  counts: Record<(typeof COUNTERS)[number], number>;
  /** Sorts the worst subject first. Empty for one that is clean. */
  rank: string;
}

export function listText(findings: Listed[]): string {
  return findings.map(({ id, severity, detail }) => `\n${id}\t${severity}\t${detail}`).join('');
}

export function parseList(text: string): Listed[] {
  return text
    .split('\n')
    .slice(1)
    .map((line) => {
      const [id, severity, detail] = line.split('\t') as [string, Severity, string];
      return { id, severity, detail };
    });
}

export function isCut({ totals, listed }: PartRecord): boolean {
  return SEVERITIES.reduce((sum, severity) => sum + totals[severity], 0) > listed;
}

/** Subjects with a finding of this severity or a worse one have a rank below it. */
export function rankBelow(severity: Severity): string {
  return '9'.repeat(RANK_DIGITS * (SEVERITIES.indexOf(severity) + 1));
}

function recordOf({ subject, needs, parts, version }: Prepared): SubjectRecord {
  const totals = sumTotals(parts.map((part) => part.totals));
  const failed = Number(parts.some(({ error }) => error));
  const pending = Number(parts.some((part) => part.pending));
  const digits = SEVERITIES.map((severity) =>
    String(RANK_MOST - Math.min(totals[severity], RANK_MOST)).padStart(RANK_DIGITS, '0'),
  );
  const isClean = !failed && !pending && SEVERITIES.every((severity) => totals[severity] === 0);
  const counts = { ...totals, subjects: 1, failed, pending, cut: Number(parts.some(isCut)) };
  return { subject, needs, parts, version, counts, rank: isClean ? '' : `${digits.join('')}${1 - failed}` };
}

/**
 * Lua for a lane's findings. Its keys start with `lane:CONTROLLER:findings:`, and tabs part the words of an entry:
 *   subjects  hash   KEY to `CHANGED_AT JSON`, a `SubjectRecord`
 *   order     zset   `all|failed SCOPE RANK KEY`, where the scope is * or a namespace; `subject KIND NS NAME KEY`
 *   counts    hash   `SCOPE COUNTER`; `listed`; `complete`
 *   lists     hash   DIGEST to its text
 *   users     zset   `DIGEST KEY`
 *   ids       zset   `ID DIGEST`, with the id in upper case
 *   awaited   set    Keys that wait for a turn, and have published nothing
 */
export const FINDINGS = `
local function findingsOf(controller) return base .. 'lane:' .. controller .. ':findings:' end
local function startingWith(prefix) return '[' .. prefix .. '\\t', '(' .. prefix .. '\\n' end

local function storedRecord(store, key)
  local value = redis.call('HGET', store .. 'subjects', key)
  return value and string.sub(value, string.find(value, ' ', 1, true) + 1)
end

local function addCount(store, field, amount)
  if amount ~= 0 and redis.call('HINCRBY', store .. 'counts', field, amount) == 0 then
    redis.call('HDEL', store .. 'counts', field)
  end
end

local function file(set, entry, sign)
  if sign > 0 then redis.call('ZADD', set, 0, entry) else redis.call('ZREM', set, entry) end
end

local function fileList(store, digest, text, sign)
  local size = 0
  for id in string.gmatch(text, '\\n([^\\t]+)') do
    file(store .. 'ids', string.upper(id) .. '\\t' .. digest, sign)
    size = size + 1
  end
  addCount(store, 'listed', sign * size)
end

local function fileRecord(store, key, record, sign)
  local subject, order = record.subject, store .. 'order'
  file(order, table.concat({ 'subject', subject.kind, subject.namespace, subject.name, key }, '\\t'), sign)
  for _, scope in ipairs({ '*', subject.namespace ~= '' and subject.namespace or nil }) do
    for counter, amount in pairs(record.counts) do addCount(store, scope .. '\\t' .. counter, sign * amount) end
    local place = '\\t' .. scope .. '\\t' .. record.rank .. '\\t' .. key
    if record.rank ~= '' then file(order, 'all' .. place, sign) end
    if record.counts.failed > 0 then file(order, 'failed' .. place, sign) end
  end
  for _, part in ipairs(record.parts) do
    if part.list ~= '' then file(store .. 'users', part.list .. '\\t' .. key, sign) end
  end
end

-- Without 'json', the key's findings go.
local function replaceFindings(store, key, json)
  redis.call('SREM', store .. 'awaited', key)
  local earlier = storedRecord(store, key)
  earlier = earlier and cjson.decode(earlier)
  if earlier then fileRecord(store, key, earlier, -1) end
  if json then
    redis.call('HSET', store .. 'subjects', key, now .. ' ' .. json)
    fileRecord(store, key, cjson.decode(json), 1)
  elseif earlier then
    redis.call('HDEL', store .. 'subjects', key)
  end
  for _, part in ipairs(earlier and earlier.parts or {}) do
    local unused = redis.call('ZLEXCOUNT', store .. 'users', startingWith(part.list)) == 0
    local text = unused and redis.call('HGET', store .. 'lists', part.list)
    if text then
      fileList(store, part.list, text, -1)
      redis.call('HDEL', store .. 'lists', part.list)
    end
  end
end

local function isUnwatched(key)
  local namespace, watched = string.match(key, '^[^/]*'), redis.call('HGET', meta, 'namespaces')
  return watched and namespace ~= '' and not string.find(watched, ' ' .. namespace .. ' ', 1, true)
end

local function isGone(kind, key)
  if isUnwatched(key) then return true end
  local namespace = string.match(key, '^[^/]*')
  -- The cluster may have been confined to namespaces, or set free, since the findings were published.
  local listed = false
  for _, stream in ipairs({ kind, kind .. '@' .. namespace }) do
    if redis.call('HGET', base .. 'stream:' .. stream, 'synced') == epoch then
      if redis.call('HEXISTS', base .. 'objects:' .. stream, key) == 1 then return false end
      listed = true
    end
  end
  return listed
end

local function dropFindingsIfGone(store, key)
  local json = epoch and storedRecord(store, key)
  for _, need in ipairs(json and cjson.decode(json).needs or {}) do
    if isGone(need[1], need[2]) then return replaceFindings(store, key) end
  end
end

local function clearFindings(controller)
  if redis.call('ZREM', base .. 'publishers', controller) == 0 then return end
  local store = findingsOf(controller)
  for _, part in ipairs({ 'subjects', 'order', 'counts', 'lists', 'users', 'ids', 'awaited' }) do
    redis.call('UNLINK', store .. part)
  end
end
`;

/** The digests of the lists that Redis lacks, `full` if it has no room for them, or 0 when nothing is left to do. */
type Reply = string[] | 'full' | 0;

const publishAll = defineScript<Reply[]>(
  'publish-findings',
  `${FINDINGS}
local function publish(controller, key, token, heldIn, json, room, texts)
  local locked = redis.call('HGET', base .. 'lane:' .. controller .. ':keys', key) == 'running ' .. token
  if epoch ~= heldIn or not locked then return 0 end
  local store = findingsOf(controller)
  if json == 'wait' and not storedRecord(store, key) then
    redis.call('ZADD', base .. 'publishers', now, controller)
    redis.call('SADD', store .. 'awaited', key)
    return 0
  elseif json == 'wait' or json == 'keep' then
    redis.call('SREM', store .. 'awaited', key)
    return dropFindingsIfGone(store, key)
  end
  -- A worker may still have a namespace that the watchers have left.
  if json == 'withdraw' or isUnwatched(key) then return replaceFindings(store, key) end
  if storedRecord(store, key) == json then return 0 end

  local new, missing, size = {}, {}, 0
  for _, part in ipairs(cjson.decode(json).parts) do
    if part.list ~= '' and not new[part.list] and redis.call('HEXISTS', store .. 'lists', part.list) == 0 then
      new[part.list], size = true, size + part.listed
      if not texts[part.list] then missing[#missing + 1] = part.list end
    end
  end
  if size > 0 and size + (redis.call('HGET', store .. 'counts', 'listed') or 0) > tonumber(room) then return 'full' end
  if #missing > 0 then return missing end
  redis.call('ZADD', base .. 'publishers', now, controller)
  for digest in pairs(new) do
    redis.call('HSET', store .. 'lists', digest, texts[digest])
    fileList(store, digest, texts[digest], 1)
  end
  replaceFindings(store, key, json)
end

local replies, at = {}, 1
while at <= #ARGV do
  local controller, key, token, heldIn, json, room, lists = unpack(ARGV, at, at + 6)
  local texts = {}
  at = at + 7
  for _ = 1, tonumber(lists) do
    texts[ARGV[at]] = ARGV[at + 1]
    at = at + 2
  end
  replies[#replies + 1] = publish(controller, key, token, heldIn, json, room, texts) or 0
end
return replies`,
);

const publishTogether = batched((shard, calls: string[][]) => publishAll(shard, ...calls));

/** `keep` and `wait` leave a key's findings unless their object is gone. `wait` says that some are yet to come. */
export type FindingsChange = Prepared | 'withdraw' | 'keep' | 'wait';

/** Changes a key's findings, if its lock is still held. A list is sent only if Redis lacks it. Safe to repeat. */
export async function storeFindings(
  shard: Keyspace,
  { controller, key, token, epoch }: HeldKey,
  prepared: FindingsChange,
  room = MAX_LISTED_IN_LANE,
): Promise<void> {
  const head = (json: string): string[] => [controller, key, token, epoch, json, String(room)];
  if (typeof prepared === 'string') {
    await publishTogether(shard, [...head(prepared), '0']);
    return;
  }
  const json = JSON.stringify(recordOf(prepared));
  const [replies, place] = await publishTogether(shard, [...head(json), '0']);
  let reply = replies[place]!;
  // Another key can free a list between two calls, so more may be asked for. Lists go alone, to keep scripts short.
  const sent: string[] = [];
  while (Array.isArray(reply)) {
    sent.push(...reply.flatMap((digest) => [digest, prepared.lists.get(digest)!]));
    reply = (await publishAll(shard, head(json), sent.length / 2, sent))[0]!;
  }
  if (reply !== 'full') return;
  const parts = prepared.parts.map((part) => ({ ...part, list: '', listed: 0 }));
  // Without its version, the next run tries again.
  const unlisted = recordOf({ ...prepared, parts, version: undefined });
  await publishTogether(shard, [...head(JSON.stringify(unlisted)), '0']);
}

/** The version that a key gave its stored findings. */
export async function storedVersion(
  { redis, base }: Keyspace,
  { controller, key }: HeldKey,
): Promise<string | undefined> {
  const value = await redis.hget(`${base}lane:${controller}:findings:subjects`, key);
  return value === null ? undefined : (JSON.parse(value.slice(value.indexOf(' '))) as SubjectRecord).version;
}

const forget = defineScript<null>(
  'forget-findings',
  `${FINDINGS}
for i = 2, #ARGV do redis.call('ZADD', base .. 'publishers', 'XX', now, ARGV[i]) end
for _, controller in ipairs(redis.call('ZRANGEBYSCORE', base .. 'publishers', '-inf', '(' .. (now - ARGV[1]))) do
  clearFindings(controller)
  wantResync(controller)
end`,
);

/** Notes that `wanted` still publish, and removes the findings of those that no watcher has loaded for `unusedMs`. */
export async function forgetUnusedFindings(
  shard: Keyspace,
  wanted: string[],
  unusedMs: number,
): Promise<void> {
  await forget(shard, unusedMs, wanted);
}
