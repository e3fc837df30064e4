import { messageOf } from '../../infra/telemetry/message.ts';
import type { Runtime } from '../model/runtime.ts';
import type { BreakerReport, Mismatch, RunReport, WorkerReport } from '../store/membership/workers.ts';
import type { Store } from '../store/store.ts';
import type { ClusterWorker } from './cluster-worker.ts';
import type { ControllerIndex } from './controller-index.ts';

const BEAT_MS = 2000;
const HOLD_MS = 5000;
const MAX_LISTED_RUNS = 50;
/** Each process starts, and hears of a change, by itself. So a mismatch counts only once it has lasted this long. */
const MISMATCH_GRACE_MS = 3000;

export type WorkerIdentity = Omit<WorkerReport, 'running' | 'runs' | 'stuck' | 'mismatches' | 'breakers'>;

function breakerReport({ cluster, breaker: { state, since, reason } }: ClusterWorker): BreakerReport[] {
  return state === 'closed' ? [] : [{ cluster: cluster.id, state, since, reason }];
}

/**
 * Tells the API and the other workers what this one is doing. A cluster that no worker can reach is put on hold,
 * which keeps its tickets out of the shared queues. While one worker can reach it, that one gets them.
 */
export class StatusReporter {
  /** When each mismatch was first seen, by `performance.now()`. */
  private mismatchedSince = new Map<string, number>();
  private mismatches: Mismatch[] = [];
  private timer: NodeJS.Timeout | undefined;
  private answering = Promise.resolve();
  private isQueued = false;
  private isStopped = false;

  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly identity: WorkerIdentity,
    private readonly benches: ReadonlyMap<string, ClusterWorker>,
    private readonly controllers: ControllerIndex,
  ) {}

  /** Reports now, or straight after the report that is under way. Nothing is written before the first call. */
  answer(): void {
    if (this.isQueued || this.isStopped) return;
    this.isQueued = true;
    this.timer ??= setInterval(() => this.answer(), BEAT_MS);
    this.answering = this.answering.then(async () => {
      this.isQueued = false;
      // Neither waits for the other, since the coverage and the reports may be on different shards.
      for (const result of await Promise.allSettled([this.report(), this.compareWithWatchers()])) {
        if (result.status === 'rejected')
          this.runtime.log.debug(`roll call failed: ${messageOf(result.reason)}`);
      }
    });
  }

  /** The mismatches with the watchers that have not lasted long enough to count. */
  unloggedMismatches(): string[] {
    return [...this.mismatchedSince.keys()].filter(
      (seen) => !this.mismatches.some(({ problem }) => problem === seen),
    );
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    clearInterval(this.timer);
    await this.answering;
    if (!this.timer) return;
    await this.store.workers.withdraw(this.identity.id).catch(() => {});
  }

  /** Logs each mismatch when it begins to count, and when it ends. */
  private async compareWithWatchers(): Promise<void> {
    await this.controllers.refresh();
    const [found, now] = [this.controllers.mismatches(), performance.now()];
    const since = new Map(found.map(({ problem }) => [problem, this.mismatchedSince.get(problem) ?? now]));
    const lasting = found.filter(({ problem }) => now - since.get(problem)! >= MISMATCH_GRACE_MS);
    const logged = new Set(this.mismatches.map(({ problem }) => problem));
    for (const { problem } of lasting) if (!logged.delete(problem)) this.runtime.log.warn(problem);
    for (const problem of logged)
      this.runtime.log.info({ problem }, 'a mismatch with the watchers has ended');
    if (lasting.length !== this.mismatches.length) this.answer();
    [this.mismatchedSince, this.mismatches] = [since, lasting];
  }

  private async report(): Promise<void> {
    const benches = [...this.benches.values()];
    const [runs, stuck]: [RunReport[], RunReport[]] = [[], []];
    for (const bench of benches) {
      for (const [{ held }, { startedAt, stuckAt }] of bench.runs) {
        const run = { cluster: bench.cluster.id, controller: held.controller, key: held.key, startedAt };
        runs.push(run);
        if (stuckAt <= Date.now()) stuck.push(run);
      }
    }
    const breakers = benches.flatMap(breakerReport);
    await this.store.workers.report({
      ...this.identity,
      running: runs.length,
      runs: runs.sort((a, b) => a.startedAt - b.startedAt).slice(0, MAX_LISTED_RUNS),
      stuck: stuck.length > 0 ? stuck : undefined,
      mismatches: this.mismatches.length > 0 ? this.mismatches : undefined,
      breakers,
    });
    if (breakers.length === 0) return;

    const workers = await this.store.workers.read();
    const isCutOff = ({ cluster, breaker }: ClusterWorker): boolean =>
      breaker.state === 'open' &&
      workers.every((worker) =>
        worker.breakers.some((its) => its.cluster === cluster.id && its.state === 'open'),
      );
    await Promise.all(benches.filter(isCutOff).map(({ cluster }) => cluster.workqueue.hold(HOLD_MS)));
  }
}
