import { createHash } from 'node:crypto';

/** Random choices that depend on the seed alone. */
export class Random {
  private readonly seed: string;
  private drawn = 0;

  constructor(seed: string) {
    this.seed = seed;
  }

  /** From `min` to `max`, both included. */
  between(min: number, max: number): number {
    const digest = createHash('sha256').update(`${this.seed}/${this.drawn++}`).digest();
    return min + (digest.readUInt32BE() % (max - min + 1));
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length - 1)]!;
  }

  shuffled<T>(items: readonly T[]): T[] {
    const rest = [...items];
    return items.map(() => rest.splice(this.between(0, rest.length - 1), 1)[0]!);
  }
}
