// Counts the work in Redis, for /due and for the gauges of queues, workers and findings. It needs no worker, so an
// autoscaler can start the first one by it. What cannot be read is an error or a missing series, and never a zero.

import { messageOf } from '../../infra/telemetry/message.ts';
import { loadedControllers } from '../model/functions.ts';
import { displayKey } from '../model/key.ts';
import { answersForState } from '../model/object-state.ts';
import { RESOURCES } from '../model/quota.ts';
import type { Runtime } from '../model/runtime.ts';
import { SEVERITIES } from '../sdk/severity.ts';
import { type ClusterHealth, MOST_STUCK_RUNS, readFindingsStatus, readHealth } from '../store/health.ts';
import { stuckRunsOf, type WorkerReport } from '../store/membership/workers.ts';
import type { QuotaReport } from '../store/quota/quota.ts';
import { openStore, type Store, type StoredCluster } from '../store/store.ts';
import type { LaneCounts } from '../store/workqueue/lanes.ts';

export interface Backlog {
  /** Keys that need a worker now. */
  due: number;
  /** Every stream is synced or refused, and no key is due, running, or about to be enqueued. */
  settled: boolean;
  controllers: ({ cluster: string; controller: string } & LaneCounts)[];
  /** Clusters whose data Redis did not give. They are left out of the rest. */
  unreadable: { cluster: string; problem: string }[];
}

/** The work of some controllers, for the autoscaler of their pool. `demand` also counts the keys that are running. */
export function demandOf(work: Backlog, names: readonly string[]): Backlog & { demand: number } {
  const controllers = work.controllers.filter(({ controller }) => names.includes(controller));
  const sum = (count: 'due' | 'running'): number => controllers.reduce((all, lane) => all + lane[count], 0);
  return { ...work, due: sum('due'), demand: sum('due') + sum('running'), controllers };
}

export class BacklogReader {
  readonly store: Store;

  constructor(private readonly runtime: Runtime) {
    this.store = openStore(runtime);
  }

  /** Also sets the gauges of queues and workers. Throws if the fleet is not known, or no cluster can be read. */
  async read(): Promise<Backlog> {
    await this.store.whenConnected();
    const unknown = this.runtime.fleet.unready() ?? this.runtime.deployed?.unready();
    if (unknown) throw new Error(unknown);
    const { clusters } = this.store;
    const [results, workers] = await Promise.all([
      Promise.allSettled(clusters.map(readHealth)),
      this.store.workers.read().catch(() => undefined),
    ]);
    this.setWorkerGauges(workers);
    const { overQuota, quotaUsage, notReadyObjects, progressingObjects, longestProgress } =
      this.runtime.metrics;
    for (const gauge of [overQuota, quotaUsage, notReadyObjects, progressingObjects, longestProgress])
      gauge.reset();
    const work: Backlog = { due: 0, settled: true, controllers: [], unreadable: [] };
    for (const [i, result] of results.entries()) {
      const cluster = clusters[i]!.name;
      if (result.status === 'fulfilled') {
        work.controllers.push(...result.value.lanes.map((lane) => ({ cluster, ...lane })));
        this.setQuotaGauges(cluster, result.value.quota);
        this.setStateGauges(clusters[i]!, result.value);
        work.due += result.value.due;
        work.settled &&= result.value.settled;
      } else {
        work.unreadable.push({ cluster, problem: messageOf(result.reason) });
        if (work.unreadable.length === clusters.length) throw result.reason;
        work.settled = false;
      }
    }
    this.setGauges(work);
    return work;
  }

  /** Sets the gauges of findings. A cluster that cannot be read has none. Never throws. */
  async readFindings(): Promise<void> {
    if (!loadedControllers(this.runtime).some(({ controller }) => controller.findings)) return;
    await this.store.whenConnected();
    const { clusters } = this.store;
    const read = await Promise.all(clusters.map((cluster) => readFindingsStatus(cluster).catch(() => [])));
    const { findings, failedScans, pendingScans, uncoveredScans, findingsComplete } = this.runtime.metrics;
    for (const gauge of [findings, failedScans, pendingScans, uncoveredScans, findingsComplete])
      gauge.reset();
    for (const [i, statuses] of read.entries()) {
      for (const { controller, counts, gap } of statuses) {
        const labels = { cluster: clusters[i]!.name, controller };
        // While findings may be missing, a zero is left out, since it would read as clean.
        const isShown = (value: number): boolean => value > 0 || gap === undefined;
        for (const severity of SEVERITIES) {
          if (isShown(counts[severity])) findings.set({ ...labels, severity }, counts[severity]);
        }
        if (isShown(counts.failed)) failedScans.set(labels, counts.failed);
        if (isShown(counts.pending)) pendingScans.set(labels, counts.pending);
        if (isShown(counts.uncovered)) uncoveredScans.set(labels, counts.uncovered);
        findingsComplete.set(labels, Number(gap === undefined));
      }
    }
  }

  close(): void {
    void this.store.close();
  }

  /** Without the workers' reports there are no series, since a zero may be untrue. */
  private setWorkerGauges(workers: WorkerReport[] | undefined): void {
    const { stuckRuns, stuckRunTime, mismatches } = this.runtime.metrics;
    for (const gauge of [stuckRuns, stuckRunTime, mismatches]) gauge.reset();
    if (!workers) return;
    for (const worker of workers) mismatches.set({ worker: worker.id }, worker.mismatches?.length ?? 0);
    const stuck = stuckRunsOf(workers);
    for (const { id, name: cluster, controllers } of this.store.clusters) {
      for (const { controller } of controllers) stuckRuns.set({ cluster, controller: controller.name }, 0);
      for (const [i, { controller, key, startedAt }] of (stuck.get(id) ?? []).entries()) {
        stuckRuns.inc({ cluster, controller });
        if (i >= MOST_STUCK_RUNS) continue;
        stuckRunTime.set({ cluster, controller, key: displayKey(key) }, (Date.now() - startedAt) / 1000);
      }
    }
  }

  /** While a mirror is not synced, a zero is left out, since it would read as all being ready. */
  private setStateGauges({ name, mode, controllers }: StoredCluster, { lanes }: ClusterHealth): void {
    const { notReadyObjects, progressingObjects, longestProgress } = this.runtime.metrics;
    for (const [i, lane] of lanes.entries()) {
      if (!answersForState(controllers[i]!.controller)) continue;
      const set = (gauge: typeof notReadyObjects, value: number): void => {
        if (value > 0 || lane.knowsStates) gauge.set({ cluster: name, controller: lane.controller }, value);
      };
      set(notReadyObjects, lane.notReady);
      set(progressingObjects, lane.progressing);
      // In any other mode no status is written, so nothing can finish.
      if (mode === 'active') set(longestProgress, lane.longestProgressMs / 1000);
    }
  }

  /** A cluster without a quota has no series. */
  private setQuotaGauges(cluster: string, { usage, problem }: QuotaReport): void {
    const { overQuota, quotaUsage } = this.runtime.metrics;
    if (!usage) return;
    overQuota.set({ cluster }, Number(problem !== undefined));
    for (const resource of RESOURCES) {
      const ratios = Object.values(usage).map(({ used, limit }) => used[resource] / limit[resource]);
      quotaUsage.set({ cluster, resource }, Math.max(...ratios));
    }
  }

  private setGauges({ controllers }: Backlog): void {
    const { queueDepth, dueWork, failingKeys } = this.runtime.metrics;
    for (const gauge of [queueDepth, dueWork, failingKeys]) gauge.reset();
    for (const { cluster, controller, ...lane } of controllers) {
      for (const state of ['pending', 'queued', 'running', 'delayed'] as const) {
        queueDepth.set({ cluster, controller, state }, lane[state]);
      }
      dueWork.set({ cluster, controller }, lane.due);
      failingKeys.set({ cluster, controller }, lane.failing);
    }
  }
}
