import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

const lookUp = script<-1 | 0 | 1>('mirror/contains');

/** Whether the mirror has an object, without reading it. Undefined while its stream is not synced. */
export async function isMirrored(shard: Keyspace, stream: string, key: string): Promise<boolean | undefined> {
  const found = await lookUp(shard, stream, key);
  return found < 0 ? undefined : found === 1;
}
