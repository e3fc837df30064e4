import type { Keyspace } from '../keyspace.ts';

/** About how much of one cluster's mirror may be on its way at once. */
const WINDOW_BYTES = 256 * 1024;
/** How much of its size a large reply still counts for after each later one. */
const DECAY = 0.95;

/**
 * Keeps reads waiting in this process while recent replies were large. Redis answers a connection in order, and a busy
 * process takes in one socket buffer for each turn of its event loop. Behind megabytes of replies, a lock's renewal
 * would come too late and other commands would time out.
 */
class ReadWindow {
  private readonly waiting: (() => void)[] = [];
  private inFlight = 0;
  private replyBytes = 0;

  async run<Reply extends string | string[]>(read: () => Promise<Reply>): Promise<Reply> {
    if (this.waiting.length === 0 && this.hasRoom) this.inFlight++;
    else await new Promise<void>((start) => this.waiting.push(start));
    try {
      const reply = await read();
      const bytes = [reply].flat().reduce((sum, text) => sum + text.length, 0);
      this.replyBytes = Math.max(bytes, this.replyBytes * DECAY);
      return reply;
    } finally {
      this.inFlight--;
      for (; this.waiting.length > 0 && this.hasRoom; this.inFlight++) this.waiting.shift()!();
    }
  }

  private get hasRoom(): boolean {
    return this.inFlight * this.replyBytes < WINDOW_BYTES;
  }
}

const windows = new WeakMap<Keyspace, ReadWindow>();

export function inReadWindow<Reply extends string | string[]>(
  shard: Keyspace,
  read: () => Promise<Reply>,
): Promise<Reply> {
  if (!windows.has(shard)) windows.set(shard, new ReadWindow());
  return windows.get(shard)!.run(read);
}
