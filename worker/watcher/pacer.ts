import { pause } from '../../infra/primitives/waiting.ts';

const WINDOW_MS = 200;
/** A hundred events a second. */
const BUSY_EVENTS = 20;
const GATHER_MS = 20;
const FULL_BATCH = 8;

/** Lets a busy stream's events gather, since a commit costs much the same for one event as for several. */
export class Pacer {
  private windowStart = 0;
  private events = 0;
  private wasBusy = false;

  /** Call after each batch. It does not wait on a quiet stream, or on one whose batches are full already. */
  async after(batchSize: number): Promise<void> {
    const now = performance.now();
    if (now - this.windowStart >= WINDOW_MS) {
      this.wasBusy = this.events / (now - this.windowStart) >= BUSY_EVENTS / WINDOW_MS;
      [this.windowStart, this.events] = [now, 0];
    }
    this.events += batchSize;
    if (this.wasBusy && batchSize < FULL_BATCH) await pause(GATHER_MS);
  }
}
