import { defineScript, type Keyspace } from '../keyspace.ts';
import { SYNCED } from './mirror-state.ts';

const lookUp = defineScript<-1 | 0 | 1>(
  'is-mirrored',
  `${SYNCED}
if whyUnsynced(ARGV[1]) then return -1 end
return redis.call('HEXISTS', base .. 'objects:' .. ARGV[1], ARGV[2])`,
);

/** Whether the mirror has an object, without reading it. Undefined while its stream is not synced. */
export async function isMirrored(shard: Keyspace, stream: string, key: string): Promise<boolean | undefined> {
  const found = await lookUp(shard, stream, key);
  return found < 0 ? undefined : found === 1;
}
