import { FINDINGS } from '../findings/findings.ts';
import { defineScript, type Keyspace, type Script } from '../keyspace.ts';
import { SEEN } from './key-runs.ts';
import { type OfferReply, parseOffers, SCHEDULING, type Ticket, uniqueToken } from './scheduling.ts';

type Page = [cursor: string, offers: OfferReply[]];

/** A script over one page of a lane's hash. `visit` is Lua that sees `key` and `value`. */
function defineScan(name: string, visit: string, functions = SEEN): Script<Page> {
  return defineScript(
    name,
    `${SCHEDULING}${functions}
local controller, hash = ARGV[2], laneOf(ARGV[2]) .. ARGV[3]
local page = redis.call('HSCAN', hash, ARGV[4], 'COUNT', 100)
for i = 1, #page[2], 2 do
  local key, value = page[2][i], page[2][i + 1]
  ${visit}
end
return { page[1], dispatchMarked() }`,
  );
}

async function* scan(
  script: Script<Page>,
  shard: Keyspace,
  controller: string,
  hash: string,
  ...args: string[]
): AsyncGenerator<Ticket[]> {
  let cursor = '0';
  do {
    const [next, offers] = await script(shard, uniqueToken(), controller, hash, cursor, args);
    yield parseOffers(offers);
    cursor = next;
  } while (cursor !== '0');
}

const markRunning = defineScript<null>(
  'mark-running',
  `${SCHEDULING}
for _, key in ipairs(redis.call('ZRANGE', laneOf(ARGV[1]) .. 'locks', 0, -1)) do
  mark(ARGV[1], key, 'fresh', 'relist')
end`,
);

const markUnseen = defineScan(
  'mark-unseen',
  `for _, write in ipairs(cjson.decode(value).writes) do
    if write[1] == ARGV[5] and not seen(write) then mark(controller, key, 'fresh', 'relist') end
  end`,
);

/**
 * Marks the keys that may have written to a stream since its checkpoint. A relist cannot see a child that was created
 * and deleted while nobody watched. Running keys come first, since a run's writes are recorded as it ends.
 */
export async function* markRecentWriters(
  shard: Keyspace,
  controller: string,
  stream: string,
): AsyncGenerator<Ticket[]> {
  await markRunning(shard, controller);
  yield* scan(markUnseen, shard, controller, 'written', stream);
}

const markEach = defineScan('mark-each', `mark(controller, key, 'backlog', 'resync')`);

const forgetSeen = defineScan(
  'forget-seen',
  `local last = cjson.decode(value)
  if last.epoch ~= epoch or allSeen(last.writes) then redis.call('HDEL', hash, key) end`,
);

/** Clears what runs have left for keys that no object leads to any more. One more run removes a failure or a memo. */
export async function* tidyLane(shard: Keyspace, controller: string): AsyncGenerator<Ticket[]> {
  yield* scan(forgetSeen, shard, controller, 'written');
  yield* scan(markEach, shard, controller, 'failures');
  yield* scan(markEach, shard, controller, 'memos');
  yield* scan(markEach, shard, controller, 'observed');
}

const checkFindings = defineScan(
  'check-findings',
  `dropFindingsIfGone(findingsOf(controller), key)
  mark(controller, key, 'backlog', 'resync')`,
  FINDINGS,
);

/** Drops the findings of objects that went unseen, and has every key that had findings run, so that it can withdraw them. */
export function tidyFindings(shard: Keyspace, controller: string): AsyncGenerator<Ticket[]> {
  return scan(checkFindings, shard, controller, 'findings:subjects');
}

const markFailed = defineScan('mark-failed', `mark(controller, key, 'fresh', ARGV[5])`);

/** Marks every key whose last run failed. */
export function markFailing(shard: Keyspace, controller: string, cause: string): AsyncGenerator<Ticket[]> {
  return scan(markFailed, shard, controller, 'failures', cause);
}
