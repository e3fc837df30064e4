// Which Pods answer a port of a Service, and on which port of their own. It reads the Service and its Pods, and not its
// EndpointSlices, which can name any Pod of any namespace.
import { randomInt } from 'node:crypto';
import type { Signal } from '../primitives/waiting.ts';
import { isApiError, ServiceUnavailableError } from './errors.ts';
import type { models, WireObject } from './models.ts';
import type { KubeClient, ResourceType, ServiceTarget } from './types.ts';

type Pod = WireObject<models.V1Pod>;
type Service = WireObject<models.V1Service>;

const CORE = { group: '', version: 'v1', namespaced: true };
export const PODS: ResourceType = { ...CORE, kind: 'Pod', plural: 'pods' };
const SERVICES: ResourceType = { ...CORE, kind: 'Service', plural: 'services' };
/** More Pods than this are not worth trying, nor listing. */
const MAX_ENDPOINTS = 5;
const PAGE_SIZE = 50;

export interface Endpoint {
  pod: string;
  port: number;
}

/** At least one. They are in random order, so that a Pod that is ready and broken does not get every run. */
export async function findEndpoints(
  client: KubeClient,
  { namespace, name, port }: ServiceTarget,
  signal: Signal,
): Promise<Endpoint[]> {
  const none = (why: string): Error =>
    new ServiceUnavailableError('NoEndpoints', `The Service ${namespace}/${name} ${why}`);
  const { spec } = await client
    .request<Service>({ method: 'GET', type: SERVICES, namespace, name, signal })
    .catch((error: unknown) =>
      Promise.reject(isApiError(error, 404) ? none('does not exist') : (error as Error)),
    );
  const selector = Object.entries(spec?.selector ?? {});
  if (spec?.type === 'ExternalName' || selector.length === 0) throw none('selects no Pods');
  const served = spec?.ports?.find(
    (each) => each.protocol === 'TCP' && [each.port, each.name].includes(port),
  );
  if (!served) throw none(`has no TCP port ${port}`);

  const [ready, unready]: [Endpoint[], Endpoint[]] = [[], []];
  const labelSelector = selector.map(([label, value]) => `${label}=${value}`).join();
  const running = { type: PODS, namespace, labelSelector, fieldSelector: 'status.phase=Running', signal };
  let lacksPort = false;
  for await (const { items } of client.list(running, PAGE_SIZE)) {
    for (const pod of items as Pod[]) {
      const isReady = pod.status?.conditions?.some(
        ({ type, status }) => type === 'Ready' && status === 'True',
      );
      if (pod.metadata.deletionTimestamp || !(isReady || spec?.publishNotReadyAddresses)) continue;
      const own = portOf(pod, served.targetPort ?? served.port);
      const among = isReady ? ready : unready;
      if (own) among.splice(randomInt(among.length + 1), 0, { pod: pod.metadata.name, port: own });
      else lacksPort = true;
    }
    if (ready.length >= MAX_ENDPOINTS) break;
    // The server decides how many pages there are.
    unready.splice(MAX_ENDPOINTS);
  }
  if (ready.length + unready.length > 0) return [...ready, ...unready].slice(0, MAX_ENDPOINTS);
  throw none(`has no ready Pod${lacksPort ? ` with a port named ${served.targetPort}` : ''}`);
}

function portOf({ spec }: Pod, target: number | string): number | undefined {
  if (typeof target === 'number') return target;
  const sidecars = spec?.initContainers?.filter(({ restartPolicy }) => restartPolicy === 'Always') ?? [];
  return [...(spec?.containers ?? []), ...sidecars]
    .flatMap(({ ports }) => ports ?? [])
    .find(({ name, protocol }) => name === target && protocol === 'TCP')?.containerPort;
}
