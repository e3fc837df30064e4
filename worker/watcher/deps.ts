// What all parts of one watcher share, whichever cluster they work in.
import { isLone, type Member } from '../model/cluster.ts';
import type { Runtime } from '../model/runtime.ts';
import { TICKET_REPEAT_MS } from '../store/jobs.ts';
import type { Assignment } from '../store/membership/assignments.ts';
import type { WorkerReports } from '../store/membership/workers.ts';
import type { SyncLoop } from '../store/sync-loop.ts';
import { activityOf } from './activity.ts';
import type { ClusterCleanup } from './cluster-cleanup.ts';
import type { QuotaPolicy } from './quota-policy.ts';
import type { ScheduleRecord } from './schedule-record.ts';
import { FairSemaphore, FloodThrottle, type PermitUser } from './throttles.ts';

/** Lets the streams that change together cause one sync. */
const COALESCE_MS = 20;

export class WatcherDeps {
  /** For first requests, which may have to connect. */
  readonly probes = new FairSemaphore({ permits: 16, idleMs: 250 }, { permits: 2, idleMs: 2000 });
  /** Only a cluster that has just answered a probe waits here, so one that hangs takes no permit. */
  readonly lists = new FairSemaphore({ permits: 8, idleMs: 3000 }, { permits: 2, idleMs: 5000 });
  readonly resyncs = new FairSemaphore({ permits: 8, idleMs: 1000 }, { permits: 2, idleMs: 1000 });
  /** For large batches. Too many at once would also keep the heartbeat waiting on the connection to Redis. */
  readonly commits = new FairSemaphore({ permits: 2, idleMs: 5000 }, { permits: 1, idleMs: 5000 });
  readonly floods = new FloodThrottle();

  constructor(
    readonly runtime: Runtime,
    readonly workers: WorkerReports,
    readonly loop: SyncLoop,
    readonly cleanup: ClusterCleanup,
    readonly resyncPeriod: number,
    readonly scheduleRecord: ScheduleRecord,
    readonly firesSchedules: boolean,
    readonly quotas: QuotaPolicy,
  ) {}

  /** Clusters with changes get their permits first. A lone cluster has no neighbour to leave permits for. */
  permitUser(cluster: Member, assignment: Assignment, signal: AbortSignal): PermitUser {
    const share = isLone(this.runtime.fleet) ? assignment.id : cluster.id;
    return { share, isUrgent: () => activityOf(cluster).isChanging, signal };
  }

  /** Has every watcher sync the cluster: an assignment is free, a stream is no longer well or a resync is due. */
  requestSync(cluster: Member): void {
    this.syncSoon(cluster);
    this.loop.wakeUp(cluster.id);
  }

  /** Has this watcher alone sync the cluster. */
  syncSoon({ id }: Member): void {
    this.loop.syncs.syncWithin(id, COALESCE_MS);
  }

  /** Has the cluster synced by the time that the tickets of keys which were just enqueued are due to be repeated. */
  syncAfterEnqueue({ id }: Member): void {
    this.loop.syncs.syncWithin(id, TICKET_REPEAT_MS);
  }
}
