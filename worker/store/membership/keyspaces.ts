import { defineScript, type Keyspace } from '../keyspace.ts';

const DAY_MS = 24 * 3_600_000;
/** An alias that no process has used in this time is forgotten. */
const LIFE_MS = 30 * DAY_MS;

export interface Proposal {
  /** What the cluster is known by, the surest first. */
  aliases: string[];
  /** Its keyspace, if no alias has one yet. Undefined only asks. */
  id: string | undefined;
}

const agree = defineScript<(string | null)[]>(
  'agree-keyspaces',
  `
local ids = {}
for i = 1, #ARGV, 2 do
  local keys, id = {}, false
  for alias in string.gmatch(ARGV[i], '%S+') do keys[#keys + 1] = base .. 'keyspace:' .. alias end
  for _, key in ipairs(keys) do id = id or redis.call('GET', key) end
  id = id or (ARGV[i + 1] ~= '' and ARGV[i + 1])
  for _, key in ipairs(id and keys or {}) do
    if redis.call('GET', key) ~= id or redis.call('PTTL', key) < ${LIFE_MS - DAY_MS} then
      redis.call('SET', key, id, 'PX', ${LIFE_MS})
    end
  end
  ids[#ids + 1] = id
end
return ids`,
);

/** Resolves to the id of each cluster's keyspace, and has all of its aliases lead there. */
export function agreeOnKeyspaces(board: Keyspace, proposals: Proposal[]): Promise<(string | null)[]> {
  return agree(
    board,
    proposals.flatMap(({ aliases, id = '' }) => [aliases.join(' '), id]),
  );
}
