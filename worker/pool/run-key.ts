import { type Span, SpanKind, trace } from '@opentelemetry/api';
import { beginRun, type Begun, type Ending, finishRun } from '../../infra/redis/key-runs.ts';
import type { Offer } from '../../infra/redis/scheduling.ts';
import { type Logger, messageOf } from '../../infra/telemetry/log.ts';
import type { Metrics } from '../../infra/telemetry/metrics.ts';
import { inSpan, markFailed, parseCause, tracedCause, tracer } from '../../infra/telemetry/spans.ts';
import type { Catalog } from '../runtime/catalog.ts';
import { displayKey, parseKey } from '../runtime/keys.ts';
import { liveSource, mirrorSource } from '../runtime/object-sources.ts';
import type { StoredCluster } from '../runtime/store.ts';
import { backoff, pause } from '../runtime/waiting.ts';
import type { Log, LogMethod } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { isSecret } from '../sdk/declarations.ts';
import type { EventRecorder } from './events.ts';
import { Lock, type LockKeeper, moment } from './locks.ts';
import { namesakeStreams, withNamesakes } from './namesakes.ts';
import { isReported, type Outcome, reconcile } from './reconcile.ts';
import { WriteTrail } from './write-trail.ts';

/** What a worker's runs in one cluster work with. */
export interface Bench {
  cluster: StoredCluster;
  controllers: ReadonlyMap<string, Controller>;
  catalog: Catalog;
  locks: LockKeeper;
  events: EventRecorder;
  log: Logger;
  metrics: Metrics;
  send(offers: Offer[]): void;
}

/** What one run of a key leaves for the next: digests only. */
interface Memo {
  receipts: string[];
  events: string[];
}

const MAX_MEMO_ENTRIES = 1000;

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

function schedule(controller: Controller, outcome: Outcome, failures: number): Partial<Ending> {
  if (outcome.verdict === 'success') return { delay: outcome.requeueAfter };
  if (outcome.verdict === 'interrupted') return { delay: 0, interrupted: true };
  const failure = { count: failures + 1, message: outcome.message! };
  if (outcome.verdict === 'terminal') return { failure };
  const { initial = 100, max = 300_000 } = controller.backoff ?? {};
  return { failure, delay: backoff(failure.count, initial, max) };
}

async function runLocked(
  bench: Bench,
  controller: Controller,
  lock: Lock,
  begun: Begun,
  span: Span,
): Promise<[Outcome, Ending]> {
  const { cluster, catalog, controllers } = bench;
  const key = parseKey(lock.held.key);
  const log = logFor(bench.log, {
    controller: controller.name,
    key: displayKey(lock.held.key),
    trace_id: span.isRecording() ? span.spanContext().traceId : undefined,
  });
  const trail = new WriteTrail(cluster, catalog, lock);
  const waited = begun.unseen.length > 0;
  const trusted = !waited || (await trail.catchUp(begun.unseen));
  const live = liveSource(cluster, lock.signal);
  const stored = trusted ? mirrorSource(cluster, begun.epoch) : live;
  const mirror = waited ? stored : withNamesakes(stored, cluster, lock.held.key, begun.objects);
  const earlier: Memo = begun.memo ? (JSON.parse(begun.memo) as Memo) : { receipts: [], events: [] };
  const receipts = { earlier: new Set(earlier.receipts), kept: new Set<string>() };

  const outcome = await reconcile({
    controller,
    controllers,
    cluster,
    catalog,
    key,
    mirror,
    receipts,
    log,
    object: () => (isSecret(controller.for!) ? live : mirror).get(controller.for!, key),
    live: (signal) => liveSource(cluster, signal),
    send: (signal) => trail.sender(signal),
    signal: lock.signal,
    dryRun: false,
    failures: begun.failures,
  });

  const events = await bench.events.record(controller.name, outcome.events, earlier.events, (request) =>
    cluster.client.request({ ...request, signal: lock.signal, beforeSend: () => lock.check() }),
  );
  // A run that stopped early may not have reached what the one before it had.
  const keep = (now: Iterable<string>, before: string[]): string[] =>
    [...new Set([...now, ...(outcome.verdict === 'success' ? [] : before)])].slice(0, MAX_MEMO_ENTRIES);
  const memo: Memo = {
    receipts: keep(receipts.kept, earlier.receipts),
    events: keep(events, earlier.events),
  };

  const next = schedule(controller, outcome, begun.failures);
  const details = {
    cause: begun.cause,
    result: outcome.verdict,
    nextInMs: next.delay && Math.round(next.delay),
  };
  span.setAttribute('longshore.result', outcome.verdict);
  if (isReported(outcome)) {
    markFailed(span, outcome.message);
    const stack =
      outcome.verdict === 'error' && begun.failures === 0 ? (outcome.error as Error)?.stack : undefined;
    log.error({ ...details, stack }, `reconcile failed: ${outcome.message}`);
  } else if (outcome.verdict === 'interrupted') {
    log.warn(details, `reconcile interrupted: ${messageOf(lock.signal.reason)}`);
  } else {
    log.debug(details, outcome.message ?? 'reconciled');
  }
  const ending: Ending = {
    ...next,
    writes: trail.writes,
    echoes: outcome.echoes.versions,
    enqueue: outcome.enqueue.map((target) => [...target, tracedCause('enqueue', span)]),
    memo: memo.receipts.length + memo.events.length > 0 ? JSON.stringify(memo) : '',
  };
  return [outcome, ending];
}

/** Carries on the trace of what caused the run: first the wait in the queue, then the run itself. */
function runTraced(
  bench: Bench,
  controller: Controller,
  lock: Lock,
  begun: Begun,
): Promise<[Outcome, Ending]> {
  const { cause, parent } = parseCause(begun.cause);
  const attributes = {
    'k8s.cluster.name': bench.cluster.name,
    'longshore.key': displayKey(lock.held.key),
    'longshore.cause': cause,
  };
  const wait = { kind: SpanKind.CONSUMER, attributes, startTime: Date.now() - begun.waitedMs };
  const queued = tracer.startSpan(`queue ${controller.name}`, wait, parent);
  queued.end();
  return inSpan(`reconcile ${controller.name}`, { attributes }, trace.setSpan(parent, queued), (span) =>
    runLocked(bench, controller, lock, { ...begun, cause }, span),
  );
}

/** If Redis stays out of reach, the lock expires and the key runs again. */
async function release(bench: Bench, lock: Lock, ending: Ending): Promise<void> {
  for (;;) {
    try {
      return bench.send(await finishRun(bench.cluster.shard, lock.held, ending));
    } catch (error) {
      if (lock.expired) throw error;
      await pause(100);
    }
  }
}

/** Takes a key's lock, reconciles it and releases it. Undefined if the ticket was stale. Throws if Redis fails. */
export async function runKey(
  bench: Bench,
  controller: Controller,
  offer: Offer,
): Promise<Outcome | undefined> {
  const { cluster, locks, metrics } = bench;
  const askedAt = moment();
  const begun = await beginRun(cluster.shard, offer, namesakeStreams(cluster, controller, offer.key));
  if (!begun) return undefined;

  const { name } = controller;
  const lock = new Lock(
    cluster.shard,
    { controller: name, key: offer.key, token: begun.token, epoch: begun.epoch },
    askedAt,
  );
  locks.keep(lock);
  try {
    metrics.queueWait.observe({ controller: name }, begun.waitedMs / 1000);
    lock.abortIfExpired();
    const [outcome, ending] = await runTraced(bench, controller, lock, begun);
    metrics.reconcileTime.observe({ controller: name }, (performance.now() - askedAt.monotonic) / 1000);
    metrics.reconciles.inc({ cluster: cluster.name, controller: name, result: outcome.verdict });
    await release(bench, lock, ending);
    return outcome;
  } finally {
    locks.forget(lock);
  }
}
