// A worker's part in one cluster, and the path of a ticket through it:
//
//   take: wait for a slot ──> runKey: take the lock ──> runLocked: reconcile and record ──> release the lock
//
// A ticket is only an invitation to ask for the lock. If it is dropped at any step, or Redis fails, it is sent again. A
// run is interrupted, by way of its lock, as soon as the fleet or the breaker would no longer let it start.
import { type Span, SpanKind, trace } from '@opentelemetry/api';
import type { Stored } from '../../infra/kube/types.ts';
import { decodeJson } from '../../infra/primitives/json.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { inSpan, markFailed, tracer } from '../../infra/telemetry/tracing.ts';
import { streamId } from '../model/catalog.ts';
import { causeType, describeCause, enqueueCause, parseCause, tracedCause } from '../model/cause.ts';
import { displayKey, isWatched, keyText, parseKey } from '../model/key.ts';
import type { ObjectSource } from '../model/object-source.ts';
import type { Runtime } from '../model/runtime.ts';
import { ApplyDigests } from '../reconcile/apply-digests.ts';
import { EventRecorder } from '../reconcile/events.ts';
import { liveSource } from '../reconcile/reader.ts';
import { isReported, reconcile, type RunOutcome } from '../reconcile/reconcile.ts';
import { WriteSender } from '../reconcile/sender.ts';
import type { Log, LogMethod } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, ownedSources } from '../sdk/declarations.ts';
import { LOCK_MS } from '../store/constants.ts';
import type { RunRecord } from '../store/history/history.ts';
import type { Ticket } from '../store/jobs.ts';
import type { Store, StoredCluster } from '../store/store.ts';
import type { BegunRun, RunEnding } from '../store/workqueue/workqueue.ts';
import { Breaker } from './breaker.ts';
import type { ControllerIndex } from './controller-index.ts';
import { carriedText, historyEntry, logOutcome, nextCarried, parseCarried, schedule } from './ending.ts';
import { type LeaseKeeper, Lock, type LockKeeper, type Moment, moment } from './locks.ts';
import type { Quarantine, Slots } from './slots.ts';
import type { StatusReporter } from './status-reporter.ts';
import type { Sweeper } from './sweeper.ts';
import { yielding } from './yielding.ts';

/** A run is stuck once it is this long past both its last write, and its start plus any `timeout`. */
const STUCK_MS = 15_000;
/** The objects that came with a lock serve reads for this long. Later ones go to the mirror. */
const PREFETCH_MS = 50;

/** What the runs of one worker share, in all of its clusters. */
export interface PoolDeps extends Runtime {
  store: Store;
  index: ControllerIndex;
  sweeper: Sweeper;
  reporter: StatusReporter;
  locks: LockKeeper;
  leases: LeaseKeeper;
  quarantine: Quarantine;
  /** One for each controller. */
  slots: Slots[];
  tally: { runs: number; failed: number; interrupted: number };
}

/** A run in progress. */
interface KeyRun {
  /** The snapshot that the run began with. */
  cluster: StoredCluster;
  controller: Controller;
  lock: Lock;
  begun: BegunRun;
  startedAt: Moment;
  /** When it counts as stuck unless it writes before then, in epoch milliseconds. */
  stuckAt: number;
}

export class ClusterWorker {
  readonly breaker: Breaker;
  readonly runs = new Set<KeyRun>();
  private readonly log: Logger;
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

  /** Resolves when the queue may fetch another job. */
  async take(controller: Controller, slots: Slots, ticket: Ticket, namespace: string): Promise<void> {
    if (this.refusal(ticket)) return;
    const postpone = (error: unknown): void =>
      this.log.debug({ key: ticket.key }, `postponed: ${messageOf(error)}`);
    await slots.submit({
      id: ticket.id,
      cluster: this.cluster.id,
      namespace,
      express: ticket.queue === 'express',
      backlog: ticket.backlog,
      run: () =>
        this.deps.quarantine.admit(ticket.alone, () => this.runKey(controller, ticket).catch(postpone)),
      // A controller that sets a timeout expects long runs, and may lose much if one is cut short.
      preempt: controller.timeout === undefined ? () => this.preempt(ticket) : undefined,
      defer: () => this.cluster.workqueue.deferNamespace(ticket).catch(postpone),
      resume: () => this.cluster.workqueue.resumeNamespace(ticket).catch(postpone),
      giveBack: () => this.cluster.workqueue.returnTicket(ticket).catch(postpone),
    });
  }

  /** Takes the key's lock, runs it and releases it. It does nothing for a stale ticket, and throws if Redis fails. */
  private async runKey(controller: Controller, ticket: Ticket): Promise<void> {
    const { sweeper, index, locks, metrics, tally } = this.deps;
    if (!(await sweeper.admits(this.cluster.id)) || this.refusal(ticket)) return;
    await index.prepare(this.cluster);
    const startedAt = moment();
    const begun = await this.cluster.workqueue.begin(
      ticket,
      prefetchStreams(this.cluster, controller, ticket.key),
    );
    if (!begun) return;

    const { cluster } = this;
    const { name, timeout = 0 } = controller;
    const lock = new Lock(cluster.workqueue, begun.held, startedAt);
    const run = { cluster, controller, lock, begun, startedAt, stuckAt: startedAt.wall + timeout + STUCK_MS };
    locks.keep(lock);
    this.runs.add(run);
    try {
      // The cluster may have changed while the lock was on its way.
      this.review(lock);
      lock.abortIfExpired();
      metrics.queueWait.observe({ controller: name }, begun.waitedMs / 1000);
      const [outcome, ending] = await traced(run, (span) => this.runLocked(run, span));
      const { result } = outcome;
      metrics.reconcileTime.observe({ controller: name }, (performance.now() - startedAt.monotonic) / 1000);
      if (!this.isRemoved) metrics.reconciles.inc({ cluster: cluster.name, controller: name, result });
      await retrying(
        () => cluster.workqueue.finish(lock.held, ending),
        () => lock.expired,
      );
      if (ending.delay !== undefined) sweeper.loop.syncs.syncWithin(cluster.id, ending.delay);
      tally.runs++;
      if (isReported(outcome)) tally.failed++;
      if (result === 'interrupted') tally.interrupted++;
    } finally {
      locks.forget(lock);
      this.runs.delete(run);
    }
  }

  /** Reconciles the key, records its findings and Events, and works out what its release is to store. */
  private async runLocked(run: KeyRun, span: Span): Promise<[RunOutcome, RunEnding]> {
    const { cluster, controller, lock, begun } = run;
    const { fleet, metrics, reporter, leases } = this.deps;
    const { name } = controller;
    const { key } = lock.held;
    const traceId = span.isRecording() ? span.spanContext().traceId : undefined;
    const log = logFor(this.log, { controller: name, key: displayKey(key), trace_id: traceId });
    const writes = new WriteSender(cluster, fleet, lock, log);
    const earlier = parseCarried(begun.carried);
    const applyDigests = new ApplyDigests(new Set(earlier.receipts));

    const outcome = await this.reconcile(run, writes, applyDigests, log);
    const { result, waits } = outcome;
    if (controller.findings) {
      const change = outcome.findings ?? (waits.size > 0 ? 'wait' : 'keep');
      const deadline = performance.now() + LOCK_MS;
      await retrying(
        () => cluster.findings.publish(lock.held, change),
        () => performance.now() > deadline,
      );
    }
    const unwanted = earlier.waits?.filter((lease) => !waits.has(lease)) ?? [];
    if (unwanted.length > 0) await leases.withdraw({ cluster: cluster.id, key }, unwanted);
    const events = await this.events.record(name, outcome.events, earlier.events, writes);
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
      trigger: describeCause(begun.cause),
      worker: reporter.workerId,
      waitedMs: begun.waitedMs,
      durationMs: Math.round((performance.now() - run.startedAt.monotonic) * 10) / 10,
      result,
      error: result === 'waiting' ? undefined : outcome.message,
      observed: writes.dryRun,
      ...writes.all.shown,
    };
    // In a dry run, keys that enqueue each other until a write has landed would do so for ever.
    const isLoop = carried.shown && carried.shown === earlier.shown && causeType(begun.cause) === 'enqueue';
    const enqueued = isLoop || outcome.enqueue.length === 0 ? [] : await this.enabledOnly(outcome.enqueue);
    const ending: RunEnding = {
      expectations: writes.expectations,
      ownWrites: writes.dryRun ? [] : outcome.ownWrites.versions,
      enqueue: enqueued.map((target) => [...target, tracedCause(enqueueCause(name, key), span)]),
      carried: carriedText(carried),
      history: historyEntry(record, begun.cause, outcome),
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
    const wasBehind = begun.expectations.length > 0;
    const isCurrent = !wasBehind || (await writes.awaitMirror(begun.expectations));
    const source = isCurrent ? cluster.mirror.source(epoch) : liveSource(cluster, lock.signal);

    const outcome = await reconcile({
      controller,
      controllers: this.deps.index.in(cluster),
      cluster,
      fleet: this.deps.fleet,
      key: parseKey(key),
      mirror: yieldingSource(wasBehind ? source : withPrefetched(source, run)),
      live: (signal) => yieldingSource(liveSource(cluster, signal)),
      send(request, current, signal, target) {
        run.stuckAt = Math.max(run.stuckAt, Date.now() + STUCK_MS);
        if (target) return writes.sendTo(target, request, current, signal);
        return writes.send(request, current, signal).then(yielding);
      },
      applyDigests,
      leaseStore: this.deps.leases.storeFor(cluster.id, lock),
      signal: lock.signal,
      log,
      dryRun: writes.dryRun,
      publishedVersion: async () => (await cluster.findings.published(controller.name, key))?.version,
      failures: begun.failures,
      isRetry: begun.cause === 'retry',
    });
    if (outcome.result === 'success') return outcome;
    // The breaker interrupts the run if the cluster is to blame, and then the key's backoff stays as it is.
    if (!lock.signal.aborted) await this.breaker.judge(outcome.error);
    if (!lock.signal.aborted) return outcome;
    return { ...outcome, result: 'interrupted', message: messageOf(lock.signal.reason), events: [] };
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
    for (const slots of deps.slots) slots.dispatch();
    if (this.breaker.state === 'open') return;
    // This ends any hold on the cluster's tickets. If Redis fails here, the hold runs out.
    cluster.workqueue.hold(0).then(
      () => deps.sweeper.loop.syncs.syncWithin(cluster.id, 0),
      () => {},
    );
  }

  /** Why the fleet does not have a key run here, if it does not. */
  private refusal({ controller: name, key }: Pick<Ticket, 'controller' | 'key'>): string | undefined {
    const { mode, controllers } = this.cluster;
    if (this.isRemoved) return 'the cluster was removed';
    if (mode === 'paused') return 'the cluster is paused';
    if (!controllers.some(({ controller }) => controller.name === name))
      return 'the controller is not enabled here';
    return isWatched(this.cluster, parseKey(key).namespace) ? undefined : 'the namespace is not watched';
  }

  /** Interrupts a run that may not go on. */
  private review(lock: Lock): void {
    const { state, reason } = this.breaker;
    const refusal =
      this.refusal(lock.held) ?? (state === 'open' && `the cluster is not answering: ${reason}`);
    if (refusal) lock.interrupt(refusal);
  }

  private preempt({ controller, key }: Ticket): void {
    for (const { lock } of this.runs) {
      if (lock.held.controller !== controller || lock.held.key !== key) continue;
      lock.interrupt('the worker is full of runs that do not end, and another namespace needs this place');
    }
  }
}

/** A key's object comes with its lock, and so do its children of the same name. These are their streams. */
function prefetchStreams(cluster: StoredCluster, controller: Controller, key: string): string[] {
  const own = controller.for;
  if (!own) return [];
  const { namespace } = parseKey(key);
  return [own, ...ownedSources(controller).map(({ kind }) => kind)]
    .filter(({ namespaced }) => namespaced === own.namespaced)
    .map((kind) => streamId(cluster, declaredKind(controller, kind)!, namespace));
}

/** Answers from the objects that came with the run's lock, where it can. */
function withPrefetched(mirror: ObjectSource, { cluster, begun }: KeyRun): ObjectSource {
  const staleAt = performance.now() + PREFETCH_MS;
  return {
    list: (query) => mirror.list(query),
    async get(kind, wanted) {
      const isAtHand = keyText(wanted) === begun.held.key && performance.now() < staleAt;
      const json = isAtHand ? begun.objects.get(streamId(cluster, kind, wanted.namespace)) : undefined;
      if (json === undefined) return mirror.get(kind, wanted);
      return json ? (decodeJson(json) as Stored) : undefined;
    },
  };
}

function yieldingSource(source: ObjectSource): ObjectSource {
  return {
    get: (kind, key) => source.get(kind, key).then(yielding),
    list: (query) => source.list(query).then(yielding),
  };
}

/** Repeats a call to Redis. If it gives up and throws, the lock expires and the key runs again. */
async function retrying(call: () => Promise<unknown>, isTooLate: () => boolean): Promise<unknown> {
  for (;;) {
    try {
      return await call();
    } catch (error) {
      if (isTooLate()) throw error;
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
  const queued = tracer.startSpan(`queue ${controller.name}`, wait, parent);
  queued.end();
  return inSpan(`reconcile ${controller.name}`, { attributes }, trace.setSpan(parent, queued), work);
}

/** A run's log. It is cheaper to make than a child logger, and most runs never use it. */
function logFor(log: Logger, bindings: object): Log {
  const method =
    (level: keyof Log): LogMethod =>
    (first: object | string, message?: string) =>
      typeof first === 'string'
        ? log[level](bindings, first)
        : log[level]({ ...bindings, ...first }, message);
  return { debug: method('debug'), info: method('info'), warn: method('warn'), error: method('error') };
}
