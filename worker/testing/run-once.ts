// Runs a controller as a plain function over given objects, with no server. It is the run that a worker makes, so it
// refuses and skips the same writes, and adds the same finalizer, owner references and status.
import { ServiceUnavailableError } from '../../infra/kube/errors.ts';
import type { KubeClient, KubeObject, Stored } from '../../infra/kube/types.ts';
import { memberOf, SimpleFleet } from '../fleet/members.ts';
import { parseKey } from '../model/key.ts';
import { type KnownController, outlineOf } from '../model/outline.ts';
import { ApplyDigests } from '../reconcile/apply-digests.ts';
import { reconcile } from '../reconcile/reconcile.ts';
import { localLeaseStore } from '../reconcile/run-resources.ts';
import { actionOf } from '../reconcile/sender.ts';
import * as builtIn from '../sdk/builtin.ts';
import type { EventInput } from '../sdk/context.ts';
import type { Controller, KeyedController, ObjectController } from '../sdk/controller.ts';
import { liveKinds, mirroredKinds, wholeKind } from '../sdk/declarations.ts';
import { checkDefinition } from '../sdk/define-controller.ts';
import type { Kind, ObjectKey } from '../sdk/kind.ts';
import { isResource } from '../sdk/resource.ts';
import type { ServiceResponse } from '../sdk/service.ts';
import { checkOptions } from '../sdk/unknown-option.ts';
import { GivenObjects } from './given-objects.ts';

/** The common built-in kinds that have no status subresource. */
const WITHOUT_STATUS = /^(?:ConfigMap|Secret|ServiceAccount|(?:Cluster)?Role(?:Binding)?)$/;

/** Answers a request of `ctx.service`. The names of the headers are in lower case. */
export type ServiceStandIn = (request: {
  method: string;
  path: string;
  headers: Record<string, string>;
  body: string;
}) => ServiceResponse | Promise<ServiceResponse>;

/** What a run finds in its cluster. */
export interface RunOnceOptions {
  /** The other objects. Give the `objects` of one run to go on from it. */
  objects?: readonly KubeObject[];
  /** The kinds that `ctx.resolveKind` and `ctx.client` find, beyond the built-in and the declared ones. */
  kinds?: readonly Kind[];
  /** The namespaces that Longshore is confined to. Default: all. */
  namespaces?: readonly string[];
  /** What answers for each Service, by its name. Any other has no endpoints. */
  services?: Record<string, ServiceStandIn>;
}

/** A write that a run would make. An eviction is a deletion. */
export interface SimulatedWrite {
  action: 'create' | 'update' | 'status' | 'delete' | 'call';
  /** As the write leaves it, or as it was before a deletion. For a call, it only names the Service. */
  object: Stored;
  /** Of a call, the method and the path without its query. */
  request?: string;
}

/** What one run would do. */
export interface SimulatedRun<T extends KubeObject = KubeObject> {
  /** In order, with those to the status and the finalizer. */
  writes: SimulatedWrite[];
  /** The reconciled object afterwards. Undefined if it is gone, and for a keyed controller. */
  object: Stored<T> | undefined;
  /** Every object afterwards. */
  objects: Stored[];
  events: EventInput[];
  enqueued: { controller: string; key: ObjectKey }[];
  requeueAfter: number | undefined;
}

/**
 * Runs a controller once, for an object or for a key. It rejects with what the run throws. A keyed controller's key is
 * by default that of a schedule without `map`.
 */
export function runOnce<T extends KubeObject>(
  controller: ObjectController<T>,
  subject: NoInfer<T> | ObjectKey,
  options?: RunOnceOptions,
): Promise<SimulatedRun<T>>;
export function runOnce(
  controller: KeyedController,
  key?: ObjectKey,
  options?: RunOnceOptions,
): Promise<SimulatedRun>;
export async function runOnce(
  controller: Controller,
  subject: KubeObject | ObjectKey = { name: controller.name },
  options: RunOnceOptions = {},
): Promise<SimulatedRun> {
  checkDefinition(controller);
  checkOptions('runOnce', options, ['objects', 'kinds', 'namespaces', 'services']);
  const kinds = [
    ...mirroredKinds(controller),
    ...liveKinds(controller),
    ...(options.kinds ?? []),
    ...Object.values(builtIn),
  ];
  const isObject = 'metadata' in subject;
  const objects = [...(options.objects ?? []), ...(isObject ? [subject] : [])];
  const given = new GivenObjects(
    objects.map((object) => inDefaultNamespace(object, kinds)),
    kinds,
  );
  const { name, namespace = controller.for?.namespaced ? 'default' : undefined } = isObject
    ? subject.metadata
    : subject;
  const key = namespace ? { name, namespace } : { name };
  const cluster = memberOf({
    name: 'test',
    client: clientWithoutServer(kinds, options.services),
    namespaces: options.namespaces,
  });
  const writes: SimulatedWrite[] = [];
  const quiet = (): void => {};
  const outcome = await reconcile({
    controller,
    controllers: new AnyController([[controller.name, { ...outlineOf(controller), enabled: true }]]),
    cluster,
    fleet: new SimpleFleet(cluster, []),
    key,
    mirror: given.mirror,
    live: () => given.live,
    async send(request, current) {
      const object = given.write(request, current);
      writes.push({ action: actionOf(request, current), object: structuredClone(object) });
      return object;
    },
    async sendCall({ action, request, namespace, name }, send) {
      const answer = await send(() => {});
      writes.push({
        action,
        request,
        object: builtIn.Service.of({ metadata: { namespace, name } }) as Stored,
      });
      return answer;
    },
    leaseStore: localLeaseStore(),
    applyDigests: new ApplyDigests(),
    signal: new AbortController().signal,
    log: { debug: quiet, info: quiet, warn: quiet, error: quiet },
    dryRun: false,
    isSimulated: true,
    failures: 0,
  });
  if (outcome.result !== 'success') throw outcome.error;
  const own = controller.for && wholeKind(controller.for);
  return {
    writes,
    object: own && (await given.live.get(own, key)),
    objects: given.all,
    events: outcome.events,
    enqueued: outcome.enqueue.map(([target, text]) => ({ controller: target, key: parseKey(text) })),
    requeueAfter: outcome.requeueAfter,
  };
}

/** A test has only the one controller, so any other that it enqueues for is taken to exist. */
class AnyController extends Map<string, KnownController> {
  override get(name: string): KnownController {
    return super.get(name) ?? { name, enabled: true };
  }
}

function inDefaultNamespace(object: KubeObject, kinds: Kind[]): KubeObject {
  const kind = kinds.find(({ apiVersion, kind }) => apiVersion === object.apiVersion && kind === object.kind);
  return kind?.namespaced ? { ...object, metadata: { namespace: 'default', ...object.metadata } } : object;
}

/** Answers what a run asks of discovery, and refuses what only a server knows. */
function clientWithoutServer(kinds: Kind[], services: RunOnceOptions['services'] = {}): KubeClient {
  const refuse = (): Promise<never> =>
    Promise.reject(
      new TypeError('A log, a review or a read by ctx.client needs an API server: use startSandbox'),
    );
  const client: Pick<
    KubeClient,
    'name' | 'identity' | 'serves' | 'discover' | 'request' | 'read' | 'connectService'
  > = {
    name: 'test',
    identity: '',
    serves: async (type: Kind) => (isResource(type) ? type.standardStatus : !WITHOUT_STATUS.test(type.kind)),
    async discover(wanted) {
      const isWanted = (type: Kind): boolean =>
        !type.subresource &&
        Object.entries(wanted).every(([field, value]) => Reflect.get(type, field) === value);
      return kinds.find(isWanted);
    },
    request: refuse,
    read: refuse,
    connectService: async ({ name }) => ({
      async request({ method, path, headers, body = '' }) {
        if (Object.hasOwn(services, name))
          return services[name]!({ method, path, headers, body: String(body) });
        throw new ServiceUnavailableError('NoEndpoints', `The Service ${name} is not in runOnce's services`);
      },
    }),
  };
  return client as KubeClient;
}
