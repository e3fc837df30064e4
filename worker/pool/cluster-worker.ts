// A worker's part in one cluster: whether keys may run there, and the run of a key that its lane has locked. A run is
// interrupted, by way of its lock, as soon as the fleet or the breaker would no longer let it start.
import { isSpanContextValid, type Span, SpanKind, trace } from '@opentelemetry/api';
import type { RepairBackoff } from '../../infra/kube/repairs.ts';
import { ArraySet } from '../../infra/primitives/array-set.ts';
import type { TokenBucket } from '../../infra/primitives/limiters.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { getTracer, inSpan, markFailed } from '../../infra/telemetry/tracing.ts';
import { causeType, enqueueCause, parseCause, tracedCause } from '../model/cause.ts';
import { seriesLimit } from '../model/custom-metrics.ts';
import { displayKey, isWatched, parseKey } from '../model/key.ts';
import type { ObjectSource } from '../model/object-source.ts';
import { actingAs, isObserverLane, observerLane } from '../model/observers.ts';
import type { Runtime } from '../model/runtime.ts';
import { ApplyDigests } from '../reconcile/apply-digests.ts';
import type { RunRequest } from '../reconcile/context.ts';
import { EventRecorder } from '../reconcile/events.ts';
import { liveSource } from '../reconcile/reader.ts';
import { isReported, reconcile, type RunOutcome } from '../reconcile/reconcile.ts';
import { localLeaseStore } from '../reconcile/run-resources.ts';
import { WriteSender } from '../reconcile/sender.ts';
import type { Log, LogMethod } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { LOCK_MS } from '../store/constants.ts';
import type { RunRecord } from '../store/history/history.ts';
import type { Store, StoredCluster } from '../store/store.ts';
import type { BegunRun, RunEnding } from '../store/workqueue/workqueue.ts';
import { Breaker } from './breaker.ts';
import type { ControllerIndex } from './controller-index.ts';
import {
  carriedText,
  historyEntry,
  keptEvents,
  logOutcome,
  nextCarried,
  parseCarried,
  schedule,
} from './ending.ts';
import { type LeaseKeeper, Lock, type LockKeeper, type Moment } from './locks.ts';
import { type Prefetched, withPrefetched } from './prefetch.ts';
import type { Quarantine } from './quarantine.ts';
import type { SlotLane, Slots } from './slots.ts';
import type { StatusReporter } from './status-reporter.ts';
import type { Sweeper } from './sweeper.ts';
import { yielding } from './yielding.ts';

/** A run is stuck once it is this long past both its last write, and its start plus any `timeout`. */
const STUCK_MS = 15_000;

/** What the runs of one worker share, in all of its clusters. */
export interface PoolDeps extends Runtime {
  store: Store;
  index: ControllerIndex;
  sweeper: Sweeper;
  reporter: StatusReporter;
  locks: LockKeeper;
  leases: LeaseKeeper;
  quarantine: Quarantine;
  repairs: RepairBackoff;
  /** By controller's name. */
  slots: Map<string, Slots>;
  /** How many runs of a controller one cluster may have at once, while it answers. */
  shareOf(controller: Controller): number;
  /** For the history entries of resyncs that change nothing. */
  quietResyncs: TokenBucket;
  /** For the tickets that it passes on. Full workers would otherwise keep each other busy with those of every lane. */
  passedTickets: TokenBucket;
  isStopping: boolean;
  tally: { runs: number; failed: number; interrupted: number };
}

/** A run in progress. */
export interface KeyRun extends Prefetched {
  /** The snapshot that the run began with. */
  cluster: StoredCluster;
  controller: Controller;
  lock: Lock;
  /** When the lock was asked for. */
  startedAt: Moment;
  /** When it counts as stuck unless it writes before then, in epoch milliseconds. */
  stuckAt: number;
}

export class ClusterWorker {
  readonly breaker: Breaker;
  readonly runs = new ArraySet<KeyRun>();
  /** By controller's name. A controller gets one with its first ticket. */
  readonly lanes = new Map<string, SlotLane & { controller: Controller }>();
  readonly log: Logger;
  private readonly events: EventRecorder;
  private isRemoved = false;

  constructor(
    private readonly deps: PoolDeps,
    /** The latest snapshot. */
    public cluster: StoredCluster,
  ) {
    this.log = deps.log.child({ cluster: cluster.name });
    this.events = new EventRecorder(this.log);
    this.breaker = new Breaker(
      () => this.cluster,
      this.log,
      deps.metrics,
      () => this.followBreaker(),
    );
  }

  /** How many runs of a controller the cluster may have at once. */
  limitOf(controller: Controller): number {
    const { state } = this.breaker;
    return state === 'closed' ? this.deps.shareOf(controller) : Number(state === 'half-open');
  }

  /** Whether a controller's keys may be taken now. It asks Redis only after the cluster has changed. */
  async admits({ name }: Controller): Promise<boolean> {
    const { sweeper, index } = this.deps;
    try {
      if (!(await sweeper.admits(this.cluster.id))) return false;
      await index.prepare(this.cluster);
      return this.refusal(name) === undefined;
    } catch {
      return false;
    }
  }

  /** Keeps up a new lock until `forget` is called. */
  begin(controller: Controller, begun: BegunRun, startedAt: Moment, streams: string[]): KeyRun {
    const { cluster } = this;
    const lock = new Lock(cluster.workqueue, begun.held, startedAt);
    const stuckAt = startedAt.wall + (controller.timeout ?? 0) + STUCK_MS;
    const run = {
      cluster,
      controller,
      lock,
      begun,
      streams,
      startedAt,
      lockedAt: performance.now(),
      stuckAt,
    };
    this.deps.locks.keep(lock);
    this.runs.add(run);
    // The cluster may have changed while the lock was on its way.
    this.review(lock);
    return run;
  }

  forget(run: KeyRun): void {
    this.deps.locks.forget(run.lock);
    this.runs.delete(run);
  }

  /** Resolves to what the release of the lock is to store. It throws if Redis fails. */
  async run(run: KeyRun): Promise<RunEnding> {
    const { cluster, controller, lock, begun } = run;
    const { metrics, tally } = this.deps;
    const { name } = controller;
    await yielding(undefined);
    const began = performance.now();
    lock.abortIfExpired();
    metrics.queueWait.observe({ controller: name }, begun.waitedMs / 1000);
    const [outcome, ending] = await traced(run, (span) => this.runLocked(run, began, span));
    const { result } = outcome;
    metrics.reconcileTime.observe({ controller: name }, (performance.now() - began) / 1000);
    if (!this.isRemoved) metrics.reconciles.inc({ cluster: cluster.name, controller: name, result });
    tally.runs++;
    if (isReported(outcome)) tally.failed++;
    if (result === 'interrupted') tally.interrupted++;
    return ending;
  }

  /** Reconciles the key, records its findings and Events, and works out what its release is to store. */
  private async runLocked(run: KeyRun, began: number, span: Span): Promise<[RunOutcome, RunEnding]> {
    const { cluster, controller, lock, begun } = run;
    const { fleet, metrics, reporter, leases, sweeper } = this.deps;
    const { name } = controller;
    const { key } = lock.held;
    const traceId = span.isRecording() ? span.spanContext().traceId : undefined;
    const log = logFor(this.log, { controller: name, key: displayKey(key), trace_id: traceId });
    const isObserver = isObserverLane(name);
    const written = isObserver ? { ...cluster, mode: 'observe' as const } : cluster;
    const writes = new WriteSender(written, fleet, lock, log, (id) => sweeper.admitsWrites(id));
    const earlier = parseCarried(begun.carried);
    const applyDigests = new ApplyDigests(new Set(earlier.receipts));

    const outcome = await this.reconcile(run, writes, applyDigests, log);
    const { result, waits } = outcome;
    if (controller.findings) {
      const change = outcome.findings ?? (waits.size > 0 ? 'wait' : 'keep');
      await retrying(() => cluster.findings.publish(lock.held, change));
    }
    const unwanted = earlier.waits?.filter((lease) => !waits.has(lease)) ?? [];
    if (unwanted.length > 0) await leases.withdraw({ cluster: cluster.id, key }, unwanted);
    const events = await this.events.record(name, isObserver ? [] : outcome.events, earlier.events, writes);
    const carried = nextCarried(earlier, applyDigests.kept, events, outcome, writes);
    if (earlier.visited || carried.visited) {
      await this.showWithheld(run, writes, result === 'success' ? (earlier.visited ?? []) : []);
    }
    if (writes.withheld > 0 && !this.isRemoved) {
      metrics.withheldWrites.inc({ cluster: cluster.name, controller: name }, writes.withheld);
    }
    const next = schedule(controller, outcome, begun.failures, writes);
    span.setAttribute('longshore.result', result);
    if (isReported(outcome)) markFailed(span, outcome.message);
    logOutcome(log, begun, outcome, next.delay);

    const record: RunRecord = {
      cause: begun.cause,
      worker: reporter.workerId,
      waitedMs: begun.waitedMs,
      durationMs: Math.round((performance.now() - began) * 10) / 10,
      result,
      error: result === 'waiting' ? undefined : outcome.message,
      observed: writes.dryRun,
      events: keptEvents(writes.events),
      ...writes.all.shown,
    };
    // In a dry run, keys that enqueue each other until a write has landed would do so for ever.
    const isLoop = carried.shown && carried.shown === earlier.shown && causeType(begun.cause) === 'enqueue';
    const enqueued =
      isLoop || isObserver || outcome.enqueue.length === 0 ? [] : await this.enabledOnly(outcome.enqueue);
    // An observer's keys are enqueued by other observers, and after its original has changed what it looked at.
    if (isObserver && !isLoop) enqueued.push(...this.observersOf(outcome.enqueue));
    if (!writes.dryRun && !writes.all.isEmpty) enqueued.push(...this.observersOf([[name, key]]));
    const ending: RunEnding = {
      expectations: writes.expectations,
      ownWrites: writes.dryRun ? [] : outcome.ownWrites.versions,
      enqueue: enqueued.map((target) => [...target, tracedCause(enqueueCause(name, key), span)]),
      carried: carriedText(carried),
      history: historyEntry(record, begun, outcome, this.deps.quietResyncs),
      ...next,
    };
    return [outcome, ending];
  }

  private async reconcile(
    run: KeyRun,
    writes: WriteSender,
    applyDigests: ApplyDigests,
    log: Log,
  ): Promise<RunOutcome> {
    const { cluster, controller, lock, begun } = run;
    const { key, epoch } = lock.held;
    // A run must see the writes of the one before it. If the mirror stays behind, it reads from the API server.
    // So does an observer that may have been enqueued for the writes of its original.
    const isObserver = isObserverLane(controller.name);
    const followsWrites = isObserver && causeType(begun.cause) === 'enqueue';
    const wasBehind = followsWrites || begun.expectations.length > 0;
    const isCurrent = !wasBehind || (!followsWrites && (await writes.awaitMirror(begun.expectations)));
    const source = yieldingSource(
      isCurrent ? cluster.mirror.source(epoch) : liveSource(cluster, lock.signal),
    );

    const outcome = await reconcile({
      controller: actingAs(controller),
      controllers: isObserver ? this.deps.index.forObserverIn(cluster) : this.deps.index.in(cluster),
      cluster,
      fleet: this.deps.fleet,
      key: parseKey(key),
      mirror: wasBehind ? source : withPrefetched(source, run),
      live: (signal) => yieldingSource(liveSource(cluster, signal)),
      send(request, current, signal, target) {
        run.stuckAt = Math.max(run.stuckAt, Date.now() + STUCK_MS);
        if (target) return writes.sendTo(target, request, current, signal);
        return writes.send(request, current, signal).then(yielding);
      },
      sendCall(write, send, signal) {
        run.stuckAt = Math.max(run.stuckAt, Date.now() + STUCK_MS);
        return writes.sendCall(write, send, signal);
      },
      applyDigests,
      leaseStore: isObserver ? localLeaseStore() : this.deps.leases.storeFor(cluster.id, lock),
      signal: lock.signal,
      log,
      dryRun: writes.dryRun,
      publishedVersion: async () => (await cluster.findings.published(controller.name, key))?.version,
      isRollingOut: async () => (await cluster.lanes.count([controller.name])).lanes[0]!.mixedVersions,
      record: controller.metrics && !writes.dryRun ? this.recorder(run) : undefined,
      failures: begun.failures,
      isRetry: begun.cause === 'retry',
      repairs: writes.dryRun ? undefined : this.deps.repairs,
    });
    if (outcome.result === 'success') return outcome;
    // The breaker interrupts the run if the cluster is to blame, and then the key's backoff stays as it is.
    if (!lock.signal.aborted) await this.breaker.judge(outcome.error);
    if (!lock.signal.aborted) return outcome;
    return { ...outcome, result: 'interrupted', message: messageOf(lock.signal.reason), events: [] };
  }

  /** Counts a run's samples, but never brings back the series of a cluster that has been removed. */
  private recorder({ cluster, controller }: KeyRun): RunRequest['record'] {
    if (this.isRemoved) return undefined;
    const { metrics, fleet, log } = this.deps;
    const tables = metrics.custom.recordedBy(controller, cluster.name);
    const limit = seriesLimit(fleet.members().length);
    return (metric, sample) => {
      const table = tables.find((each) => each.metric.name === metric.name);
      if (table && !this.isRemoved) metrics.custom.add(table, sample, limit, log);
    };
  }

  /** Leaves out the keys of controllers that are not enabled in the cluster. */
  private async enabledOnly(keys: RunOutcome['enqueue']): Promise<RunOutcome['enqueue']> {
    const { index } = this.deps;
    const isEnabled = ([name]: [string, string]): boolean =>
      index.in(this.cluster).get(name)?.enabled ?? false;
    if (keys.every(isEnabled)) return keys;
    // Ask again before dropping a key: another pool's controller may just have been enabled and resynced.
    await index.refresh().catch(() => {});
    return keys.filter(isEnabled);
  }

  /** The same keys in the lanes of those controllers' observers, if they have any here. */
  private observersOf(keys: RunOutcome['enqueue']): RunOutcome['enqueue'] {
    return keys
      .map(([name, key]): [string, string] => [observerLane(name), key])
      .filter(([lane]) => this.cluster.controllers.some(({ controller }) => controller.name === lane));
  }

  /** Lists in other clusters what their mode kept this key from writing, and clears the lists in `stale`. It may fail. */
  private async showWithheld(
    { cluster, lock }: KeyRun,
    { withheldFrom }: WriteSender,
    stale: string[],
  ): Promise<void> {
    const writer = { cluster: cluster.ref.name, controller: lock.held.controller, key: lock.held.key };
    const ids = [...new Set([...stale, ...withheldFrom.keys()])];
    await Promise.allSettled(
      ids.map(async (id) =>
        this.deps.store.cluster(id)?.lanes.showRemote(writer, withheldFrom.get(id)?.shown),
      ),
    );
  }

  /** Takes a new snapshot of the member, or none if it has left the fleet. */
  follow(cluster: StoredCluster | undefined): void {
    const { mode } = this.cluster;
    if (cluster) {
      this.cluster = cluster;
      for (const { controller } of cluster.controllers) {
        const lane = this.lanes.get(controller.name);
        if (lane) lane.controller = controller;
      }
    } else {
      this.isRemoved = true;
      this.breaker.stop();
    }
    for (const { lock } of this.runs) {
      this.review(lock);
      if (this.cluster.mode !== mode) lock.interrupt(`the cluster's mode changed to ${this.cluster.mode}`);
    }
  }

  private followBreaker(): void {
    const { cluster, deps } = this;
    for (const { lock } of this.runs) this.review(lock);
    deps.reporter.report();
    for (const slots of deps.slots.values()) slots.dispatch();
    if (this.breaker.state === 'open') return;
    // This ends any hold on the cluster's tickets. If Redis fails here, the hold runs out.
    cluster.workqueue.hold(0).then(
      () => deps.sweeper.loop.syncs.syncWithin(cluster.id, 0),
      () => {},
    );
  }

  /** Why the fleet does not have a controller run here, if it does not. */
  private refusal(name: string): string | undefined {
    const { mode, controllers } = this.cluster;
    if (this.isRemoved) return 'the cluster was removed';
    if (mode === 'paused') return 'the cluster is paused';
    const isEnabled = controllers.some(({ controller }) => controller.name === name);
    return isEnabled ? undefined : 'the controller is not enabled here';
  }

  /** Interrupts a run that may not go on. */
  private review(lock: Lock): void {
    const { controller, key } = lock.held;
    const refusal = this.refusal(controller);
    if (refusal) lock.interrupt(refusal);
    if (!isWatched(this.cluster, parseKey(key).namespace)) lock.interrupt('the namespace is not watched');
    if (this.breaker.state === 'open') lock.interrupt(`the cluster is not answering: ${this.breaker.reason}`);
  }
}

function yieldingSource(source: ObjectSource): ObjectSource {
  return {
    get: (kind, key) => source.get(kind, key).then(yielding),
    list: (query) => source.list(query).then(yielding),
  };
}

/** Repeats a call to Redis. If it gives up and throws, the lock expires and the key runs again. */
async function retrying(call: () => Promise<unknown>): Promise<unknown> {
  const deadline = performance.now() + LOCK_MS;
  for (;;) {
    try {
      return await call();
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await pause(100);
    }
  }
}

/** Carries on the trace of what caused the run: first the wait in the queue, then the run itself. */
function traced<T>(
  { cluster, controller, lock, begun }: KeyRun,
  work: (span: Span) => Promise<T>,
): Promise<T> {
  const { cause, parent } = parseCause(begun.cause);
  // From here on the cause is without its trace. Redis says `requeue` for the end of any delay, a backoff included.
  begun.cause = cause === 'requeue' && begun.failures > 0 ? 'retry' : cause;
  const attributes = {
    'k8s.cluster.name': cluster.name,
    'longshore.key': displayKey(lock.held.key),
    'longshore.cause': causeType(begun.cause),
  };
  const wait = { kind: SpanKind.CONSUMER, attributes, startTime: Date.now() - begun.waitedMs };
  const queued = getTracer().startSpan(`queue ${controller.name}`, wait, parent);
  queued.end();
  // A span without ids means that nothing traces.
  if (!isSpanContextValid(queued.spanContext())) return work(queued);
  return inSpan(`reconcile ${controller.name}`, { attributes }, trace.setSpan(parent, queued), work);
}

/** A run's log. It is cheaper to make than a child logger, and most runs never use it. */
function logFor(log: Logger, bindings: object): Log {
  const method =
    (level: keyof Log): LogMethod =>
    (first: object | string, message?: string) => {
      if (!log.isLevelEnabled(level)) return;
      if (typeof first === 'string') log[level](bindings, first);
      else log[level]({ ...bindings, ...first }, message);
    };
  return { debug: method('debug'), info: method('info'), warn: method('warn'), error: method('error') };
}
