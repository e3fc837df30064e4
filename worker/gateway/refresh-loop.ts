// Runs a level-based sync, one at a time: at once, on request, and when the last one said that the next is due.

import { pause } from '../../infra/primitives/waiting.ts';

/** Gathers the requests that follow a sync, such as the watch events of its own writes. */
const LEAST_INTERVAL_MS = 1000;

export class RefreshLoop {
  private readonly stopping = new AbortController();
  private wake = new AbortController();
  private readonly running: Promise<void>;

  /** `sync` must not reject, and resolves to the milliseconds until the next. Its signal aborts as the loop stops. */
  constructor(sync: (signal: AbortSignal) => Promise<number>) {
    this.running = this.run(sync);
  }

  request(): void {
    this.wake.abort();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    this.wake.abort();
    await this.running;
  }

  private async run(sync: (signal: AbortSignal) => Promise<number>): Promise<void> {
    const { signal } = this.stopping;
    while (!signal.aborted) {
      this.wake = new AbortController();
      const wait = await sync(signal);
      await pause(LEAST_INTERVAL_MS, signal);
      await pause(Math.max(wait - LEAST_INTERVAL_MS, 0), this.wake.signal);
    }
  }
}
