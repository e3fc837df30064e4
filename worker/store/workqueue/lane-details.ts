import type { Keyspace } from '../keyspace.ts';
import { pairs, script } from '../script.ts';
import type { Failure, Write } from './key-runs.ts';

/** Every key of one controller that is not at rest or has left something behind. */
export interface LaneDetails {
  /** Keys that are running, or waiting for a worker. */
  active: { key: string; running: boolean }[];
  /** `retrying` is false for a key that rests after a terminal error. */
  failing: (Failure & { key: string; retrying: boolean })[];
  /** The writes of each key's last run. */
  writes: Write[];
}

const describe = script<[string[], string[], string[]]>('workqueue/describe');

/** Reads a whole lane in one script, which suits a sandbox and not a large cluster. */
export async function describeLane(shard: Keyspace, controller: string): Promise<LaneDetails> {
  const [keys, failures, written] = await describe(shard, controller);
  const states = new Map(pairs(keys));
  return {
    active: [...states]
      .filter(([, state]) => state !== 'delayed')
      .map(([key, state]) => ({ key, running: state.startsWith('running') })),
    failing: pairs(failures).map(([key, json]) => ({
      ...(JSON.parse(json) as Failure),
      key,
      retrying: states.has(key),
    })),
    writes: written.flatMap((json) => (JSON.parse(json) as { writes: Write[] }).writes),
  };
}
