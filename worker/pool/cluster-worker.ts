import type { Logger } from '../../infra/telemetry/log.ts';
import type { Metrics } from '../model/metrics.ts';
import type { Fleet } from '../model/cluster.ts';
import { isWatched, parseKey } from '../model/key.ts';
import { EventRecorder } from '../reconcile/events.ts';
import type { Ticket } from '../store/jobs.ts';
import type { Store, StoredCluster } from '../store/store.ts';
import { Breaker } from './breaker.ts';
import type { ControllerIndex } from './controller-index.ts';
import type { LeaseKeeper } from './lease-keeper.ts';
import type { Lock, LockKeeper } from './locks.ts';

const BREAKER_LEVELS = { closed: 0, 'half-open': 1, open: 2 };

/** What a worker's runs in every cluster share. */
export interface Workshop {
  worker: string;
  fleet: Fleet;
  store: Store;
  controllers: ControllerIndex;
  locks: LockKeeper;
  leases: LeaseKeeper;
  log: Logger;
  metrics: Metrics;
  /** Has a cluster swept within `ms`. */
  syncWithin(cluster: string, ms: number): void;
  onBreaker(bench: ClusterWorker): void;
}

/** The times of a run in progress, in epoch milliseconds. */
export interface Progress {
  startedAt: number;
  /** When it counts as stuck, unless it writes before then. */
  stuckAt: number;
}

/** A worker's part in one cluster. It interrupts the runs that may not go on as the cluster changes. */
export class ClusterWorker {
  isRemoved = false;
  readonly log: Logger;
  readonly events: EventRecorder;
  readonly breaker: Breaker;
  /** The runs in progress, by their locks. */
  readonly runs = new Map<Lock, Progress>();
  private wasClosed = true;

  constructor(
    readonly workshop: Workshop,
    /** The latest snapshot. A run keeps the one that it began with. */
    public cluster: StoredCluster,
  ) {
    this.log = workshop.log.child({ cluster: cluster.name });
    this.events = new EventRecorder(this.log);
    this.breaker = new Breaker(
      () => this.cluster,
      () => this.followBreaker(),
    );
    workshop.metrics.breakerState.set({ cluster: cluster.name }, BREAKER_LEVELS.closed);
  }

  enables(name: string): boolean {
    return this.cluster.controllers.some(({ controller }) => controller.name === name);
  }

  /** Why the fleet does not have a key run here, if it does not. */
  refusal({ controller, key }: Pick<Ticket, 'controller' | 'key'>): string | undefined {
    if (this.isRemoved) return 'the cluster was removed';
    if (this.cluster.mode === 'paused') return 'the cluster is paused';
    if (!this.enables(controller)) return 'the controller is not enabled here';
    return isWatched(this.cluster, parseKey(key).namespace) ? undefined : 'the namespace is not watched';
  }

  /** Looks after a lock until `end`. The cluster may have changed while the lock was on its way. */
  begin(lock: Lock, progress: Progress): void {
    this.workshop.locks.keep(lock);
    this.runs.set(lock, progress);
    this.review(lock);
  }

  end(lock: Lock): void {
    this.workshop.locks.forget(lock);
    this.runs.delete(lock);
  }

  /** Interrupts a key's run, so that a namespace with no run can have its place. */
  preempt({ controller, key }: Ticket): void {
    for (const lock of this.runs.keys()) {
      if (lock.held.controller !== controller || lock.held.key !== key) continue;
      lock.interrupt('the worker is full of runs that do not end, and another namespace needs this place');
    }
  }

  follow(cluster: StoredCluster): void {
    const { mode } = this.cluster;
    this.cluster = cluster;
    for (const lock of this.runs.keys()) {
      this.review(lock);
      if (cluster.mode !== mode) lock.interrupt(`the cluster's mode changed to ${cluster.mode}`);
    }
  }

  remove(): void {
    this.isRemoved = true;
    this.breaker.stop();
    for (const lock of this.runs.keys()) this.review(lock);
  }

  private review(lock: Lock): void {
    const { state, reason } = this.breaker;
    const refusal =
      this.refusal(lock.held) ?? (state === 'open' && `the cluster is not answering: ${reason}`);
    if (refusal) lock.interrupt(refusal);
  }

  private followBreaker(): void {
    const { metrics } = this.workshop;
    const { state, reason } = this.breaker;
    const labels = { cluster: this.cluster.name };
    metrics.breakerState.set(labels, BREAKER_LEVELS[state]);
    if (this.wasClosed) {
      metrics.breakerTrips.inc(labels);
      this.log.warn(`holding back runs until the cluster answers: ${reason}`);
    } else if (state === 'closed') {
      this.log.info('the cluster answers again');
    }
    this.wasClosed = state === 'closed';
    for (const lock of this.runs.keys()) this.review(lock);
    this.workshop.onBreaker(this);
  }
}
