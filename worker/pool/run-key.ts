import { type Span, SpanKind, trace } from '@opentelemetry/api';
import { pause } from '../../infra/primitives/waiting.ts';
import type { Logger } from '../../infra/telemetry/log.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import { inSpan, markFailed, tracer } from '../../infra/telemetry/tracing.ts';
import { causeType, describeCause, enqueueCause, parseCause, tracedCause } from '../model/cause.ts';
import type { FindingsChange } from '../model/findings.ts';
import { displayKey, parseKey } from '../model/key.ts';
import { liveSource } from '../reconcile/object-sources.ts';
import { type Attempt, isReported, type Outcome, reconcile } from '../reconcile/reconcile.ts';
import { RunWrites } from '../reconcile/run-writes.ts';
import type { Send } from '../reconcile/writer.ts';
import type { Log, LogMethod } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { LOCK_MS } from '../store/constants.ts';
import type { RunRecord } from '../store/history/history.ts';
import type { Ticket } from '../store/jobs.ts';
import type { StoredCluster } from '../store/store.ts';
import type { BegunRun, RunEnding } from '../store/workqueue/workqueue.ts';
import type { ClusterWorker, Progress } from './cluster-worker.ts';
import { historyEntry, memoText, nextMemo, parseMemo, schedule } from './ending.ts';
import { poolLeaseStore } from './lease-store.ts';
import { Lock, moment } from './locks.ts';
import { namesakeStreams, withNamesakes } from './prefetch.ts';
import { readingInTurn, sendingInTurn } from './turns.ts';

/** A run is stuck when it has written nothing for this long, and its controller's own `timeout`, if any, is as long past. */
const STUCK_MS = 15_000;

/** One run of one key. */
interface Run {
  bench: ClusterWorker;
  cluster: StoredCluster;
  controller: Controller;
  lock: Lock;
  begun: BegunRun;
  /** By `performance.now()`. */
  startedAt: number;
  progress: Progress;
}

function notingProgress({ progress }: Run, send: Send): Send {
  return (request, current) => {
    progress.stuckAt = Math.max(progress.stuckAt, Date.now() + STUCK_MS);
    return send(request, current);
  };
}

/** Leaves out the keys of controllers that are not enabled in the cluster. */
async function enabledOnly({ bench }: Run, keys: Outcome['enqueue']): Promise<Outcome['enqueue']> {
  const { controllers } = bench.workshop;
  const isEnabled = ([name]: Outcome['enqueue'][number]): boolean =>
    controllers.in(bench.cluster).get(name)?.enabled ?? false;
  if (keys.every(isEnabled)) return keys;
  // One of another pool may just have been enabled, and be past the resync that would make up for a dropped key.
  await controllers.refresh().catch(() => {});
  return keys.filter(isEnabled);
}

/** Cheaper than a child logger, which most runs would never use. */
function logFor(log: Logger, bindings: object): Log {
  const method =
    (level: keyof Log): LogMethod =>
    (first: object | string, message?: string) =>
      typeof first === 'string'
        ? log[level](bindings, first)
        : log[level]({ ...bindings, ...first }, message);
  return { debug: method('debug'), info: method('info'), warn: method('warn'), error: method('error') };
}

async function attempt(
  run: Run,
  writes: RunWrites,
  receipts: Attempt['receipts'],
  log: Log,
): Promise<Outcome> {
  const { bench, cluster, controller, lock, begun } = run;
  const { controllers, fleet } = bench.workshop;
  const key = parseKey(lock.held.key);
  const waited = begun.expectations.length > 0;
  const trusted = !waited || (await writes.trail.catchUp(begun.expectations));
  const live = liveSource(cluster, lock.signal);
  const stored = trusted ? cluster.mirror.source(lock.held.epoch) : live;
  const mirror = waited ? stored : withNamesakes(stored, cluster, lock.held.key, begun.objects);

  const outcome = await reconcile({
    controller,
    controllers: controllers.in(cluster),
    cluster,
    fleet,
    key,
    mirror: readingInTurn(mirror),
    receipts,
    log,
    live: (signal) => readingInTurn(liveSource(cluster, signal)),
    send: (signal) => notingProgress(run, sendingInTurn(writes.sender(signal))),
    sendTo: (target, signal) => notingProgress(run, writes.senderTo(target, signal)),
    commons: poolLeaseStore(bench, lock),
    signal: lock.signal,
    dryRun: writes.dryRun,
    publishedVersion: async () => (await cluster.findings.published(controller.name, lock.held.key))?.version,
    failures: begun.failures,
    isRetry: begun.cause === 'retry',
  });
  if (outcome.verdict === 'success') return outcome;
  // The breaker interrupts the run if the cluster is to blame, and then the key's backoff stays as it is.
  if (!lock.signal.aborted) await bench.breaker.judge(outcome.error);
  if (!lock.signal.aborted) return outcome;
  return { ...outcome, verdict: 'interrupted', message: messageOf(lock.signal.reason), events: [] };
}

/** Lists in other clusters what their mode kept this key from writing. It is only for show, so it may fail. */
async function showVisits(run: Run, { visits }: RunWrites, visited: string[]): Promise<void> {
  const { bench, cluster, lock } = run;
  const visitor = { cluster: cluster.ref.name, controller: lock.held.controller, key: lock.held.key };
  const targets = [...new Set([...visited, ...visits.keys()])].flatMap(
    (id) => bench.workshop.store.cluster(id) ?? [],
  );
  await Promise.allSettled(targets.map(({ id, lanes }) => lanes.showRemote(visitor, visits.get(id)?.shown)));
}

/** Throws if Redis stays out of reach. The lock then expires, and the key runs again. */
async function publishFindings({ cluster, lock }: Run, change: FindingsChange): Promise<void> {
  const deadline = performance.now() + LOCK_MS;
  for (;;) {
    try {
      return await cluster.findings.publish(lock.held, change);
    } catch (error) {
      if (performance.now() > deadline) throw error;
      await pause(100);
    }
  }
}

function report({ begun }: Run, outcome: Outcome, delay: number | undefined, log: Log, span: Span): void {
  const { verdict, message } = outcome;
  const details = { cause: causeType(begun.cause), result: verdict, nextInMs: delay && Math.round(delay) };
  span.setAttribute('longshore.result', verdict);
  if (isReported(outcome)) {
    markFailed(span, message);
    const stack = verdict === 'error' && begun.failures === 0 ? outcome.stack : undefined;
    log.error({ ...details, stack }, `reconcile failed: ${message}`);
  } else if (verdict === 'interrupted') {
    log.warn(details, `reconcile interrupted: ${message}`);
  } else {
    log.debug(details, message ?? 'reconciled');
  }
}

async function runLocked(run: Run, span: Span): Promise<[Outcome, RunEnding]> {
  const { bench, cluster, controller, lock, begun } = run;
  const { fleet, metrics, worker, leases } = bench.workshop;
  const log = logFor(bench.log, {
    controller: controller.name,
    key: displayKey(lock.held.key),
    trace_id: span.isRecording() ? span.spanContext().traceId : undefined,
  });
  const writes = new RunWrites({ cluster, fleet, lock, log });
  const earlier = parseMemo(begun.carried);
  const receipts = { earlier: new Set(earlier.receipts), kept: new Set<string>() };

  const outcome = await attempt(run, writes, receipts, log);
  if (controller.findings) {
    const otherwise = outcome.waits.size > 0 ? 'wait' : 'keep';
    await publishFindings(run, outcome.findings ?? otherwise);
  }
  const unwanted = earlier.waits?.filter((name) => !outcome.waits.has(name)) ?? [];
  if (unwanted.length > 0) await leases.withdraw({ cluster: cluster.id, key: lock.held.key }, unwanted);
  const events = await bench.events.record(
    controller.name,
    outcome.events,
    earlier.events,
    (request, about) => writes.event(request, about),
  );
  const memo = nextMemo(earlier, { receipts: receipts.kept, events }, outcome, writes);
  if (earlier.visited || memo.visited) {
    await showVisits(run, writes, outcome.verdict === 'success' ? (earlier.visited ?? []) : []);
  }
  if (writes.withheld > 0 && !bench.isRemoved) {
    metrics.withheldWrites.inc({ cluster: cluster.name, controller: controller.name }, writes.withheld);
  }
  const next = schedule(controller, outcome, begun.failures, writes);
  report(run, outcome, next.delay, log, span);

  const record: RunRecord = {
    trigger: describeCause(begun.cause),
    worker,
    waitedMs: begun.waitedMs,
    durationMs: Math.round((performance.now() - run.startedAt) * 10) / 10,
    result: outcome.verdict,
    error: outcome.verdict === 'waiting' ? undefined : outcome.message,
    observed: writes.dryRun,
    ...writes.all.shown,
  };
  // Keys that enqueue each other until a write has landed would go round for ever.
  const goesRound =
    memo.shown !== undefined && memo.shown === earlier.shown && causeType(begun.cause) === 'enqueue';
  const enqueued = goesRound || outcome.enqueue.length === 0 ? [] : await enabledOnly(run, outcome.enqueue);
  const ending: RunEnding = {
    expectations: writes.trail.writes,
    ownWrites: writes.dryRun ? [] : outcome.echoes.versions,
    enqueue: enqueued.map((target) => [
      ...target,
      tracedCause(enqueueCause(controller.name, lock.held.key), span),
    ]),
    carried: memoText(memo),
    history: historyEntry(record, begun.cause, outcome),
    ...next,
  };
  return [outcome, ending];
}

/** Carries on the trace of what caused the run: first the wait in the queue, then the run itself. */
function runTraced(run: Run): Promise<[Outcome, RunEnding]> {
  const { cluster, controller, lock, begun } = run;
  const { cause: given, parent } = parseCause(begun.cause);
  // Redis does not know which kind of delay has ended.
  const cause = given === 'requeue' && begun.failures > 0 ? 'retry' : given;
  const attributes = {
    'k8s.cluster.name': cluster.name,
    'longshore.key': displayKey(lock.held.key),
    'longshore.cause': causeType(cause),
  };
  const wait = { kind: SpanKind.CONSUMER, attributes, startTime: Date.now() - begun.waitedMs };
  const queued = tracer.startSpan(`queue ${controller.name}`, wait, parent);
  queued.end();
  return inSpan(`reconcile ${controller.name}`, { attributes }, trace.setSpan(parent, queued), (span) =>
    runLocked(cause === begun.cause ? run : { ...run, begun: { ...begun, cause } }, span),
  );
}

/** If Redis stays out of reach, the lock expires and the key runs again. */
async function release({ bench, cluster, lock }: Run, ending: RunEnding): Promise<void> {
  for (;;) {
    try {
      await cluster.workqueue.finish(lock.held, ending);
      if (ending.delay !== undefined) bench.workshop.syncWithin(cluster.id, ending.delay);
      return;
    } catch (error) {
      if (lock.expired) throw error;
      await pause(100);
    }
  }
}

/** Takes a key's lock, reconciles it and releases it. Undefined if the ticket was stale. Throws if Redis fails. */
export async function runKey(
  bench: ClusterWorker,
  controller: Controller,
  ticket: Ticket,
): Promise<Outcome | undefined> {
  const { metrics, controllers } = bench.workshop;
  await controllers.prepare(bench.cluster);
  const askedAt = moment();
  const begun = await bench.cluster.workqueue.begin(
    ticket,
    namesakeStreams(bench.cluster, controller, ticket.key),
  );
  if (!begun) return undefined;

  const { cluster } = bench;
  const { name } = controller;
  const lock = new Lock(cluster.workqueue, begun.held, askedAt);
  const progress = { startedAt: askedAt.wall, stuckAt: askedAt.wall + (controller.timeout ?? 0) + STUCK_MS };
  const run: Run = { bench, cluster, controller, lock, begun, startedAt: askedAt.monotonic, progress };
  bench.begin(lock, progress);
  try {
    metrics.queueWait.observe({ controller: name }, begun.waitedMs / 1000);
    lock.abortIfExpired();
    const [outcome, ending] = await runTraced(run);
    metrics.reconcileTime.observe({ controller: name }, (performance.now() - run.startedAt) / 1000);
    if (!bench.isRemoved)
      metrics.reconciles.inc({ cluster: cluster.name, controller: name, result: outcome.verdict });
    await release(run, ending);
    return outcome;
  } finally {
    bench.end(lock);
  }
}
