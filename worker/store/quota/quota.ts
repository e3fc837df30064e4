// Counts what clusters use of Redis, and stops one that is over its quota. ../../watcher/quota-keeper.ts decides.
//
// A commit counts its own bytes, and is refused past the cluster's allowance. A tenant's clusters may be on different
// shards, so no commit can see their sum. Each cluster therefore reserves its allowance beforehand, in the fleet's keyspace.
import { type Amounts, amountsOf, type QuotaUsage, RESOURCES } from '../../model/quota.ts';
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

/** Why a cluster is stopped. */
export interface QuotaStop {
  problem: string;
  /** A digest of what the decision rested on. */
  terms: string;
}

export interface QuotaReport {
  /** Undefined for a cluster without a quota. */
  usage: QuotaUsage | undefined;
  /** Undefined unless it is stopped. */
  problem: string | undefined;
}

type AmountsReply = [bytes: number, keys: number, withheld: number];

const scripts = {
  measure: script<AmountsReply>('quota/measure'),
  report: script<[string | null, string | null]>('quota/report'),
  stop: script<0 | 1>('quota/stop'),
  resume: script<number>('quota/resume'),
  reserve: script<[string[], string[], string]>('quota/reserve'),
};

const listOf = (amounts: Amounts): string[] => RESOURCES.map((resource) => String(amounts[resource]));
const fromList = (list: (string | number)[]): Amounts =>
  amountsOf((resource) => Number(list[RESOURCES.indexOf(resource)]));

export class ClusterQuota {
  constructor(private readonly keyspace: Keyspace) {}

  /** What the cluster uses, with the lanes of these controllers. From then on no lane takes over `maxKeys` keys. */
  async measure(controllers: string[], maxKeys: number): Promise<Amounts> {
    return fromList(await scripts.measure(this.keyspace, maxKeys, controllers));
  }

  /** Stores the usage for `read`. Undefined says that the cluster has no quota. */
  async publish(usage: QuotaUsage | undefined): Promise<void> {
    await scripts.report(this.keyspace, usage ? JSON.stringify(usage) : 'none');
  }

  async read(): Promise<QuotaReport> {
    const [json, problem] = await scripts.report(this.keyspace, '');
    return { usage: json ? (JSON.parse(json) as QuotaUsage) : undefined, problem: problem ?? undefined };
  }

  /**
   * Discards the cluster's mirrors and histories. No key runs and no read succeeds until it has been resumed. Resolves
   * to false if it is stopped already.
   */
  async stop({ problem, terms }: QuotaStop, controllers: string[]): Promise<boolean> {
    return (await scripts.stop(this.keyspace, problem, terms, controllers)) === 1;
  }

  /**
   * Moves a stopped cluster on: after its backoff or under other terms it may be listed again, and once all of `streams`
   * are listed it runs. Resolves to the milliseconds that are left of the backoff.
   */
  async resume(terms: string, streams: string[]): Promise<number> {
    return scripts.resume(this.keyspace, terms, streams);
  }
}

export class TenantQuotas {
  constructor(private readonly fleet: Keyspace) {}

  /**
   * Replaces a cluster's reservation with as much of `wanted` as its tenant has left. What it has is never taken from
   * it. `others` is the sum for the tenant's other clusters. The `limit` that comes back has fewer bytes if the other
   * tenants leave too few of `commonBytes`.
   */
  async reserve(
    cluster: string,
    tenant: string,
    wanted: Amounts,
    limit: Amounts,
    commonBytes = 0,
  ): Promise<{ granted: Amounts; others: Amounts; limit: Amounts }> {
    const [granted, others, bytes] = await scripts.reserve(
      this.fleet,
      cluster,
      tenant,
      listOf(wanted),
      listOf(limit),
      commonBytes,
    );
    return {
      granted: fromList(granted),
      others: fromList(others),
      limit: { ...limit, bytes: Number(bytes) },
    };
  }

  async release(cluster: string): Promise<void> {
    await scripts.reserve(this.fleet, cluster);
  }
}
