// `ctx.clusters()`: a run's calls to the other clusters that it is granted. They use the same reader and writer as its
// own cluster, but always read from the API server. The grant and the target's mode are checked again at each call,
// since a run can outlast either. A cluster that hangs costs the run its timeout once, and no more.
import { isApiError, LoginError } from '../../infra/kube/errors.ts';
import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import { Cancellation, onAbort, type Signal } from '../../infra/primitives/waiting.ts';
import { messageOf } from '../../infra/telemetry/message.ts';
import type { Fleet, Member, Registration } from '../model/cluster.ts';
import { type Caller, grantedClusters, grantOf } from '../model/grants.ts';
import type { RemoteCluster } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, kindId, remoteKinds } from '../sdk/declarations.ts';
import { ClusterUnavailableError, NotSyncedError } from '../sdk/errors.ts';
import type { Kind } from '../sdk/kind.ts';
import type { ApplyDigests } from './apply-digests.ts';
import { WholeReads } from './dropped-fields.ts';
import { createReader, liveSource, tapped } from './reader.ts';
import type { SecretValues } from './secrets.ts';
import type { WriteRequest } from './sender.ts';
import { createWriter, isOf } from './writer.ts';

const DEFAULT_TIMEOUT_MS = 10_000;

/** What a run needs to reach other clusters. */
export interface RemoteCaller extends Caller {
  fleet: Fleet;
  applyDigests: ApplyDigests;
  /** Sends a write to the run's own cluster, or to `target`, unless `signal` has aborted. */
  send: (
    request: WriteRequest,
    current: Stored | undefined,
    signal: Signal,
    target?: Member,
  ) => Promise<Stored>;
}

type RemoteCalls = Pick<RemoteCluster, 'get' | 'list' | 'apply' | 'create' | 'patch' | 'delete'>;

/** The clusters that a run is granted. Their calls end when `signal` aborts. */
export function remoteClusters(caller: RemoteCaller, signal: Signal, secrets: SecretValues): RemoteCluster[] {
  const { controller, fleet } = caller;
  if (!controller.remote) {
    throw new TypeError(`${controller.name} asks for other clusters without declaring \`remote\``);
  }
  const unready = fleet.unready();
  if (unready) throw new NotSyncedError(`The fleet's clusters are not known: ${unready}`);
  const acting = remoteController(controller);

  function open({ ref, member, ...registration }: Registration): RemoteCluster {
    const { labels, mode, namespaces } = member ?? registration;
    const info = { name: ref.name, tenant: ref.tenant, labels: { ...labels }, mode, namespaces };
    if (member) return { ...info, problem: undefined, ...callsTo(member, caller, acting, signal, secrets) };
    const { problem = 'its registration is not ready' } = registration;
    const message = `The cluster ${ref.name} cannot be used: ${problem}`;
    const fail = (): Promise<never> => Promise.reject(new ClusterUnavailableError('Unusable', message));
    return { ...info, problem, get: fail, list: fail, apply: fail, create: fail, patch: fail, delete: fail };
  }
  return grantedClusters(fleet, caller).map(open);
}

/** The controller as it acts in another cluster, where it owns nothing. */
function remoteController(controller: Controller): Controller {
  const { name, remote } = controller;
  const { reads = [], writes, permissions } = remote!;
  // The fields that it drops in its own cluster must stay out of the errors and digests of these writes too.
  const local = remoteKinds(controller).flatMap((kind) => declaredKind(controller, kind) ?? []);
  const dropping = local.map((kind) => ({ ...kind, adopts: false, prunes: false }));
  return { name, watches: [], reads: [...reads, ...dropping], writes, permissions, reconcile() {} };
}

function callsTo(
  target: Member,
  caller: RemoteCaller,
  acting: Controller,
  runSignal: Signal,
  secrets: SecretValues,
): RemoteCalls {
  const { controller, fleet, applyDigests } = caller;
  const { timeout = DEFAULT_TIMEOUT_MS, writes } = controller.remote!;
  const { name } = target.ref;
  const allows = grantOf(fleet, caller);
  /** The objects that are known to be in the target, and so can own something there. */
  const uids = new Set<string>();
  let timedOut: ClusterUnavailableError | undefined;

  function seen<T extends Stored | undefined>(object: T): T {
    for (const { uid } of object ? [object.metadata, ...(object.metadata.ownerReferences ?? [])] : [])
      uids.add(uid);
    return object;
  }

  function current(): Member {
    const member = fleet.member(target.id);
    if (member && allows(member)) return member;
    throw new ClusterUnavailableError('Unusable', `The cluster ${name} is no longer registered`);
  }

  /** Makes one call. `onProgress` gives it the whole timeout again, as for the next page of a list. */
  async function call<T>(work: (signal: Signal, onProgress: () => void) => Promise<T>): Promise<T> {
    runSignal.throwIfAborted();
    if (timedOut) throw timedOut;
    const signal = new Cancellation();
    const timer = setTimeout(() => {
      const message = `The cluster ${name} did not answer within ${timeout / 1000} s`;
      signal.abort((timedOut ??= new ClusterUnavailableError('Unreachable', message)));
    }, timeout);
    const stopListening = onAbort(runSignal, (reason) => signal.abort(reason));
    try {
      return await work(signal, () => timer.refresh());
    } catch (cause) {
      signal.throwIfAborted();
      if (isApiError(cause) || cause instanceof ClusterUnavailableError || cause instanceof TypeError)
        throw cause;
      const summary = `The cluster ${name} cannot be reached`;
      // A message and its causes may reach a tenant, who must not read what the operator's credential plugin printed.
      throw cause instanceof LoginError
        ? new ClusterUnavailableError('Unreachable', `${summary}: its login failed`)
        : new ClusterUnavailableError('Unreachable', `${summary}: ${messageOf(cause)}`, { cause });
    } finally {
      clearTimeout(timer);
      stopListening();
    }
  }

  const live = secrets.reading({
    get: (kind, key) => call((signal) => liveSource(current(), signal).get(kind, key)).then(seen),
    list: async (query) =>
      (await call((signal, onPage) => liveSource(current(), signal, onPage).list(query))).map(seen),
  });

  async function send(request: WriteRequest, before?: Stored): Promise<Stored> {
    const { type, namespace, query, method } = request;
    const beforeSend = (): void => {
      const { mode, namespaces } = current();
      if (mode === 'paused') throw new ClusterUnavailableError('Paused', `The cluster ${name} is paused`);
      // Others may share that API server, and a cluster-scoped object would reach into their namespaces.
      if (namespaces && !(namespace && namespaces.includes(namespace))) {
        throw new TypeError(`The cluster ${name} is confined to other namespaces than this ${type.kind}'s`);
      }
    };
    beforeSend();
    const owners = ((request.effect ?? request.body) as Partial<KubeObject>).metadata?.ownerReferences ?? [];
    const stranger = owners.find(({ uid }) => !uids.has(uid));
    if (stranger) {
      throw new TypeError(
        `${stranger.kind} ${stranger.name} cannot own an object in the cluster ${name}: read the owner there first, or leave out ownerReferences`,
      );
    }
    // Clusters differ in their CRDs, and a field that one dropped in silence would change the object's meaning.
    const strict = method === 'DELETE' ? query : { fieldValidation: 'Strict', ...query };
    const hideValues = type.dropped.length > 0;
    const checked = { ...request, query: strict, beforeSend, hideValues };
    return seen(await call((signal) => caller.send(checked, before, signal, current())));
  }

  const wholeReads = new WholeReads();
  const whole = tapped(live, (kind, object) => wholeReads.note(kind, object));
  const scope = { controller: acting, cluster: target, mirror: whole, live: whole };
  const reader = createReader(scope);
  const writer = createWriter({ ...scope, send, applyDigests, secrets, wholeReads });

  function readable<K extends Kind>(kind: K): K {
    if (remoteKinds(controller).some((declared) => kindId(declared) === kindId(kind))) return kind;
    throw new TypeError(
      `${controller.name} reads ${kind.kind} in another cluster: add it to \`remote.reads\``,
    );
  }

  function writable<T extends KubeObject>(object: T): T {
    // The writer says what is wrong with an object that has no kind.
    if (!object?.kind || writes?.some((kind) => isOf(kind, object))) return object;
    throw new TypeError(
      `${controller.name} writes ${object.kind} in another cluster: add it to \`remote.writes\``,
    );
  }

  return {
    get: async (kind, ...rest) => reader.get(readable(kind), ...rest),
    list: async (kind, options) => reader.list(readable(kind), options),
    apply: async (desired, ...rest) => writer.apply(writable(desired), ...rest),
    create: async (desired, ...rest) => writer.create(writable(desired), ...rest),
    patch: async (object, ...rest) => writer.patch(writable(object), ...rest),
    delete: async (object, ...rest) => writer.delete(writable(object), ...rest),
  };
}
