/** Collects the steps that undo a start-up. */
export class Teardown {
  private readonly steps: (() => unknown)[] = [];
  private running: Promise<void> | undefined;

  add(step: () => unknown): void {
    this.steps.push(step);
  }

  /** Runs every step once, the last first, so that roles still have their servers while they finish. */
  run(): Promise<void> {
    return (this.running ??= this.runRemaining());
  }

  private async runRemaining(): Promise<void> {
    try {
      await this.steps.pop()?.();
    } finally {
      if (this.steps.length > 0) await this.runRemaining();
    }
  }
}
