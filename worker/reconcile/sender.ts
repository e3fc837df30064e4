// The only way out for a run's writes. Each is sent under the key's lock, or withheld because a cluster is
// observe-only, and either way it is recorded: for people in a write log, and for the key's next run as expectations.
//
// The write fence is `beforeSend`. infra/net/request-pool.ts calls it just before it writes the request's bytes, so a
// worker that has lost its lock sends no further write, however long the request waited for a connection.
import { isApiError, ServiceUnavailableError } from '../../infra/kube/errors.ts';
import type { ApiRequest, KubeObject, ServiceAnswer, Stored } from '../../infra/kube/types.ts';
import { fieldOf } from '../../infra/primitives/json.ts';
import { pause, type Signal, unlessAborted } from '../../infra/primitives/waiting.ts';
import { streamId, versionId } from '../model/catalog.ts';
import type { Fleet, Member } from '../model/cluster.ts';
import { displayKey, keyText } from '../model/key.ts';
import { passesFilter } from '../model/object-source.ts';
import { privatePaths } from '../model/projection.ts';
import type { Expectation, ShownCall, ShownEvent, ShownWrite, ShownWrites } from '../model/writes.ts';
import { resourceName } from '../sdk/admission-checks.ts';
import type { Log } from '../sdk/context.ts';
import { ClusterUnavailableError } from '../sdk/errors.ts';
import type { Kind } from '../sdk/kind.ts';
import { changedPaths, merged } from './json.ts';

const MIRROR_WAIT_MS = 2000;
const MAX_EXPECTED_DELETIONS = 100;
/** The watch event of any further apply just runs the key once more. */
const MAX_OWN_APPLIES = 50;
const MAX_LISTED_WRITES = 20;
const MAX_LISTED_FIELDS = 10;
const MAX_PATH_LENGTH = 120;
/** The length in JSON of the writes that one run lists. */
const MAX_LOG_LENGTH = 3000;
const REVIEW_GROUPS = ['authentication.k8s.io', 'authorization.k8s.io'];
const VERBS: Record<string, string> = { status: 'update the status of', event: 'record an Event about' };

export interface WriteRequest extends ApiRequest {
  /** The kind as the controller declared it. */
  type: Kind;
  /** What it does to the object, as a merge patch, where its body is none. */
  effect?: object;
  /** The controller's mirrors that may hold the object. */
  mirrors?: Kind[];
}

/** Sends a write. `current` is the object that the write was decided on, if there is one. */
export type Send = (request: WriteRequest, current?: Stored) => Promise<Stored>;

/** The answer to a write to a Service that is not sent. */
export const WITHHELD_ANSWER: Readonly<ServiceAnswer> = { status: 200, text: '{}' };

/** Makes a write to a Service by calling `send` with the write fence, or withholds it. */
export type SendCall = (
  write: ShownCall,
  send: (beforeSend: () => unknown) => Promise<ServiceAnswer>,
  signal: Signal,
) => Promise<ServiceAnswer>;

/** The key's lock, as a run's writes need it. */
interface WriteFence {
  readonly signal: Signal;
  /** Throws unless a write may start now. A lock that expires gives the milliseconds that it has left. */
  check(): number | void;
}

export class WriteSender {
  /** A change of the cluster's mode interrupts the run, so the mode is read once. */
  readonly dryRun: boolean;
  readonly all = new WriteLog();
  /** What was withheld because another cluster is observe-only, by that cluster's id. */
  readonly withheldFrom = new Map<string, WriteLog>();
  withheld = 0;
  /** The Events that were sent or withheld. */
  readonly events: ShownEvent[] = [];
  /** By stream, the newest version that was written. */
  private readonly newest = new Map<string, string>();
  private readonly deletions: Expectation[] = [];

  constructor(
    private readonly cluster: Member & { mirror: { meets(expected: Expectation[]): Promise<boolean> } },
    private readonly fleet: Fleet,
    private readonly lock: WriteFence,
    private readonly log: Log,
    /** False for another cluster whose registration this process may be behind on. */
    private readonly admitsWrites: (cluster: string) => Promise<boolean>,
  ) {
    this.dryRun = cluster.mode === 'observe';
  }

  /** What the mirror must show before the key's next run may trust it. */
  get expectations(): Expectation[] {
    return [...this.newest, ...this.deletions.slice(-MAX_EXPECTED_DELETIONS)];
  }

  /** Waits a while for the mirror to show the writes of earlier runs. If it does not, they are still expected. */
  async awaitMirror(earlier: Expectation[]): Promise<boolean> {
    const { cluster, lock } = this;
    const until = performance.now() + MIRROR_WAIT_MS;
    for (let wait = 1; performance.now() < until && !lock.signal.aborted; wait = Math.min(wait * 2, 50)) {
      await pause(wait);
      if (await cluster.mirror.meets(earlier).catch(() => false)) return true;
    }
    for (const expectation of earlier) this.expect(expectation);
    return false;
  }

  /** Writes to the run's own cluster. */
  async send(request: WriteRequest, current: Stored | undefined, signal: Signal): Promise<Stored> {
    const write = describeWrite(request, current);
    this.fence(signal);
    if (this.dryRun) {
      this.withhold(write);
      return simulatedResult(request, current);
    }
    // A stream whose filter an object is outside of, before and after, will never show the write. An object that was
    // not read may have been inside.
    const expect = (written: Stored, deletedKey?: string): void => {
      const version = fieldOf(written.metadata, 'resourceVersion');
      if (typeof version !== 'string' || version === '') return;
      for (const kind of request.mirrors ?? []) {
        const wasInside = current && (!current.metadata.resourceVersion || passesFilter(kind, current));
        if (!wasInside && !passesFilter(kind, written)) continue;
        this.expect([streamId(this.cluster, kind, request.namespace), version, deletedKey]);
      }
    };
    const expectGone = (read: Stored): void => expect(read, keyText(read.metadata));
    // An error's text goes to Redis, where dropped fields may not.
    const hideValues = request.type.dropped.length > 0;
    try {
      const result = await this.cluster.client.request(
        Object.assign({}, request, { signal, beforeSend: () => this.fence(signal), hideValues }),
      );
      // Neither a deletion nor the removal of the last finalizer answers with a version of its own.
      const removes =
        write.action === 'delete' ||
        (result.metadata?.deletionTimestamp &&
          !result.metadata.finalizers?.length &&
          current?.metadata.finalizers?.length);
      if (current && removes) expectGone(current);
      else expect(result);
      this.all.add(withGeneratedName(write, result));
      return result;
    } catch (error) {
      // The object has moved on from the version that was read, and a retry should wait to see how.
      if (current && isApiError(error, 404, 409) && !request.subresource) expectGone(current);
      throw error;
    }
  }

  /** Writes to another cluster. The write is withheld if either cluster is observe-only. */
  async sendTo(
    target: Member,
    request: WriteRequest,
    current: Stored | undefined,
    signal: Signal,
  ): Promise<Stored> {
    const described = describeWrite(request, current);
    const write = { ...described, cluster: target.ref.name };
    if (this.dryRun || target.mode === 'observe') {
      this.fence(signal);
      this.withhold({ ...write, withheld: true });
      if (!this.dryRun && !this.withheldFrom.has(target.id)) this.withheldFrom.set(target.id, new WriteLog());
      this.withheldFrom.get(target.id)?.add(described);
      return simulatedResult(request, current);
    }
    if (!(await unlessAborted(this.admitsWrites(target.id), signal))) {
      const message = `This worker has yet to learn the current registration of the cluster ${target.ref.name}`;
      throw new ClusterUnavailableError('Unusable', message);
    }
    const beforeSend = (): number | void => {
      const validMs = this.fence(signal);
      request.beforeSend?.();
      if (this.fleet.member(target.id)?.mode === 'active') return validMs;
      throw new ClusterUnavailableError('Paused', `The cluster ${target.ref.name} takes no writes now`);
    };
    const result = await target.client.request({ ...request, signal, beforeSend });
    this.all.add(withGeneratedName(write, result));
    return result;
  }

  /** Writes to a Service. The write is recorded if it may have landed, since no watch will tell. */
  async sendCall(...[write, send, signal]: Parameters<SendCall>): Promise<ServiceAnswer> {
    this.fence(signal);
    if (this.dryRun) {
      this.withhold(write);
      return WITHHELD_ANSWER;
    }
    let isSent = false;
    try {
      return await send(() => {
        this.fence(signal);
        isSent = true;
      });
    } catch (error) {
      if (error instanceof ServiceUnavailableError) isSent = error.reason === 'NoAnswer';
      throw error;
    } finally {
      if (isSent) this.all.add(write);
    }
  }

  async sendEvent(request: ApiRequest, event: ShownEvent): Promise<void> {
    const { cluster, lock } = this;
    const write: ShownWrite = { action: 'event', ...event.regarding };
    if (this.dryRun) {
      lock.check();
      this.withhold(write);
    } else {
      await cluster.client.request({ ...request, signal: lock.signal, beforeSend: () => lock.check() });
      this.all.add(write);
    }
    this.events.push(event);
  }

  /** Writes stop when the lock is lost or the function's `signal` aborts, whichever comes first. */
  private fence(signal: Signal): number | void {
    const validMs = this.lock.check();
    signal.throwIfAborted();
    return validMs;
  }

  private withhold(write: ShownWrite): void {
    const { action, kind, fields, request, cluster } = write;
    const where = cluster === undefined ? '' : ` in ${cluster}`;
    this.log.info(
      { fields, request },
      `would ${VERBS[action] ?? action} ${kind} ${displayKey(keyText(write))}${where}`,
    );
    this.withheld++;
    this.all.add(write);
  }

  private expect(expectation: Expectation): void {
    const [stream, version, deletedKey] = expectation;
    const known = this.newest.get(stream) ?? '';
    if (deletedKey) this.deletions.push(expectation);
    else if (version.length > known.length || (version.length === known.length && version > known)) {
      this.newest.set(stream, version);
    }
  }
}

/** Whether it only asks the API server a question, such as a SubjectAccessReview. */
export function isReview({ method, type }: WriteRequest): boolean {
  return method === 'POST' && REVIEW_GROUPS.includes(type.group);
}

export function actionOf(
  { method, subresource }: WriteRequest,
  current: Stored | undefined,
): Exclude<ShownWrite['action'], 'event' | 'call'> {
  if (method === 'DELETE' || subresource === 'eviction') return 'delete';
  if (!current) return 'create';
  return subresource === 'status' ? 'status' : 'update';
}

/** A name that the server is to generate is shown by its start. */
function nameOf({ name, body }: WriteRequest): string {
  const { metadata } = (body ?? {}) as Partial<KubeObject>;
  return name || metadata?.name || `${metadata?.generateName ?? ''}*`;
}

function withGeneratedName(write: ShownWrite, result: Stored): ShownWrite {
  return write.action === 'create' && result.metadata?.name
    ? { ...write, name: result.metadata.name }
    : write;
}

/** Answers a write that is not sent, as the server roughly would. A new object's uid is `planned`. */
export function simulatedResult(request: WriteRequest, before: Stored | undefined): Stored {
  if (actionOf(request, before) === 'delete') return before!;
  const after = merged(before, request.effect ?? request.body) as Stored;
  if (before) return after;
  const { namespace } = request;
  const added = {
    name: nameOf(request),
    ...(namespace && { namespace }),
    uid: 'planned',
    resourceVersion: '0',
  };
  return { ...after, metadata: { ...after.metadata, ...added } };
}

function describeWrite(request: WriteRequest, current: Stored | undefined): ShownWrite {
  const { type, namespace, effect } = request;
  const action = actionOf(request, current);
  const write: ShownWrite = { action, kind: type.kind, namespace, name: nameOf(request) };
  if (current && action !== 'delete') {
    const asked = effect ? { ...request, patchType: 'merge' as const, body: effect } : request;
    write.fields = changedPaths(asked, current, privatePaths(type));
  }
  return write;
}

function shortened(write: ShownWrite): ShownWrite {
  if (!write.fields) return write;
  const fields = write.fields.slice(0, MAX_LISTED_FIELDS).map((path) => path.slice(0, MAX_PATH_LENGTH));
  if (write.fields.length > MAX_LISTED_FIELDS)
    fields.push(`and ${write.fields.length - MAX_LISTED_FIELDS} more`);
  return { ...write, fields };
}

/** The writes of one run, at a size fit to store. */
class WriteLog {
  readonly shown: ShownWrites = { writes: [], moreWrites: 0 };
  /** Whether any write is other than a status or an Event, which only report. */
  changesObjects = false;
  private length = 0;

  get isEmpty(): boolean {
    return this.length === 0;
  }

  add(write: ShownWrite): void {
    this.changesObjects ||= write.action !== 'status' && write.action !== 'event';
    const listed = shortened(write);
    this.length += JSON.stringify(listed).length;
    if (this.shown.writes.length < MAX_LISTED_WRITES && this.length <= MAX_LOG_LENGTH)
      this.shown.writes.push(listed);
    else this.shown.moreWrites++;
  }
}

/** The writes of one run whose watch events would tell it nothing new, and so need not run it again. */
export class OwnWrites {
  private readonly own: string[] = [];
  private readonly applied: [kind: string, version: string][] = [];
  private readonly read = new Set<string>();

  /** An apply returns what it wrote. But a function that also read that kind may have seen the state before it. */
  get versions(): string[] {
    return this.own.concat(
      this.applied.filter(([kind]) => !this.read.has(kind)).map(([, version]) => version),
    );
  }

  /** Notes a write to the status or finalizers of the object being reconciled. */
  noteOwn(kind: Kind, result: Stored): void {
    this.own.push(versionId(kind, result));
  }

  noteApplied(kind: Kind, result: Stored): void {
    if (this.applied.length < MAX_OWN_APPLIES)
      this.applied.push([resourceName(kind), versionId(kind, result)]);
  }

  noteRead(kind: Kind): void {
    this.read.add(resourceName(kind));
  }
}
