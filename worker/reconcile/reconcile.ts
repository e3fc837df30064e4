// One run of one key. For a controller with an object, the run reads it, adds the finalizer, calls `reconcile` or
// `finalize`, prunes, and then writes the status or removes the finalizer. An object that has left the filter of `for`
// is treated as one that is being deleted. A keyed controller's function is simply called.
//
// A run knows nothing of Redis or queues. Its caller gives it a mirror, a way to send writes and a lease store, so a
// worker and a plan run the same code.
import { isApiError } from '../../infra/kube/errors.ts';
import { ContestedError } from '../../infra/kube/repairs.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { asSent } from '../../infra/primitives/json.ts';
import type { Signal } from '../../infra/primitives/waiting.ts';
import { RedisUnreachableError } from '../../infra/redis/outage-log.ts';
import { abridged } from '../../infra/telemetry/message.ts';
import { childIndexes } from '../model/children.ts';
import { finalizerOf, finalizersOn } from '../model/finalizers.ts';
import { describeObject } from '../model/key.ts';
import { checkDeclared } from '../model/permissions.ts';
import { statusKeepers } from '../model/outline.ts';
import { drop, FINALIZER_MANAGER, valuesAt } from '../model/projection.ts';
import type { ConditionInput, Context } from '../sdk/context.ts';
import type { ObjectController } from '../sdk/controller.ts';
import {
  declaredKind,
  isSameResource,
  isSecret,
  keepsStandardStatus,
  mirrorsOf,
  wholeKind,
} from '../sdk/declarations.ts';
import { BusyError, NotSyncedError, TerminalError } from '../sdk/errors.ts';
import type { Kind } from '../sdk/kind.ts';
import { isResource } from '../sdk/resource.ts';
import type { DesiredWrite } from './apply-digests.ts';
import { callFunction, type RunRequest, type RunState, TimeoutError } from './context.ts';
import { refuseBlindReplacement, WholeReads } from './dropped-fields.ts';
import { depthProblem } from './json.ts';
import { NotOwnedError } from './ownership.ts';
import { AppliedChildren, childrenOf, prune } from './pruning.ts';
import { withRepairBackoff } from './repairs.ts';
import { SecretValues } from './secrets.ts';
import { isReview, OwnWrites } from './sender.ts';
import { STANDARD_CONDITIONS, statusPatch, type StatusReport } from './status.ts';
import { admitted } from './unreviewed.ts';
import { guardedPatch, queryFor } from './writer.ts';

/** A conflict comes of a stale read, and is shown as a failure only when it keeps happening. */
const QUIET_CONFLICTS = 3;
const PATCH_ATTEMPTS = 4;
const MAX_MESSAGE_LENGTH = 1000;

export interface RunOutcome extends RunState {
  result: 'success' | 'error' | 'terminal' | 'timeout' | 'conflict' | 'unsynced' | 'interrupted' | 'waiting';
  error?: unknown;
  /** The error's text, without the values of Secrets and at a length fit to store. */
  message?: string;
  stack?: string | undefined;
}

/** Never throws. */
export async function reconcile(given: RunRequest): Promise<RunOutcome> {
  const { controller, key } = given;
  let run: ObjectRun | undefined;
  const request = { ...given, send: senderOf(given, () => run?.subject) };
  const outcome: RunOutcome = {
    result: 'success',
    events: [],
    enqueue: [],
    ownWrites: new OwnWrites(),
    waits: new Set(),
    secrets: new SecretValues(),
    wholeReads: new WholeReads(),
  };
  try {
    if (controller.for) await (run = new ObjectRun(request, controller, outcome)).run();
    else await callFunction(request, outcome, undefined, (ctx) => controller.reconcile(key, ctx));
  } catch (error) {
    fail(request, outcome, error);
  }
  for (const event of outcome.events) event.message = outcome.secrets.hide(event.message);
  return outcome;
}

/** Every write of a run passes here, whoever asks for it. A review changes nothing, so it is sent as a read is. */
function senderOf(given: RunRequest, subject: () => ObjectRun['subject']): RunRequest['send'] {
  const { controller, cluster, repairs } = given;
  const send = repairs ? withRepairBackoff(given, repairs, subject) : given.send;
  return (write, current, signal, target) => {
    if (isReview(write)) return (target ?? cluster).client.request({ ...write, signal, hideValues: true });
    write.mirrors = mirrorsOf(controller).filter(
      (kind) => isSameResource(kind, write.type) && (kind.onlyIn ?? write.namespace) === write.namespace,
    );
    return send(write, current, signal, target);
  };
}

function fail(request: RunRequest, outcome: RunOutcome, error: unknown): void {
  outcome.error = error;
  outcome.message = abridged(outcome.secrets.describe(error), MAX_MESSAGE_LENGTH);
  outcome.stack = error instanceof Error && error.stack ? outcome.secrets.hide(error.stack) : undefined;
  outcome.requeueAfter = undefined;
  if (request.signal.aborted) outcome.result = 'interrupted';
  else if (error instanceof BusyError && outcome.waits.size > 0) outcome.result = 'waiting';
  else if (error instanceof TerminalError) outcome.result = 'terminal';
  else if (error instanceof TimeoutError) outcome.result = 'timeout';
  else if (error instanceof NotSyncedError || error instanceof RedisUnreachableError)
    outcome.result = 'unsynced';
  else outcome.result = isApiError(error, 409) && request.failures < QUIET_CONFLICTS ? 'conflict' : 'error';
}

/** Whether the outcome is a failure that the object's users should hear of. */
export function isReported({ result }: RunOutcome): boolean {
  return result === 'error' || result === 'terminal' || result === 'timeout';
}

function reasonOf(error: unknown): string {
  if (error instanceof TerminalError) return error.reason;
  if (error instanceof ContestedError) return 'Contested';
  return error instanceof NotOwnedError ? 'NotOwned' : 'ReconcileFailed';
}

/** The run of a controller that has an object, with the runtime's own writes to its finalizers and status. */
class ObjectRun {
  /** Tells the object, as it was read, from one that has been edited or replaced. */
  subject: { uid: string; revision: unknown } | undefined;
  private readonly kind: Kind;
  private readonly finalizer: string;
  private readonly standard: boolean;
  /** The object as it was last read or written. Undefined once it turns out to be gone. */
  private current: Stored | undefined;
  /** The generation that is being reconciled. */
  private generation: number | undefined;
  /** Showing this failure in the status would carry the fight on. */
  private isStatusContested = false;

  constructor(
    private readonly request: RunRequest,
    private readonly controller: ObjectController,
    private readonly outcome: RunOutcome,
  ) {
    this.kind = declaredKind(controller, controller.for)!;
    this.finalizer = finalizerOf(controller);
    this.standard = keepsStandardStatus(controller);
  }

  async run(): Promise<void> {
    const { request, kind } = this;
    const source = isSecret(kind) ? request.live(request.signal) : request.mirror;
    const object = await source.get(kind, request.key);
    await (object ? this.runOn(object, false) : this.cleanUp());
  }

  /** For a key whose object is gone, or has left the filter. */
  private async cleanUp(): Promise<void> {
    const { request, controller, kind } = this;
    const children = await childrenOf(request);
    if (children.length === 0 && !(kind.filter && controller.finalize)) return;
    const live = request.live(request.signal);
    const object = await live.get(wholeKind(kind), request.key);
    // If the mirror is only behind, the key runs again as it catches up.
    if (object && (!kind.filter || (await live.get(kind, request.key)))) return;
    // It may be in the filter of another version.
    if (object && !object.metadata.deletionTimestamp && (await request.isRollingOut?.())) return;
    if (object && controller.finalize && finalizersOn(controller, object).length > 0)
      await this.runOn(object, true);
    else await prune(request, children, object?.metadata.deletionTimestamp ? undefined : object);
  }

  private async runOn(object: Stored, hasLeft: boolean): Promise<void> {
    const { request, controller, outcome, kind } = this;
    outcome.secrets.note(kind, object);
    outcome.ownWrites.noteRead(kind);
    this.current = object;
    const { uid, generation, resourceVersion } = object.metadata;
    this.generation = generation;
    // The standard status shows a failure, so writing it moves the resourceVersion.
    this.subject = { uid, revision: generation ?? (this.standard ? undefined : resourceVersion) };
    try {
      const tooDeep = !hasLeft && !object.metadata.deletionTimestamp && depthProblem(object);
      if (tooDeep) throw new TerminalError(`${describeObject(object)} ${tooDeep}`, { reason: 'TooDeep' });
      // An object that is refused gets no finalizer, so that no function ever acts on it.
      let input = await admitted(
        request,
        kind,
        object,
        hasLeft || object.metadata.deletionTimestamp !== undefined,
      );
      if (controller.finalize && !hasLeft) await this.addFinalizer();
      const { current } = this;
      if (!current) return;
      const deleting = hasLeft || current.metadata.deletionTimestamp !== undefined;
      const finalizers = deleting ? finalizersOn(controller, current) : [];
      if (deleting && finalizers.length === 0) return;
      if (deleting && !controller.finalize) throw finalizerLeft(controller, current, finalizers[0]!);
      this.generation = current.metadata.generation;
      if (current !== object) input = await admitted(request, kind, current, deleting);
      const subject = { owner: current, setStatus: this.setProgress.bind(this) };
      const applied = childIndexes(controller).length > 0 && !deleting ? new AppliedChildren() : undefined;
      // The function gets a copy, so that editing it cannot hide a difference in status.
      const result = await callFunction(request, outcome, subject, (ctx) =>
        deleting
          ? controller.finalize!(asSent(input), ctx)
          : controller.reconcile(asSent(input), applied?.follow(ctx) ?? ctx),
      );
      if (deleting && result.requeueAfter === undefined) {
        // Nothing else would run the key for the children of an object that stays.
        if (hasLeft)
          await prune(
            request,
            await childrenOf(request),
            current.metadata.deletionTimestamp ? undefined : current,
          );
        return await this.removeFinalizers(finalizers);
      }
      if (applied?.isComplete(result) && outcome.waits.size === 0) {
        await prune(
          request,
          (await childrenOf(request)).filter((child) => !applied.has(child)),
          current,
        );
      }
      const conditions = [...(result.conditions ?? [])];
      if (this.standard && !conditions.some(({ type }) => type === 'Ready')) {
        conditions.unshift({
          type: 'Ready',
          status: !deleting,
          reason: deleting ? 'Finalizing' : 'Reconciled',
        });
      }
      await this.setStatus(this.reportOf(result.status ?? {}, conditions));
    } catch (error) {
      fail(request, outcome, error);
      if (isReported(outcome)) await this.showFailure(object, error);
    }
  }

  private async showFailure(regarding: Stored, error: unknown): Promise<void> {
    const { request, outcome } = this;
    const terminal = error instanceof TerminalError;
    const cause = { reason: reasonOf(error), message: outcome.message! };
    outcome.events.push({ type: 'Warning', ...cause, regarding });
    if (!this.standard || this.isStatusContested) return;
    const conditions = [{ type: 'Ready', status: false, ...cause }];
    if (terminal) conditions.push({ type: 'Stalled', status: true, ...cause });
    // Two controllers whose errors differ each time would wake each other with every new message, and never back off.
    const keepsMessage = request.failures > 0 && !request.isRetry;
    await this.setStatus(this.reportOf({}, conditions, keepsMessage)).catch((statusError: unknown) => {
      // Nothing else would retry a terminal error, and its status would never show.
      if (terminal) throw statusError;
    });
  }

  private addFinalizer(): Promise<void> {
    return this.update(({ metadata: { finalizers = [], deletionTimestamp } }) =>
      deletionTimestamp || finalizers.includes(this.finalizer)
        ? undefined
        : { metadata: { finalizers: [...finalizers, this.finalizer] } },
    );
  }

  private removeFinalizers(names: string[]): Promise<void> {
    return this.update(({ metadata: { finalizers = [] } }) => {
      const others = finalizers.filter((name) => !names.includes(name));
      return others.length < finalizers.length ? { metadata: { finalizers: others } } : undefined;
    });
  }

  private reportOf(fields: object, conditions: ConditionInput[], keepsMessage = false): StatusReport {
    const { request, standard, generation } = this;
    const { namespace } = request.key;
    const all = (standard ? statusKeepers(request.controllers, this.kind) : [])
      .filter((keeper) => (keeper.for!.onlyIn ?? namespace) === namespace)
      .map(({ name }) => name);
    const shared = all.length > 1 ? { controller: this.controller.name, all, keepsMessage } : undefined;
    return {
      fields: { ...fields },
      conditions,
      standard,
      generation,
      shared,
      sharedCrd: this.kind.sharedCrd,
    };
  }

  /** `ctx.setStatus`, which writes during the run. */
  private async setProgress(progress: Parameters<Context['setStatus']>[0], signal: Signal): Promise<void> {
    const { status = {}, conditions = [] } = progress;
    const report = this.reportOf(status, conditions);
    // Without a standard condition, the old `Ready` would stand beside a new `observedGeneration` and read as done.
    report.standard &&= conditions.some(({ type }) => STANDARD_CONDITIONS.includes(type));
    await this.setStatus(report, signal);
    if (!this.current) throw new Error(`The ${this.kind.kind} is gone, so its status cannot be set`);
  }

  private async setStatus(report: StatusReport, signal = this.request.signal): Promise<void> {
    const { kind } = this;
    const { cluster, applyDigests } = this.request;
    const hidden = kind.dropped.filter(([first]) => first === 'status');
    const isBlank = !report.standard && report.conditions.length + Object.keys(report.fields).length === 0;
    if (isBlank) return;
    if (hidden.length > 0 || kind.metadataOnly) await this.refresh(signal);
    const pendingOn = (object: Stored): DesiredWrite | undefined => {
      const status = statusPatch(withoutUnnamed(object, hidden, report), report);
      return status && { kind, patchType: 'merge', body: { status } };
    };
    const decide = (object: Stored): object | undefined => {
      const write = pendingOn(object);
      if (!write || applyDigests.has(write, object)) return undefined;
      const seen = this.outcome.wholeReads.has(object.metadata.uid) ? object : undefined;
      refuseBlindReplacement(kind, write.body, seen, object);
      return write.body;
    };
    if (!this.current || !decide(this.current)) return;
    if (!(await cluster.client.serves(kind, 'status'))) {
      // Another project's CRD, or an older one of ours, may have none. The check for outdated CRDs reports that.
      if (isResource(kind)) return;
      throw new TypeError(
        `${kind.kind} has no status subresource: return no status or conditions, and use ctx.patch`,
      );
    }
    checkDeclared(this.controller, kind, 'status', this.current);
    await this.update(decide, 'status', signal);
    const unstored = this.current && pendingOn(this.current);
    if (unstored) applyDigests.add(unstored, this.current!);
  }

  private async refresh(signal: Signal): Promise<void> {
    const latest =
      this.current && (await this.request.live(signal).get(wholeKind(this.kind), this.current.metadata));
    this.current = latest?.metadata.uid === this.current?.metadata.uid ? latest : undefined;
  }

  /** Patches the object, deciding again on a live copy after a conflict. */
  private async update(
    decide: (object: Stored) => object | undefined,
    subresource?: string,
    signal = this.request.signal,
  ): Promise<void> {
    const { kind, controller } = this;
    const query = queryFor(controller, kind);
    if (!subresource) query.fieldManager += FINALIZER_MANAGER;
    // Someone else's kind may lack a field that the runtime adds, which is no fault of the function.
    if (this.standard && !kind.standardStatus) delete query.fieldValidation;
    for (let attempt = 1; this.current; attempt++) {
      const before = this.current;
      const patch = decide(before);
      if (!patch) break;
      try {
        const write = { subresource, query, ...guardedPatch(kind, before, patch) };
        this.current = await this.request.send(write, before, signal);
        if (this.current.metadata.resourceVersion !== before.metadata.resourceVersion) {
          this.outcome.ownWrites.noteOwn(kind, this.current);
        }
        return;
      } catch (error) {
        this.isStatusContested = subresource !== undefined && error instanceof ContestedError;
        if (!isApiError(error, 404, 409) || attempt === PATCH_ATTEMPTS) throw error;
        await this.refresh(signal);
      }
    }
  }
}

/**
 * The object without the dropped status fields that the report does not set. The function has never seen those, so
 * leaving one out does not ask for its removal.
 */
function withoutUnnamed(object: Stored, hidden: Kind['dropped'], { fields }: StatusReport): Stored {
  const isUnnamed = (path: readonly string[]): boolean =>
    path.length > 2 && valuesAt({ status: fields }, path).every((value) => value === undefined);
  const unnamed = hidden.filter(isUnnamed);
  if (unnamed.length === 0) return object;
  const copy = asSent(object);
  for (const path of unnamed) drop(copy, path);
  return copy;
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
