// Runs a key that may be killing workers with nothing else locked in the process, so that it takes no other key along.
import { pause, settlesWithin } from '../../infra/primitives/waiting.ts';

/** The longest wait of such a run for the others, and of those for it, so a long run cannot stop the worker. */
const PATIENCE_MS = 1000;
const POLL_MS = 5;

export class Quarantine {
  /** While it is, the worker takes no key. */
  isOccupied = false;

  constructor(
    private readonly isAlone: () => boolean,
    private readonly onVacant: () => void,
  ) {}

  /** Call it only while it is not occupied, for a key that is locked. */
  async run(work: () => Promise<void>): Promise<void> {
    this.isOccupied = true;
    const until = performance.now() + PATIENCE_MS;
    do await pause(POLL_MS);
    while (!this.isAlone() && performance.now() < until);
    const running = work();
    await settlesWithin(running, PATIENCE_MS);
    this.isOccupied = false;
    this.onVacant();
    await running;
  }
}
