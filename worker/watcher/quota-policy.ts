// Which of a watcher's clusters have a quota, and how large it is for the Redis that is there now.
import { readMemory } from '../../infra/redis/check.ts';
import type { Member } from '../model/cluster.ts';
import { hasQuota, type Quota, quotaOf, type QuotaRules } from '../model/quota.ts';
import type { Store } from '../store/store.ts';

const MAXMEMORY_FRESH_MS = 5000;

export class QuotaPolicy {
  private maxmemory = Promise.resolve<number | undefined>(undefined);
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
    if (performance.now() - this.readAt > MAXMEMORY_FRESH_MS) {
      this.readAt = performance.now();
      this.maxmemory = Promise.all([this.maxmemory, readMemory(this.store.redis)]).then(([last, masters]) => {
        const limits = masters.flatMap(({ limitBytes }) => limitBytes || []);
        return masters.length === 0 ? last : limits.length > 0 ? Math.min(...limits) : undefined;
      });
    }
    return quotaOf(ref, this.rules, this.systemNamespace, await this.maxmemory, this.tenants);
  }
}
