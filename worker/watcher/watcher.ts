// The watcher role, which forwards the clusters' changes into Redis. One change takes this path:
//
//   API server ──> Reflector ──> Committer ──> one script: mirror, checkpoint and workqueue
//                                    └──> MapperQueue ──> workqueue, for the keys that a `map` function names
//
// Each sync of a cluster lets its `ClusterWatcher` start the reflectors and resyncers that fall to this process.
import { digest } from '../../infra/primitives/digest.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { isLone, type Member } from '../model/cluster.ts';
import { coverageOf } from '../model/coverage.ts';
import type { QuotaRules } from '../model/quota.ts';
import { loadedControllers } from '../model/functions.ts';
import type { Role, Runtime } from '../model/runtime.ts';
import { openStore, type Store } from '../store/store.ts';
import { type MembershipChanges, type SyncHandler, SyncLoop } from '../store/sync-loop.ts';
import { ClusterCleanup } from './cluster-cleanup.ts';
import { ClusterWatcher } from './cluster-watcher.ts';
import { WatcherDeps } from './deps.ts';
import { QuotaPolicy } from './quota-policy.ts';
import { ScheduleRecord } from './schedule-record.ts';

export interface WatcherOptions {
  /** Milliseconds between relists of each stream, and between runs of every key. */
  resyncPeriod: number;
  /** Holds the record of schedules, in the home cluster. */
  systemNamespace: string;
  /** False in a sandbox, whose tests fire the schedules themselves. Default: true. */
  firesSchedules?: boolean;
  /** The operator's changes to the default quotas. */
  quotas?: QuotaRules | undefined;
  /** The namespaces that may register clusters, if not all may. */
  tenants?: readonly string[] | undefined;
}

/** Any number of watchers can run. They divide the streams among them. */
export function startWatcher(runtime: Runtime, options: WatcherOptions): Role {
  if (options.quotas && !runtime.fleet.registry) throw new Error('--quotas (LONGSHORE_QUOTAS) needs a fleet');
  return new Watcher(runtime, options);
}

class Watcher implements Role, SyncHandler {
  private readonly store: Store;
  private readonly loop: SyncLoop;
  private readonly deps: WatcherDeps;
  private readonly clusters = new Map<string, ClusterWatcher>();
  private isCoverageOutdated = true;
  private publishing = Promise.resolve();

  constructor(
    private readonly runtime: Runtime,
    { resyncPeriod, systemNamespace, firesSchedules = true, quotas = new Map(), tenants }: WatcherOptions,
  ) {
    this.store = openStore(runtime);
    this.store.jobs.preload();
    this.loop = new SyncLoop('watcher', runtime, this.store, this);
    const cleanup = new ClusterCleanup(runtime, this.store.removal, this.loop);
    const record = new ScheduleRecord(runtime, systemNamespace);
    const isHub = runtime.fleet.registry !== undefined;
    const policy = new QuotaPolicy(this.store, quotas, systemNamespace, isHub, tenants);
    this.deps = new WatcherDeps(
      runtime,
      this.store.workers,
      this.loop,
      cleanup,
      resyncPeriod,
      record,
      firesSchedules,
      policy,
    );
  }

  unready(): string | undefined {
    const { fleet } = this.runtime;
    const problem = this.loop.unready() ?? this.runtime.deployed?.unknown;
    if (problem || !isLone(fleet)) return problem;
    const watcher = this.clusters.get(fleet.members()[0]!.id);
    return watcher ? watcher.unready : 'starting';
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    await this.deps.cleanup.stop();
    await this.store.close();
  }

  async sync(id: string): Promise<number | undefined> {
    // This comes first, so that a worker which gets a job of the cluster can learn what is enabled there.
    await this.publishCoverage();
    const cluster = this.store.cluster(id);
    // Redis holds another release's layout, whose cluster ids may differ, so no cluster is safe to sync.
    if (!cluster || this.loop.isOtherLayout) return undefined;
    // It would retire the streams of the deployed functions, and follow the shared ones without them.
    if (this.runtime.deployed?.unknown) return undefined;
    if (!this.clusters.has(id)) this.clusters.set(id, new ClusterWatcher(this.deps, cluster));
    return this.clusters.get(id)!.sync(cluster);
  }

  isActiveIn(id: string): boolean {
    return this.clusters.get(id)?.isActive ?? true;
  }

  onHeartbeat({ wasDisrupted, watcherLeft }: MembershipChanges): void {
    // Redis may have lost this watcher's coverage, or kept that of a dead one.
    if (wasDisrupted || watcherLeft) this.isCoverageOutdated = true;
    void this.publishCoverage();
    if (wasDisrupted) this.deps.cleanup.request();
    this.deps.cleanup.startIfDue();
  }

  onMemberChange(): void {
    this.isCoverageOutdated = true;
  }

  onFunctionsChange(): void {
    this.isCoverageOutdated = true;
  }

  async onLeft({ id, name }: Member): Promise<void> {
    const { fleet, metrics } = this.runtime;
    await this.clusters.get(id)?.stop();
    this.clusters.delete(id);
    if (!fleet.members().some((member) => member.name === name)) await metrics.forgetCluster(name);
    if (!fleet.member(id)) this.deps.cleanup.noteRemoval(id);
  }

  async onStop(): Promise<void> {
    await Promise.all([...this.clusters.values()].map((watcher) => watcher.stop()));
  }

  /** Tells the workers which controllers this watcher has, and where. After a failure the next call tries again. */
  private async publishCoverage(): Promise<void> {
    const { deployed, fleet, log } = this.runtime;
    if (this.loop.problem) return;
    if (this.isCoverageOutdated && !fleet.unready() && !deployed?.unknown) {
      this.isCoverageOutdated = false;
      const json = JSON.stringify(coverageOf(loadedControllers(this.runtime), this.store.clusters));
      this.publishing = this.store.membership
        .publishCoverage(this.loop.id, digest(json), json)
        .catch((error: unknown) => {
          this.isCoverageOutdated = true;
          log.debug(`controllers not published: ${messageOf(error)}`);
        });
    }
    await this.publishing;
  }
}
