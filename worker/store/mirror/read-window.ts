// Keeps reads of a mirror waiting in this process while recent replies were large. Redis answers a connection in
// order, and a busy process takes in one socket buffer for each turn of its event loop. Behind megabytes of replies, a
// lock's renewal would come too late and other commands would time out.
import { Semaphore } from '../../../infra/primitives/limiters.ts';

/** About how much of one cluster's mirror may be on its way at once. */
const WINDOW_BYTES = 256 * 1024;
/** How much of its size a large reply still counts for after each later one. */
const DECAY = 0.95;

export class ReadWindow {
  private readonly reads = new Semaphore(Infinity);
  private replyBytes = 0;

  async run<Reply extends string | string[]>(read: () => Promise<Reply>): Promise<Reply> {
    const waiting = this.reads.acquire();
    if (waiting) await waiting;
    try {
      const reply = await read();
      const bytes = [reply].flat().reduce((sum, text) => sum + text.length, 0);
      this.replyBytes = Math.max(bytes, this.replyBytes * DECAY);
      this.reads.setLimit(WINDOW_BYTES / this.replyBytes);
      return reply;
    } finally {
      this.reads.release();
    }
  }
}
