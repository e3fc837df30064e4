import type { KubeObject, Stored } from '../../infra/kube/types.ts';
import type { Fleet, Member, Registration } from '../model/cluster.ts';
import { type Caller, grantedClusters, grantOf } from '../model/grants.ts';
import type { RemoteCluster } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, kindId, remoteKinds } from '../sdk/declarations.ts';
import { ClusterUnavailableError, NotSyncedError } from '../sdk/errors.ts';
import type { Kind } from '../sdk/kind.ts';
import { Link } from './link.ts';
import { WholeReads } from './merge-patch.ts';
import { liveSource, tapped } from './object-sources.ts';
import { createReader } from './reader.ts';
import type { SecretValues } from './secrets.ts';
import { createWriter, type Send, type WriterSetup } from './writer.ts';

const DEFAULT_TIMEOUT_MS = 10_000;

/** What a run needs to reach other clusters. */
export interface Reach extends Caller, Pick<WriterSetup, 'receipts'> {
  fleet: Fleet;
  /** Sends under the run's lock, or shows the write if either cluster is observe-only. */
  sendTo(target: Member, signal: AbortSignal): Send;
}

type Calls = Pick<RemoteCluster, 'get' | 'list' | 'apply' | 'create' | 'patch' | 'delete'>;

/** The controller as it acts in another cluster: it owns nothing there. */
function visitorOf({ controller }: Reach): Controller {
  const { reads = [], writes, permissions } = controller.remote!;
  // What it keeps out of Redis in its own cluster must stay out of the errors and digests of these writes too.
  const local = remoteKinds(controller).flatMap((kind) => declaredKind(controller, kind) ?? []);
  const dropping = local.map((kind) => ({ ...kind, adopts: false }));
  return {
    name: controller.name,
    watches: [],
    reads: [...reads, ...dropping],
    writes,
    permissions,
    reconcile() {},
  };
}

function callsTo(
  reach: Reach,
  target: Member,
  visitor: Controller,
  link: Link,
  secrets: SecretValues,
): Calls {
  const { controller, fleet } = reach;
  const { name } = target.ref;
  const allows = grantOf(fleet, reach);
  /** The objects that are known to be in the target, and so can own something there. */
  const uids = new Set<string>();

  function seen<T extends Stored | undefined>(object: T): T {
    for (const { uid } of object ? [object.metadata, ...(object.metadata.ownerReferences ?? [])] : [])
      uids.add(uid);
    return object;
  }

  /** A run can outlast a registration, a grant or a mode. */
  function current(): Member {
    const member = fleet.member(target.id);
    if (member && allows(member)) return member;
    throw new ClusterUnavailableError('Unusable', `The cluster ${name} is no longer registered`);
  }

  const live = secrets.reading({
    get: (kind, key) => link.call((signal) => liveSource(current(), signal).get(kind, key)).then(seen),
    async list(query) {
      return (await link.call((signal, onPage) => liveSource(current(), signal, onPage).list(query))).map(
        seen,
      );
    },
  });

  const send = secrets.sending(async (request, before) => {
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
    const owners = (request.body as Partial<KubeObject>).metadata?.ownerReferences ?? [];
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
    return seen(await link.call((signal) => reach.sendTo(current(), signal)(checked, before)));
  });

  const wholeReads = new WholeReads();
  const whole = tapped(live, (kind, object) => wholeReads.note(kind, object));
  const setup = { controller: visitor, cluster: target, mirror: whole, live: whole };
  const reader = createReader(setup);
  const writer = createWriter({
    ...setup,
    send,
    owner: undefined,
    receipts: reach.receipts,
    wholeReads,
    onApplied() {},
  });

  function readable<K extends Kind>(kind: K): K {
    if (remoteKinds(controller).some((declared) => kindId(declared) === kindId(kind))) return kind;
    throw new TypeError(
      `${controller.name} reads ${kind.kind} in another cluster: add it to \`remote.reads\``,
    );
  }

  function writable<T extends KubeObject>(object: T): T {
    const isOf = ({ kind, apiVersion }: Kind): boolean =>
      kind === object.kind && apiVersion === object.apiVersion;
    // The writer says what is wrong with an object that has no kind.
    if (!object?.kind || controller.remote!.writes?.some(isOf)) return object;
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

function refusals(name: string, problem: string): Calls {
  const refuse = (): Promise<never> =>
    Promise.reject(new ClusterUnavailableError('Unusable', `The cluster ${name} cannot be used: ${problem}`));
  return { get: refuse, list: refuse, apply: refuse, create: refuse, patch: refuse, delete: refuse };
}

/** The clusters that a run is granted. Their calls end when `signal` aborts. */
export function remoteClusters(reach: Reach, signal: AbortSignal, secrets: SecretValues): RemoteCluster[] {
  const { controller, fleet } = reach;
  if (!controller.remote) {
    throw new TypeError(`${controller.name} asks for other clusters without declaring \`remote\``);
  }
  const unready = fleet.unready();
  if (unready) throw new NotSyncedError(`The fleet's clusters are not known: ${unready}`);

  const { timeout = DEFAULT_TIMEOUT_MS } = controller.remote;
  const visitor = visitorOf(reach);
  const inFlight = new Set<AbortController>();
  signal.addEventListener('abort', () => inFlight.forEach((call) => call.abort(signal.reason)));

  function open({ ref, member, ...registration }: Registration): RemoteCluster {
    const { labels, mode, namespaces } = member ?? registration;
    const info = { name: ref.name, tenant: ref.tenant, labels: { ...labels }, mode, namespaces };
    if (!member) {
      const { problem = 'its registration is not ready' } = registration;
      return { ...info, problem, ...refusals(ref.name, problem) };
    }
    const link = new Link(ref.name, timeout, signal, inFlight);
    return { ...info, problem: undefined, ...callsTo(reach, member, visitor, link, secrets) };
  }
  return grantedClusters(fleet, reach).map(open);
}
