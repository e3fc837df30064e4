// What each worker reports of itself, for the API, the metrics and the other workers. A report expires unless it is
// repeated. The reports have a keyspace of their own.
import type { Keyspace } from '../keyspace.ts';
import { script } from '../script.ts';

export interface BreakerReport {
  /** A member's id. */
  cluster: string;
  state: 'open' | 'half-open';
  /** In epoch milliseconds. */
  since: number;
  reason: string;
}

export interface RunReport {
  /** A member's id. */
  cluster: string;
  controller: string;
  key: string;
  /** In epoch milliseconds. */
  startedAt: number;
}

/** A difference between a worker and the watchers that keeps keys from running. */
export interface Mismatch {
  /** It is fit for the tenant of each cluster to read. */
  problem: string;
  /** Members' ids. */
  clusters: string[];
}

/** Why a worker cannot load a version of a deployed function, or what its account lacks for it in the home cluster. */
export interface FunctionFault {
  name: string;
  digest: string;
  reason: 'LoadFailed' | 'MissingCrd' | 'MissingPermission';
  message: string;
}

/** What a worker says of itself. It covers every tenant, so filter it by `cluster` before you show it to one. */
export interface WorkerReport {
  id: string;
  host: string;
  version: string;
  /** In epoch milliseconds. */
  startedAt: number;
  concurrency: number;
  controllers: { name: string; version: string }[];
  running: number;
  /** The oldest of the runs in progress. */
  runs: RunReport[];
  /** Every run that is stuck. Absent if there is none. */
  stuck?: RunReport[] | undefined;
  /** Absent if there is none. */
  mismatches?: Mismatch[] | undefined;
  /** Absent if there is none. */
  functionFaults?: FunctionFault[] | undefined;
  /** The digests that it has loaded or failed to load. Absent unless it takes deployed functions. */
  triedVersions?: string[] | undefined;
  /** Those that are not closed. */
  breakers: BreakerReport[];
}

const scripts = {
  report: script('membership/report-worker'),
  read: script<string[]>('membership/read-workers'),
};

export class WorkerReports {
  constructor(private readonly keyspace: Keyspace) {}

  async report(report: WorkerReport): Promise<void> {
    await scripts.report(this.keyspace, report.id, JSON.stringify(report));
  }

  async withdraw(id: string): Promise<void> {
    await scripts.report(this.keyspace, id, '');
  }

  /** Those of the live workers, oldest worker first. */
  async read(): Promise<WorkerReport[]> {
    const reports = (await scripts.read(this.keyspace)).map((json) => JSON.parse(json) as WorkerReport);
    return reports.sort((a, b) => a.startedAt - b.startedAt || a.id.localeCompare(b.id));
  }
}

/** The stuck runs of every worker by their cluster's id, oldest first. */
export function stuckRunsOf(workers: WorkerReport[]): Map<string, RunReport[]> {
  const byCluster = new Map<string, RunReport[]>();
  for (const run of workers.flatMap(({ stuck = [] }) => stuck).sort((a, b) => a.startedAt - b.startedAt)) {
    if (!byCluster.has(run.cluster)) byCluster.set(run.cluster, []);
    byCluster.get(run.cluster)!.push(run);
  }
  return byCluster;
}

/** Each worker has a breaker of its own for a cluster. This is the worst of them, or undefined if all are closed. */
export function breakerOf(workers: WorkerReport[], cluster: string): BreakerReport | undefined {
  const reports = workers.flatMap(({ breakers }) => breakers.filter((report) => report.cluster === cluster));
  return reports.find(({ state }) => state === 'open') ?? reports[0];
}
