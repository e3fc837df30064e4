import { defineScript, type Shard } from './script.ts';

const DAY_MS = 24 * 3_600_000;
/** A name that no process has asked for in this time is forgotten. */
const LIFE_MS = 30 * DAY_MS;

const agree = defineScript<string[]>(
  'agree-keyspaces',
  `
local ids = {}
for i = 1, #ARGV, 2 do
  local key = base .. 'keyspace:' .. ARGV[i]
  local id = redis.call('GET', key) or ARGV[i + 1]
  if redis.call('PTTL', key) < ${LIFE_MS - DAY_MS} then redis.call('SET', key, id, 'PX', ${LIFE_MS}) end
  ids[#ids + 1] = id
end
return ids`,
);

/** Resolves to the id of each cluster's keyspace, which is the first that any process proposed for it. */
export function agreeOnKeyspaces(board: Shard, proposals: [cluster: string, id: string][]): Promise<string[]> {
  return agree(board, proposals.flat());
}
