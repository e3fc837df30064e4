import type { Keyspace } from './keyspace.ts';

/** Keeps each script short, since Redis runs one at a time. */
const MAX_BATCH = 64;

interface Batch<Call, Reply> {
  calls: Call[];
  replies: Promise<Reply>;
}

/**
 * Sends the calls that one turn of the event loop makes for a cluster as one script, because a round trip costs both
 * sides more than the work in it. Each caller gets the whole reply, and its own place among the calls.
 */
export function batched<Call, Reply>(
  send: (shard: Keyspace, calls: Call[]) => Promise<Reply>,
): (shard: Keyspace, call: Call) => Promise<[reply: Reply, place: number]> {
  const open = new WeakMap<Keyspace, Batch<Call, Reply>>();

  function start(shard: Keyspace): Batch<Call, Reply> {
    const calls: Call[] = [];
    const replies = new Promise(setImmediate).then(() => {
      if (open.get(shard)?.calls === calls) open.delete(shard);
      return send(shard, calls);
    });
    open.set(shard, { calls, replies });
    return { calls, replies };
  }

  return async (shard, call) => {
    const { calls, replies } = open.get(shard) ?? start(shard);
    const place = calls.push(call) - 1;
    if (calls.length === MAX_BATCH) open.delete(shard);
    return [await replies, place];
  };
}
