// Which of a watcher's clusters have a quota, and how large it is for the Redis that is there now.
import { readMemory } from '../../infra/redis/check.ts';
import type { Member } from '../model/cluster.ts';
import { commonBytesOf, hasQuota, type Quota, quotaOf, type QuotaRules } from '../model/quota.ts';
import type { Store } from '../store/store.ts';

const MAXMEMORY_FRESH_MS = 5000;

export class QuotaPolicy {
  /** Of each master that has one. */
  private maxmemory = Promise.resolve<number[]>([]);
  private readAt = -Infinity;

  constructor(
    readonly store: Store,
    private readonly rules: QuotaRules,
    private readonly systemNamespace: string,
    private readonly hasTenants: boolean,
    private readonly tenants: readonly string[] | undefined,
  ) {}

  covers({ ref }: Member): boolean {
    return this.hasTenants && hasQuota(ref, this.rules, this.systemNamespace);
  }

  /** The smallest master counts, since a tenant's clusters may all be on it. */
  async quotaOf({ ref }: Member): Promise<Quota> {
    const limits = await this.readMaxmemory();
    const smallest = limits.length > 0 ? Math.min(...limits) : undefined;
    return quotaOf(ref, this.rules, this.systemNamespace, smallest, this.tenants);
  }

  /** All masters count, since tenants spread over them. A Redis of no known size has no such bound. */
  async commonBytesOf({ ref }: Member): Promise<number | undefined> {
    const sum = (await this.readMaxmemory()).reduce((all, each) => all + each, 0);
    return sum > 0 ? commonBytesOf(ref, this.rules, this.systemNamespace, sum, this.tenants) : undefined;
  }

  private readMaxmemory(): Promise<number[]> {
    if (performance.now() - this.readAt > MAXMEMORY_FRESH_MS) {
      this.readAt = performance.now();
      this.maxmemory = Promise.all([this.maxmemory, readMemory(this.store.redis)]).then(([last, masters]) =>
        masters.length === 0 ? last : masters.flatMap(({ limitBytes }) => limitBytes || []),
      );
    }
    return this.maxmemory;
  }
}
