// Calls a controller's function with its `ctx`. The function is cut off at its timeout or when the run is interrupted.
// However the call ends, the context's signal then aborts, so nothing that the function left running can write.
import { inspect } from 'node:util';
import type { RepairBackoff } from '../../infra/kube/repairs.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { fieldOf, isMapping } from '../../infra/primitives/json.ts';
import {
  Cancellation,
  onAbort,
  settlesWithin,
  type Signal,
  unlessAborted,
} from '../../infra/primitives/waiting.ts';
import type { FindingsChange } from '../model/findings.ts';
import { checkedKey } from '../model/key.ts';
import type { ObjectSource } from '../model/object-source.ts';
import type { KnownController } from '../model/outline.ts';
import { type Sample, sampleOf } from '../model/samples.ts';
import type { Context, Log, RemoteCluster, Result } from '../sdk/context.ts';
import { BusyError } from '../sdk/errors.ts';
import type { Metric } from '../sdk/metrics.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import { clientOf } from './client.ts';
import type { WholeReads } from './dropped-fields.ts';
import type { KubeEvent } from './events.ts';
import { prepareFindings } from './findings.ts';
import { createReader, readPodLog, resolveKind, tapped } from './reader.ts';
import { type RemoteCaller, remoteClusters } from './remote.ts';
import { type LeaseStore, RunResources } from './run-resources.ts';
import type { SecretValues } from './secrets.ts';
import type { OwnWrites, SendCall } from './sender.ts';
import { serviceClients } from './service.ts';
import { createWriter, type WriteScope } from './writer.ts';

const DEFAULT_TIMEOUT_MS = 600_000;
/** How long an aborted function may take to wind down before its key is released. */
const WIND_DOWN_MS = 1000;
const RESULT_FIELDS = ['status', 'conditions', 'requeueAfter', 'prune'] satisfies (keyof Result)[];
const ENDED = new Error('The reconcile has ended: await every write before returning');

/** What a worker or a plan provides for one run of one key. */
export interface RunRequest extends RemoteCaller {
  /** Every controller of the installation, by name. */
  controllers: ReadonlyMap<string, KnownController>;
  mirror: ObjectSource;
  live(signal: Signal): ObjectSource;
  sendCall: SendCall;
  leaseStore: LeaseStore;
  /** Aborts when the run may no longer write. */
  signal: Signal;
  log: Log;
  dryRun: boolean;
  /** No write is sent, although the function is told that this is no dry run. */
  isSimulated?: boolean;
  /** Absent in a plan, which publishes no findings. */
  publishedVersion?: Context['publishedVersion'];
  /** Whether workers with another version of the controller are at work too. Every key runs again once that is over. */
  isRollingOut?(): Promise<boolean>;
  /** Absent where nothing is counted. */
  record?: ((metric: Metric, sample: Sample) => void) | undefined;
  /** Failures in a row so far. */
  failures: number;
  /** The key's backoff has run out, as opposed to being cut short. */
  isRetry?: boolean;
  /** Absent where no write is sent. */
  repairs?: RepairBackoff | undefined;
}

/** What a run has seen and asked for. The context fills it in as the function goes. */
export interface RunState {
  secrets: SecretValues;
  wholeReads: WholeReads;
  ownWrites: OwnWrites;
  /** The leases that the key now queues for. */
  waits: Set<string>;
  events: KubeEvent[];
  findings?: FindingsChange;
  enqueue: [controller: string, key: string][];
  requeueAfter?: number | undefined;
}

/** The object that a run reconciles. A keyed controller has none. */
interface RunSubject {
  owner: Stored;
  setStatus(progress: Parameters<Context['setStatus']>[0], signal: Signal): Promise<void>;
}

export class TimeoutError extends Error {
  override readonly name = 'TimeoutError';
}

export async function callFunction(
  request: RunRequest,
  state: RunState,
  subject: RunSubject | undefined,
  fn: (ctx: Context) => unknown,
): Promise<Result<{ status: object }>> {
  request.signal.throwIfAborted();
  const signal = new Cancellation();
  const stopListening = onAbort(request.signal, (reason) => signal.abort(reason));
  const timeout = request.controller.timeout ?? DEFAULT_TIMEOUT_MS;
  const timer = setTimeout(
    () => signal.abort(new TimeoutError(`timed out after ${timeout / 1000} s`)),
    timeout,
  );
  const { controller, log } = request;
  const resources = new RunResources({
    leaseStore: request.leaseStore,
    controller,
    log,
    signal,
    waits: state.waits,
  });
  const running = (async () => {
    try {
      return await fn(contextOf(request, state, subject, signal, resources));
    } catch (error) {
      // If one lease of a `Promise.all` is busy, the work under the other leases must still finish.
      if (error instanceof BusyError) await resources.idle();
      throw error;
    }
  })();
  try {
    const result = resultOf(await unlessAborted(running, signal), subject?.owner);
    const { requeueAfter } = result;
    const isTime =
      typeof requeueAfter === 'number' && requeueAfter >= 0 && requeueAfter <= Number.MAX_SAFE_INTEGER;
    if (requeueAfter !== undefined && !isTime) {
      throw new TypeError(`requeueAfter must be milliseconds, not ${inspect(requeueAfter)}`);
    }
    state.requeueAfter = requeueAfter;
    return result;
  } catch (error) {
    signal.abort(error);
    await settlesWithin(running, WIND_DOWN_MS);
    throw error;
  } finally {
    clearTimeout(timer);
    stopListening();
    signal.abort(ENDED);
    await resources.close();
  }
}

/** A function of one expression may return an object that it wrote. Of that, only its own object's status counts. */
function resultOf(returned: unknown, owner: Stored | undefined): Result<{ status: object }> {
  if (!isMapping(returned)) return {};
  if ('apiVersion' in returned) {
    return owner && fieldOf(returned.metadata, 'uid') === owner.metadata.uid
      ? { status: returned.status as object }
      : {};
  }
  checkOptions('The result of a reconcile', returned, RESULT_FIELDS);
  return returned.requeueAfter === null ? { ...returned, requeueAfter: undefined } : returned;
}

function contextOf(
  request: RunRequest,
  state: RunState,
  subject: RunSubject | undefined,
  signal: Cancellation,
  resources: RunResources,
): Context {
  const { controller, cluster, log } = request;
  const { wholeReads, ownWrites, secrets } = state;
  const owner = subject?.owner;
  const live = secrets.reading(request.live(signal));
  const scope: WriteScope = {
    controller,
    cluster,
    mirror: request.mirror,
    live,
    defaultNamespace: request.key.namespace,
    send: (write, current) => request.send(write, current, signal),
    owner,
    applyDigests: request.applyDigests,
    secrets,
    wholeReads,
    ownWrites,
    resolved: [],
  };
  const reader = createReader({
    controller,
    cluster,
    mirror: scope.mirror,
    live: tapped(live, (kind, object) => wholeReads.note(kind, object)),
    defaultNamespace: scope.defaultNamespace,
    onRead: (kind) => ownWrites.noteRead(kind),
    resolved: scope.resolved,
  });
  const writer = createWriter(scope);
  const { lease, isLeaseHeld, share, shared, exec, tempDir } = resources.methods();
  let clusters: RemoteCluster[] | undefined;
  let service: Context['service'] | undefined;
  // The members are named one by one, since V8 is several times slower at joining objects.
  return withSignal({
    [SIGNAL]: signal,
    cluster: reader.cluster,
    namespaces: reader.namespaces,
    get: reader.get,
    list: reader.list,
    find: reader.find,
    apply: writer.apply,
    create: writer.create,
    patch: writer.patch,
    delete: writer.delete,
    scale: writer.scale,
    evict: writer.evict,
    resolveKind: ((name) => resolveKind(scope, name)) as Context['resolveKind'],
    client: (api) => clientOf(api, scope, signal, request.isSimulated ?? request.dryRun),
    lease,
    isLeaseHeld,
    share,
    shared,
    exec,
    tempDir,
    async setStatus(report) {
      signal.throwIfAborted();
      if (!subject) throw new TypeError('A keyed controller has no object whose status it could set');
      checkOptions('setStatus', report, ['status', 'conditions']);
      await subject.setStatus(report, signal);
    },
    podLog: (pod, options) => readPodLog(scope, signal, pod, options),
    service: (options) => (service ??= serviceClients(scope, request.sendCall, signal))(options),
    log,
    dryRun: request.dryRun,
    closedNetworks: cluster.closedNetworks,
    clusters: () => [...(clusters ??= remoteClusters(request, signal, secrets))],
    event({ regarding = owner, ...event }) {
      if (regarding) state.events.push({ ...event, message: String(event.message), regarding });
      else log.warn(`the Event ${event.reason} is about nothing: a keyed controller must give \`regarding\``);
    },
    publishFindings(publication) {
      signal.throwIfAborted();
      state.findings = prepareFindings(request, publication);
    },
    publishedVersion: async () => request.publishedVersion?.(),
    record: controller.metrics ? recorderOf(request) : refuseUnlisted,
    enqueue(name, key) {
      const target = request.controllers.get(name);
      if (!target)
        throw new TypeError(`Cannot enqueue for "${name}": the installation has no such controller`);
      const text = checkedKey(target, cluster, key);
      if (text) state.enqueue.push([name, text]);
    },
  });
}

/** A sample is checked even where it is not counted, so that a test or a plan finds the mistake. */
function recorderOf({ controller, record }: RunRequest): Context['record'] {
  return (metric: Metric, value, labels) => {
    if (!controller.metrics!.includes(metric)) refuseUnlisted(metric);
    if (metric.type === 'gauge')
      throw new TypeError(`Cannot record ${metric.name}: a gauge has only its \`samples\``);
    const sample = sampleOf(metric, value, labels);
    record?.(metric, sample);
  };
}

function refuseUnlisted(metric: Metric): never {
  throw new TypeError(`Cannot record ${metric?.name}: add it to the controller's \`metrics\``);
}

const SIGNAL = Symbol('signal');
/** All contexts share this getter. V8 would put a new one in the old generation, where it keeps its whole run alive. */
const SIGNAL_PROPERTY = {
  enumerable: true,
  configurable: true,
  get(this: { [SIGNAL]: Cancellation }): AbortSignal {
    return this[SIGNAL].toAbortSignal();
  },
};

/** Adds `ctx.signal`, which is made on first use. It is an own property, so that `{ ...ctx }` has it. */
function withSignal(ctx: Omit<Context, 'signal'> & { [SIGNAL]: Cancellation }): Context {
  return Object.defineProperty(ctx, 'signal', SIGNAL_PROPERTY) as typeof ctx & Context;
}
