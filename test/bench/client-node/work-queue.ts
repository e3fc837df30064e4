// The work queue that @kubernetes/client-node leaves to its user, after client-go's: a key waits once however often it
// is added, runs in one place at a time, and backs off when it fails.
import { setImmediate as nextTurn } from 'node:timers/promises';

const FIRST_BACKOFF_MS = 5;
const LONGEST_BACKOFF_MS = 60_000;

/** A queue without duplicates. It keeps one iterator, since a new one would step over every deleted entry. */
class KeyQueue extends Set<string> {
  private readonly cursor = this.values();

  shift(): string | undefined {
    if (this.size === 0) return undefined;
    const key = this.cursor.next().value!;
    this.delete(key);
    return key;
  }
}

export class WorkQueue {
  finished = 0;
  private readonly changes = new KeyQueue();
  private readonly backlog = new KeyQueue();
  /** The keys that run, and whether each was added again meanwhile. */
  private readonly running = new Map<string, boolean>();
  private readonly failures = new Map<string, number>();
  private readonly run: (key: string) => Promise<void>;
  private free = 0;

  constructor(run: (key: string) => Promise<void>) {
    this.run = run;
  }

  get unfinished(): number {
    return this.changes.size + this.backlog.size + this.running.size;
  }

  start(concurrency: number): void {
    this.free = concurrency;
    this.dispatch();
  }

  /** A key of low priority runs only while no change waits. */
  add(key: string, priority?: 'low'): void {
    if (this.running.has(key)) {
      this.running.set(key, true);
    } else if (priority !== 'low') {
      this.backlog.delete(key);
      this.changes.add(key);
    } else if (!this.changes.has(key)) {
      this.backlog.add(key);
    }
    this.dispatch();
  }

  private dispatch(): void {
    while (this.free > 0) {
      const key = this.changes.shift() ?? this.backlog.shift();
      if (key === undefined) return;
      void this.process(key);
    }
  }

  private async process(key: string): Promise<void> {
    this.free--;
    this.running.set(key, false);
    try {
      await this.run(key);
      this.failures.delete(key);
    } catch {
      const failures = this.failures.get(key) ?? 0;
      this.failures.set(key, failures + 1);
      setTimeout(() => this.add(key), Math.min(FIRST_BACKOFF_MS * 2 ** failures, LONGEST_BACKOFF_MS));
    }
    // Runs that send nothing would otherwise keep the watches from being read until the queue is empty.
    await nextTurn();
    if (this.running.get(key)) this.changes.add(key);
    this.running.delete(key);
    this.finished++;
    this.free++;
    this.dispatch();
  }
}
