// Tells the API and the other workers what this one is doing: its runs, its breakers, and how its settings differ from
// the watchers'. A cluster that no worker can reach is put on hold, which keeps its tickets out of the shared queues.
// While one worker can reach it, that one gets them.
import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Shortfalls } from '../manifests/shortfalls.ts';
import { digestsToRun, loadedControllers, versionsIn } from '../model/functions.ts';
import { VERSION } from '../model/release.ts';
import type { Runtime } from '../model/runtime.ts';
import type { BreakerReport, FunctionFault, Mismatch, RunReport } from '../store/membership/workers.ts';
import type { Store, StoredCluster } from '../store/store.ts';
import type { Breaker } from './breaker.ts';
import type { ControllerIndex } from './controller-index.ts';
import type { Lock } from './locks.ts';

const REPORT_MS = 2000;
const HOLD_MS = 5000;
const MAX_LISTED_RUNS = 50;
/** Each process starts, and hears of a change, by itself. So a mismatch counts only once it has lasted this long. */
const MISMATCH_GRACE_MS = 3000;

/** What is reported of a worker's part in one cluster. */
interface ClusterActivity {
  cluster: StoredCluster;
  breaker: Breaker;
  runs: Iterable<{ lock: Lock; startedAt: { wall: number }; stuckAt: number }>;
}

export class StatusReporter {
  private readonly host = hostname();
  readonly workerId = `${this.host}-${randomBytes(3).toString('hex')}`;
  private readonly startedAt = Date.now();
  /** When each mismatch was first seen, by `performance.now()`. */
  private mismatchedSince = new Map<string, number>();
  private mismatches: Mismatch[] = [];
  private timer: NodeJS.Timeout | undefined;
  private reporting = Promise.resolve();
  private isQueued = false;
  private isStopped = false;
  private shortfalls: Shortfalls | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly store: Store,
    private readonly index: ControllerIndex,
    private readonly concurrency: number,
    private readonly clusters: ReadonlyMap<string, ClusterActivity>,
  ) {}

  /** Reports now, or straight after the report that is under way. Nothing is written before the first call. */
  report(): void {
    if (this.isQueued || this.isStopped) return;
    this.isQueued = true;
    this.timer ??= setInterval(() => this.report(), REPORT_MS);
    this.reporting = this.reporting.then(async () => {
      this.isQueued = false;
      // Neither waits for the other, since the coverage and the reports may be on different shards.
      for (const result of await Promise.allSettled([this.write(), this.compareWithWatchers()])) {
        if (result.status === 'rejected')
          this.runtime.log.debug(`the status report failed: ${messageOf(result.reason)}`);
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
    await this.reporting;
    if (!this.timer) return;
    await this.store.workers.withdraw(this.workerId).catch(() => {});
  }

  /** Logs each mismatch when it begins to count, and when it ends. */
  private async compareWithWatchers(): Promise<void> {
    await this.index.refresh();
    const [found, now] = [this.index.mismatches(), performance.now()];
    const since = new Map(found.map(({ problem }) => [problem, this.mismatchedSince.get(problem) ?? now]));
    const lasting = found.filter(({ problem }) => now - since.get(problem)! >= MISMATCH_GRACE_MS);
    const logged = new Set(this.mismatches.map(({ problem }) => problem));
    for (const { problem } of lasting) if (!logged.delete(problem)) this.runtime.log.warn(problem);
    for (const problem of logged)
      this.runtime.log.info({ problem }, 'a mismatch with the watchers has ended');
    if (lasting.length !== this.mismatches.length) this.report();
    [this.mismatchedSince, this.mismatches] = [since, lasting];
  }

  /** For the watcher that writes the Functions' status. */
  private async functionFaults(): Promise<FunctionFault[] | undefined> {
    const { deployed, fleet } = this.runtime;
    if (!deployed?.all.length) return undefined;
    this.shortfalls ??= new (await import('../manifests/shortfalls.ts')).Shortfalls(fleet, 'worker');
    const home = fleet.members().find(({ client }) => client === fleet.home.client);
    const faults = deployed.all.flatMap((deployment): FunctionFault[] => {
      const { name, errors } = deployment;
      const lacking = (home ? versionsIn(deployment, home) : []).flatMap((version) =>
        (this.shortfalls!.of(version, home!) ?? []).map((each) => ({
          ...each,
          name,
          digest: version.digest,
        })),
      );
      return [
        ...[...errors].map(([digest, message]) => ({ name, digest, reason: 'LoadFailed' as const, message })),
        ...lacking,
      ];
    });
    return faults.length > 0 ? faults : undefined;
  }

  private async write(): Promise<void> {
    // It is read before the faults, so that no version counts as tried while its fault is missing.
    const triedVersions = this.runtime.deployed?.all.flatMap(({ spec }) => digestsToRun(spec));
    const functionFaults = await this.functionFaults();
    const clusters = [...this.clusters.values()];
    const [runs, stuck, breakers]: [RunReport[], RunReport[], BreakerReport[]] = [[], [], []];
    for (const { cluster, breaker, runs: inProgress } of clusters) {
      const { state, since, reason } = breaker;
      if (state !== 'closed') breakers.push({ cluster: cluster.id, state, since, reason });
      for (const { lock, startedAt, stuckAt } of inProgress) {
        const { controller, key } = lock.held;
        const run = { cluster: cluster.id, controller, key, startedAt: startedAt.wall };
        runs.push(run);
        if (stuckAt <= Date.now()) stuck.push(run);
      }
    }
    await this.store.workers.report({
      id: this.workerId,
      host: this.host,
      version: VERSION,
      startedAt: this.startedAt,
      concurrency: this.concurrency,
      controllers: loadedControllers(this.runtime).map(({ controller: { name }, version }) => ({
        name,
        version,
      })),
      running: runs.length,
      runs: runs.sort((a, b) => a.startedAt - b.startedAt).slice(0, MAX_LISTED_RUNS),
      stuck: stuck.length > 0 ? stuck : undefined,
      mismatches: this.mismatches.length > 0 ? this.mismatches : undefined,
      functionFaults,
      triedVersions,
      breakers,
    });
    if (breakers.length === 0) return;

    const workers = await this.store.workers.read();
    const isCutOff = ({ cluster, breaker }: ClusterActivity): boolean =>
      breaker.state === 'open' &&
      workers.every((worker) =>
        worker.breakers.some((its) => its.cluster === cluster.id && its.state === 'open'),
      );
    await Promise.all(clusters.filter(isCutOff).map(({ cluster }) => cluster.workqueue.hold(HOLD_MS)));
  }
}
