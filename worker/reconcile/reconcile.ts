import { isApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { asSent, fieldOf, isMapping } from '../../infra/primitives/json.ts';
import { settlesWithin } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { FindingsChange } from '../model/findings.ts';
import { checkedKey, describeObject } from '../model/key.ts';
import { type KnownController, statusKeepers } from '../model/outline.ts';
import type { ConditionInput, Context, Log, RemoteCluster, Result } from '../sdk/context.ts';
import type { ObjectController } from '../sdk/controller.ts';
import { declaredKind, isSecret, keepsStandardStatus } from '../sdk/declarations.ts';
import { BusyError, NotSyncedError, TerminalError } from '../sdk/errors.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import type { LeaseStore } from './commons.ts';
import { Echoes } from './echoes.ts';
import type { KubeEvent } from './events.ts';
import { prepareFindings } from './findings.ts';
import { depthProblem } from './json.ts';
import { WholeReads } from './merge-patch.ts';
import { tapped } from './object-sources.ts';
import { OwnObject } from './own-object.ts';
import { NotOwnedError } from './ownership.ts';
import { readPodLog } from './pod-log.ts';
import { createReader } from './reader.ts';
import { type Reach, remoteClusters } from './remote.ts';
import { RunResources } from './run-resources.ts';
import { SecretValues } from './secrets.ts';
import { STANDARD_CONDITIONS, type StatusReport } from './status.ts';
import { createWriter, type Send, type WriterSetup } from './writer.ts';

const DEFAULT_TIMEOUT_MS = 600_000;
/** How long an aborted function may take to wind down before its key is released. */
const WIND_DOWN_MS = 1000;
/** A conflict is a stale read, and is shown as a failure only when it keeps happening. */
const QUIET_CONFLICTS = 3;
const MAX_MESSAGE_LENGTH = 1000;
const RESULT_FIELDS = ['status', 'conditions', 'requeueAfter'] satisfies (keyof Result)[];

/** One run of one key, on the queue or in a plan. */
export interface Attempt extends Reach, Pick<WriterSetup, 'mirror'> {
  /** Every controller of the installation, by name. */
  controllers: ReadonlyMap<string, KnownController>;
  live(signal: AbortSignal): WriterSetup['live'];
  send(signal: AbortSignal): Send;
  commons: LeaseStore;
  /** Aborts when the run may no longer write. */
  signal: AbortSignal;
  log: Log;
  dryRun: boolean;
  /** A plan has none. */
  publishedVersion?: Context['publishedVersion'];
  /** Failures in a row so far. */
  failures: number;
  /** The key's backoff has run out, as opposed to being cut short. */
  isRetry?: boolean;
}

export type Verdict =
  'success' | 'error' | 'terminal' | 'timeout' | 'conflict' | 'unsynced' | 'interrupted' | 'waiting';

export interface Outcome {
  verdict: Verdict;
  error?: unknown;
  /** The error's text, at a length fit to store. */
  message?: string;
  stack?: string | undefined;
  secrets: SecretValues;
  wholeReads: WholeReads;
  requeueAfter?: number | undefined;
  echoes: Echoes;
  /** The leases that the key now queues for. */
  waits: Set<string>;
  events: KubeEvent[];
  findings?: FindingsChange;
  enqueue: [controller: string, key: string][];
}

class TimeoutError extends Error {
  override readonly name = 'TimeoutError';
}

/** The object of a run, and the way to its status. */
interface Subject {
  owner: Stored;
  setStatus(progress: Parameters<Context['setStatus']>[0], signal: AbortSignal): Promise<void>;
}

const ENDED = new Error('The reconcile has ended: await every write before returning');

function contextOf(
  attempt: Attempt,
  outcome: Outcome,
  subject: Subject | undefined,
  signal: AbortSignal,
  belongings: RunResources,
): Context {
  const { controller, cluster, mirror, receipts, log, dryRun } = attempt;
  const { wholeReads } = outcome;
  const owner = subject?.owner;
  const reads = {
    controller,
    cluster,
    mirror,
    live: outcome.secrets.reading(attempt.live(signal)),
    defaultNamespace: attempt.key.namespace,
  };
  // In V8, a literal that starts with a spread and adds fields is some ten times slower than one that ends with it.
  const reader = createReader({
    onRead: (kind) => outcome.echoes.noteRead(kind),
    ...reads,
    live: tapped(reads.live, (kind, object) => wholeReads.note(kind, object)),
  });
  const writer = createWriter({
    receipts,
    wholeReads,
    owner,
    send: outcome.secrets.sending(attempt.send(signal)),
    onApplied: (kind, result) => outcome.echoes.noteApplied(kind, result),
    ...reads,
  });
  const methods = belongings.methods();
  let clusters: RemoteCluster[] | undefined;
  const rest: Omit<Context, keyof (typeof reader & typeof writer & typeof methods)> = {
    async setStatus(report) {
      signal.throwIfAborted();
      if (!subject) throw new TypeError('A keyed controller has no object whose status it could set');
      checkOptions('setStatus', report, ['status', 'conditions']);
      await subject.setStatus(report, signal);
    },
    podLog: (pod, options) => readPodLog({ ...reads, signal }, pod, options),
    log,
    signal,
    dryRun,
    clusters: () => [...(clusters ??= remoteClusters(attempt, signal, outcome.secrets))],
    event({ regarding = owner, ...event }) {
      if (regarding) outcome.events.push({ ...event, message: String(event.message), regarding });
      else log.warn(`the Event ${event.reason} is about nothing: a keyed controller must give \`regarding\``);
    },
    publishFindings(publication) {
      signal.throwIfAborted();
      outcome.findings = prepareFindings(attempt, publication);
    },
    publishedVersion: async () => attempt.publishedVersion?.(),
    enqueue(name, key) {
      const target = attempt.controllers.get(name);
      if (!target)
        throw new TypeError(`Cannot enqueue for "${name}": the installation has no such controller`);
      const text = checkedKey(target, cluster, key);
      if (text) outcome.enqueue.push([name, text]);
    },
  };
  return Object.assign(rest, reader, writer, methods);
}

/** A function of one expression may return the object that it wrote. Only its own object's status is a result. */
function resultOf(returned: unknown, owner: Stored | undefined): Result<{ status: object }> {
  if (!isMapping(returned)) return {};
  if ('apiVersion' in returned) {
    return owner && fieldOf(returned.metadata, 'uid') === owner.metadata.uid
      ? { status: returned.status as object }
      : {};
  }
  checkOptions('The result of a reconcile', returned, RESULT_FIELDS);
  return returned;
}

/** Calls user code. It is cut off on timeout or interruption, and can write nothing once this returns. */
async function call(
  attempt: Attempt,
  outcome: Outcome,
  subject: Subject | undefined,
  fn: (ctx: Context) => unknown,
): Promise<Result<{ status: object }>> {
  const abort = new AbortController();
  const timeout = attempt.controller.timeout ?? DEFAULT_TIMEOUT_MS;
  let cutOff!: (reason: unknown) => void;
  const cut = new Promise<never>((_, reject) => (cutOff = reject));
  const interrupt = (): void => cutOff(attempt.signal.reason);
  attempt.signal.throwIfAborted();
  attempt.signal.addEventListener('abort', interrupt);
  const timer = setTimeout(() => cutOff(new TimeoutError(`timed out after ${timeout / 1000} s`)), timeout);
  const { commons, controller, log } = attempt;
  const belongings = new RunResources({
    commons,
    controller,
    log,
    signal: abort.signal,
    waits: outcome.waits,
  });
  const running = (async () => {
    try {
      return await fn(contextOf(attempt, outcome, subject, abort.signal, belongings));
    } catch (error) {
      // One refusal in a `Promise.all` must not abort the work that did get its turn.
      if (error instanceof BusyError) await belongings.idle();
      throw error;
    }
  })();
  try {
    const result = resultOf(await Promise.race([running, cut]), subject?.owner);
    const { requeueAfter } = result;
    if (requeueAfter !== undefined && !(requeueAfter >= 0 && requeueAfter <= Number.MAX_SAFE_INTEGER)) {
      throw new TypeError(`requeueAfter must be milliseconds, not ${String(requeueAfter)}`);
    }
    outcome.requeueAfter = requeueAfter;
    return result;
  } catch (error) {
    abort.abort(error);
    await settlesWithin(running, WIND_DOWN_MS);
    throw error;
  } finally {
    clearTimeout(timer);
    attempt.signal.removeEventListener('abort', interrupt);
    abort.abort(ENDED);
    await belongings.close();
  }
}

function fail(attempt: Attempt, outcome: Outcome, error: unknown): void {
  outcome.error = error;
  outcome.message = outcome.secrets.hide(messageOf(error)).slice(0, MAX_MESSAGE_LENGTH);
  outcome.stack = error instanceof Error && error.stack ? outcome.secrets.hide(error.stack) : undefined;
  outcome.requeueAfter = undefined;
  if (attempt.signal.aborted) outcome.verdict = 'interrupted';
  else if (error instanceof BusyError && outcome.waits.size > 0) outcome.verdict = 'waiting';
  else if (error instanceof TerminalError) outcome.verdict = 'terminal';
  else if (error instanceof TimeoutError) outcome.verdict = 'timeout';
  else if (error instanceof NotSyncedError) outcome.verdict = 'unsynced';
  else outcome.verdict = isApiError(error, 409) && attempt.failures < QUIET_CONFLICTS ? 'conflict' : 'error';
}

/** Whether the outcome is a failure that the object's users should hear of. */
export function isReported({ verdict }: Outcome): boolean {
  return verdict === 'error' || verdict === 'terminal' || verdict === 'timeout';
}

/** Says how to release an object that carries the finalizer of a controller which no longer has `finalize`. */
function finalizerLeft(
  { name, for: kind }: ObjectController,
  { metadata }: Stored,
  finalizer: string,
): TerminalError {
  const path = `/metadata/finalizers/${metadata.finalizers!.indexOf(finalizer)}`;
  const patch = JSON.stringify([
    { op: 'test', path, value: finalizer },
    { op: 'remove', path },
  ]);
  const object = `${[kind.plural, kind.group].filter(Boolean).join('.')} '${metadata.name.replaceAll("'", "'\\''")}'`;
  const where = metadata.namespace ? ` -n ${metadata.namespace}` : '';
  return new TerminalError(
    `The finalizer ${finalizer} blocks the deletion, and the controller ${name} no longer has \`finalize\`. An empty \`finalize() {}\` releases every object. To release this one: kubectl patch ${object}${where} --type json -p '${patch}'`,
    { reason: 'FinalizerLeft' },
  );
}

function reasonOf(error: unknown): string {
  if (error instanceof TerminalError) return error.reason;
  return error instanceof NotOwnedError ? 'NotOwned' : 'ReconcileFailed';
}

async function reconcileObject(
  attempt: Attempt,
  controller: ObjectController,
  outcome: Outcome,
): Promise<void> {
  const { cluster, signal, receipts, key } = attempt;
  const kind = declaredKind(controller, controller.for)!;
  const live = attempt.live(signal);
  const object = outcome.secrets.note(kind, await (isSecret(kind) ? live : attempt.mirror).get(kind, key));
  if (!object) return;
  const { echoes, wholeReads } = outcome;
  echoes.noteRead(kind);
  const own = new OwnObject(
    { controller, cluster, live, send: attempt.send(signal), echoes, receipts, wholeReads },
    object,
  );
  const standard = keepsStandardStatus(controller);
  let { generation } = object.metadata;
  const all = (standard ? statusKeepers(attempt.controllers, kind) : []).flatMap(({ name, for: theirs }) =>
    (theirs!.onlyIn ?? key.namespace) === key.namespace ? name : [],
  );
  const reportOf = (fields: object, conditions: ConditionInput[], keepsMessage = false): StatusReport => ({
    fields: { ...fields },
    conditions,
    standard,
    generation,
    shared: all.length > 1 ? { controller: controller.name, all, keepsMessage } : undefined,
  });
  const setStatus: Subject['setStatus'] = async ({ status = {}, conditions = [] }, call) => {
    // Beside an old `Ready`, a new `observedGeneration` would read as done.
    const isJudged = conditions.some(({ type }) => STANDARD_CONDITIONS.includes(type));
    await own.setStatus(
      { ...reportOf(status, conditions), standard: standard && isJudged },
      { live: attempt.live(call), send: attempt.send(call) },
    );
    if (!own.current) throw new Error(`The ${kind.kind} is gone, so its status cannot be set`);
  };

  try {
    const tooDeep = !object.metadata.deletionTimestamp && depthProblem(object);
    if (tooDeep) throw new TerminalError(`${describeObject(object)} ${tooDeep}`, { reason: 'TooDeep' });
    if (controller.finalize) await own.addFinalizer();
    const { current } = own;
    if (!current) return;
    const deleting = current.metadata.deletionTimestamp !== undefined;
    const finalizers = deleting ? own.ownFinalizers : [];
    if (deleting && finalizers.length === 0) return;
    if (deleting && !controller.finalize) throw finalizerLeft(controller, current, finalizers[0]!);
    generation = current.metadata.generation;
    // The function gets a copy, so that editing it cannot hide a difference in status.
    const result = await call(attempt, outcome, { owner: current, setStatus }, (ctx) =>
      deleting ? controller.finalize!(asSent(current), ctx) : controller.reconcile(asSent(current), ctx),
    );
    if (deleting && result.requeueAfter === undefined) return await own.removeFinalizers(finalizers);
    const conditions = [...(result.conditions ?? [])];
    if (standard && !conditions.some(({ type }) => type === 'Ready')) {
      conditions.unshift({
        type: 'Ready',
        status: !deleting,
        reason: deleting ? 'Finalizing' : 'Reconciled',
      });
    }
    await own.setStatus(reportOf(result.status ?? {}, conditions));
  } catch (error) {
    fail(attempt, outcome, error);
    if (!isReported(outcome)) return;
    const terminal = error instanceof TerminalError;
    const cause = { reason: reasonOf(error), message: outcome.message! };
    outcome.events.push({ type: 'Warning', ...cause, regarding: object });
    if (!standard) return;
    const conditions = [{ type: 'Ready', status: false, ...cause }];
    if (terminal) conditions.push({ type: 'Stalled', status: true, ...cause });
    // Two controllers whose errors differ each time would wake each other with every new message, and never back off.
    const keepsMessage = attempt.failures > 0 && !attempt.isRetry;
    await own.setStatus(reportOf({}, conditions, keepsMessage)).catch((statusError: unknown) => {
      // Nothing else would retry a terminal error, and its status would never show.
      if (terminal) throw statusError;
    });
  }
}

/** Runs a key's function, with its finalizer and status around it. Never throws. */
export async function reconcile(attempt: Attempt): Promise<Outcome> {
  const { controller } = attempt;
  const outcome: Outcome = {
    verdict: 'success',
    events: [],
    enqueue: [],
    echoes: new Echoes(),
    waits: new Set(),
    secrets: new SecretValues(),
    wholeReads: new WholeReads(),
  };
  try {
    if (controller.for) await reconcileObject(attempt, controller, outcome);
    else await call(attempt, outcome, undefined, (ctx) => controller.reconcile(attempt.key, ctx));
  } catch (error) {
    fail(attempt, outcome, error);
  }
  return outcome;
}
