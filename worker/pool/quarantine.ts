import { settlesWithin } from '../../infra/primitives/waiting.ts';

/** Neither side waits longer than this, so a long run on either cannot stop the worker. */
const MAX_WAIT_MS = 1000;

/** Runs a key that may be killing workers with nothing else in the process, so that it takes no other key along. */
export class Quarantine {
  private readonly running = new Set<Promise<void>>();
  private occupied: Promise<unknown> | undefined;

  async admit(alone: boolean, run: () => Promise<void>): Promise<void> {
    while (this.occupied) await this.occupied;
    if (!alone) return this.track(run());

    let running!: Promise<void>;
    this.occupied = (async () => {
      await settlesWithin(Promise.all(this.running), MAX_WAIT_MS);
      running = run();
      await settlesWithin(running, MAX_WAIT_MS);
      this.occupied = undefined;
    })();
    await this.occupied;
    await running;
  }

  private async track(running: Promise<void>): Promise<void> {
    this.running.add(running);
    await running.finally(() => this.running.delete(running));
  }
}
