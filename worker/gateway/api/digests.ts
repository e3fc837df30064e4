// What the API last read of each cluster, so that no page waits for a whole fleet to be read.
//
// A question about a few clusters is answered with reads that are at most a second old. One about many takes each
// cluster's digest, its last answer, and from then on those are renewed in the background until nobody has asked for a
// minute. Those that the first view needs are also renewed, at a slower pace, while nobody asks. A request waits only
// for the digests that are missing or too old.
//
// A digest is never used once its cluster has changed, its renewal has failed, or Redis has stopped answering.

import { LRUCache } from 'lru-cache';
import { Semaphore } from '../../../infra/primitives/limiters.ts';
import { sleep } from '../../../infra/primitives/waiting.ts';

/** Up to this many clusters are read for the request that asks about them. */
export const FEW_CLUSTERS = 50;
export const FRESH_MS = 1000;
const OLDEST_MS = 30_000;
const WANTED_MS = 60_000;
/** Their sum leaves a few seconds for the pass, before a digest is too old. */
const STANDBY = { restMs: 15_000, leastAgeMs: 10_000 };
/** A pass is followed by a rest of several times its length, which leaves most of Redis's time to the workers. */
const REST = { factor: 5, leastMs: FRESH_MS, mostMs: 10_000 };
/** Other requests wait behind these on the same connection. */
const READS_AT_ONCE = 25;
const MOST_DIGESTS = 30_000;

/** A snapshot of what is read, such as a cluster. Another object with the same id is a change. */
interface Subject {
  id: string;
}

interface Digest<Value> {
  version: object;
  read(): Promise<Value>;
  /** `at` is when its read began. Like all times here, it is by `performance.now()`. */
  last?: { value: Value; at: number } | undefined;
  reading?: Promise<Value> | undefined;
  /** Until then it is renewed in the background. */
  wantedUntil: number;
}

export class Digests {
  private readonly all = new LRUCache<string, Digest<unknown>>({ max: MOST_DIGESTS });
  private readonly versions = new WeakMap<Subject, object>();
  private readonly turns = new Semaphore(READS_AT_ONCE);
  private readonly closing = new AbortController();
  private isRenewing = false;

  /** `probe` rejects unless Redis has answered within the last second. */
  constructor(private readonly probe: () => Promise<unknown>) {}

  /** A value that is at most a second old. `topic` must name all that `read` depends on, apart from its subject. */
  fresh<Value>(subject: Subject, topic: string, read: () => Promise<Value>): Promise<Value> {
    return valueOf(this.digestOf(subject, topic, read), FRESH_MS);
  }

  /** A value that is kept up in the background. */
  async kept<Value>(subject: Subject, topic: string, read: () => Promise<Value>): Promise<Value> {
    const digest = this.digestOf(subject, topic, read);
    digest.wantedUntil = performance.now() + WANTED_MS;
    if (!this.isRenewing) void this.renewWhileWanted();
    try {
      await this.probe();
    } catch (error) {
      digest.last = undefined;
      throw error;
    }
    return isWithin(digest, OLDEST_MS) ? digest.last!.value : this.readInTurn(digest);
  }

  /**
   * Until `close`, keeps the digests of some subjects young enough for `kept`, although nobody asks. Meanwhile it drops
   * the digests that are of no more use.
   */
  async standBy<S extends Subject>(
    subjects: () => S[],
    topic: string,
    read: (subject: S) => Promise<unknown>,
  ): Promise<void> {
    const { signal } = this.closing;
    for (;;) {
      await sleep(STANDBY.restMs, signal).catch(() => {});
      if (signal.aborted) return;
      const useless = [...this.all.entries()].filter(
        ([, digest]) => digest.wantedUntil < performance.now() && !isWithin(digest, OLDEST_MS),
      );
      for (const [key] of useless) this.all.delete(key);
      const digests = subjects().map((subject) => this.digestOf(subject, topic, () => read(subject)));
      await this.renew(digests.filter((digest) => !isWithin(digest, STANDBY.leastAgeMs)));
    }
  }

  /** The age in milliseconds of the oldest of some digests. */
  ageOf(subjects: Subject[], topic: string): number {
    const now = performance.now();
    const ages = subjects.map(({ id }) => now - (this.all.peek(`${id}\n${topic}`)?.last?.at ?? now));
    return Math.round(ages.reduce((oldest, age) => Math.max(oldest, age), 0));
  }

  /** Has every later question about a subject wait for a read that begins after now. */
  forget(subject: Subject): void {
    this.versions.delete(subject);
  }

  close(): void {
    this.closing.abort();
  }

  private digestOf<Value>(subject: Subject, topic: string, read: () => Promise<Value>): Digest<Value> {
    if (!this.versions.has(subject)) this.versions.set(subject, {});
    const [key, version] = [`${subject.id}\n${topic}`, this.versions.get(subject)!];
    if (this.all.get(key)?.version !== version) this.all.set(key, { version, read, wantedUntil: 0 });
    return this.all.peek(key) as Digest<Value>;
  }

  private async readInTurn<Value>(digest: Digest<Value>): Promise<Value> {
    const askedAt = performance.now();
    await this.turns.acquire();
    try {
      // Another request may have had it read meanwhile.
      return await valueOf(digest, FRESH_MS + performance.now() - askedAt);
    } finally {
      this.turns.release();
    }
  }

  private async renew(digests: Digest<unknown>[]): Promise<void> {
    for (let from = 0; from < digests.length && !this.closing.signal.aborted; from += READS_AT_ONCE) {
      const batch = digests.slice(from, from + READS_AT_ONCE);
      await Promise.allSettled(batch.map((digest) => this.readInTurn(digest)));
    }
  }

  private async renewWhileWanted(): Promise<void> {
    const { signal } = this.closing;
    this.isRenewing = true;
    for (let passMs = 0; ;) {
      const restMs = Math.min(Math.max(REST.factor * passMs, REST.leastMs), REST.mostMs);
      await sleep(restMs, signal).catch(() => {});
      const startedAt = performance.now();
      const wanted = [...this.all.values()].filter(({ wantedUntil }) => wantedUntil > startedAt);
      if (wanted.length === 0 || signal.aborted) break;
      await this.renew(wanted);
      passMs = performance.now() - startedAt;
    }
    this.isRenewing = false;
  }
}

function isWithin({ last }: Digest<unknown>, ms: number): boolean {
  return last !== undefined && performance.now() - last.at < ms;
}

/** Callers share a read that is under way. */
function valueOf<Value>(digest: Digest<Value>, mostAgeMs: number): Promise<Value> {
  if (isWithin(digest, mostAgeMs)) return Promise.resolve(digest.last!.value);
  const at = performance.now();
  return (digest.reading ??= digest.read().then(
    (value) => {
      [digest.last, digest.reading] = [{ value, at }, undefined];
      return value;
    },
    (error: unknown) => {
      digest.last = digest.reading = undefined;
      throw error;
    },
  ));
}
