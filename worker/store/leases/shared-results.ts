import { defineScript, type Keyspace } from '../keyspace.ts';

/** Roughly what Redis spends on a result's key and its bookkeeping, so that many small ones are bounded too. */
export const RESULT_OVERHEAD_BYTES = 512;

/** Lua for results, each under a lease's name. A value expires by itself, and its size is forgotten by a later write. */
export const RESULTS = `
local function resultKey(name) return base .. 'result:' .. name end

local function keepResult(name, text, ttl, maxBytes)
  local controller = string.match(name, '^[^:]+')
  local ends, sizes = base .. 'results:' .. controller .. ':ends', base .. 'results:' .. controller .. ':sizes'
  local function forget(old)
    redis.call('DEL', resultKey(old))
    redis.call('ZREM', ends, old)
    local size = redis.call('HGET', sizes, old)
    redis.call('HINCRBY', sizes, 'total', size and '-' .. size or 0)
    redis.call('HDEL', sizes, old)
  end
  local size = #text + ${RESULT_OVERHEAD_BYTES}
  forget(name)
  for _, old in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now - 1, 'LIMIT', 0, 100)) do forget(old) end
  while redis.call('HGET', sizes, 'total') + size > maxBytes do
    local soonest = redis.call('ZRANGE', ends, 0, 0)[1]
    if not soonest then break end
    forget(soonest)
  end
  redis.call('SET', resultKey(name), text, 'PX', ttl)
  redis.call('ZADD', ends, now + ttl, name)
  redis.call('HSET', sizes, name, size)
  redis.call('HINCRBY', sizes, 'total', size)
  local last = redis.call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2]
  redis.call('PEXPIREAT', ends, last)
  redis.call('PEXPIREAT', sizes, last)
end
`;

const read = defineScript<string | null>(
  'read-result',
  `${RESULTS} return redis.call('GET', resultKey(ARGV[1]))`,
);

export async function readResult(board: Keyspace, name: string): Promise<string | undefined> {
  return (await read(board, name)) ?? undefined;
}
