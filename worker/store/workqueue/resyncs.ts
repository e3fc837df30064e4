import type { Keyspace } from '../keyspace.ts';
import type { Duty } from '../membership/duties.ts';
import { script } from '../script.ts';

const due = script<string | null>('workqueue/due-resync');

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

const done = script<null>('workqueue/finish-resync');

export async function finishResync(
  shard: Keyspace,
  duty: Duty,
  controller: string,
  version: string,
  pass: string,
): Promise<void> {
  await done(shard, duty.id, duty.token, controller, version, pass);
}
