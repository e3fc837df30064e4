import { defineScript, type Keyspace } from '../keyspace.ts';
import type { Duty } from '../membership/duties.ts';

const due = defineScript<string | null>(
  'resync-due',
  `
local duty, token, controller, version, period = unpack(ARGV)
if not holds(duty, token) then return superseded('another watcher has the resyncs') end
local resync = base .. 'resync:' .. controller
local state = redis.call('HMGET', resync, 'wanted', 'done', 'mappedBy', 'at')
if state[1] == state[2] then
  if state[3] == version and now - state[4] < tonumber(period) then return false end
  wantResync(controller)
end
return redis.call('HGET', resync, 'wanted')`,
);

/** The number of the pass that is due, if one is: because it was asked for, the code changed, or time has passed. */
export function dueResync(
  shard: Keyspace,
  duty: Duty,
  controller: string,
  version: string,
  periodMs: number,
): Promise<string | null> {
  return due(shard, duty.id, duty.token, controller, version, periodMs);
}

const done = defineScript<null>(
  'resync-done',
  `
local duty, token, controller, version, pass = unpack(ARGV)
if not holds(duty, token) then return superseded('another watcher has the resyncs') end
redis.call('HSET', base .. 'resync:' .. controller, 'done', pass, 'mappedBy', version, 'at', now)`,
);

export async function finishResync(
  shard: Keyspace,
  duty: Duty,
  controller: string,
  version: string,
  pass: string,
): Promise<void> {
  await done(shard, duty.id, duty.token, controller, version, pass);
}
