// Stands in for the scheduler, a storage provisioner and the kubelets, for tests of stateful workloads. Each Pod gets a
// Node named after it and a loopback address of its own. What a Pod runs is up to the caller.
import { setTimeout as delay } from 'node:timers/promises';
import { Node, PersistentVolumeClaim, Pod } from 'longshore';
import { type LocalAddress, startKubeletEndpoint } from '../../worker/testing/node.ts';
import type { Admin } from './admin.ts';

/** The default class, which allows expansion. */
export const STORAGE_CLASS = 'expandable';

export interface Placement {
  /** No other Pod has had it. */
  ip: string;
  /** The Pod's claims, by the names of its volumes. A claim's uid identifies its data. */
  claims: Record<string, any>;
}

export interface PodState {
  ready: boolean;
  restarts?: number;
  /** The reason that its containers do not run, such as `CrashLoopBackOff`. */
  waiting?: string;
}

export interface RunningPod {
  /** Where a port-forward to `port` leads. */
  address(port: number): LocalAddress | undefined;
  /** Called in each pass with the stored Pod, until that is deleted. */
  sync(pod: any): PodState | Promise<PodState>;
  /** The Pod stays, terminating and not ready, until this resolves. */
  stop(graceSeconds: number): unknown;
}

const keyOf = ({ metadata }: any) => `${metadata.namespace}/${metadata.name}`;

/** `start` may return undefined, which leaves the Pod pending until the next pass. */
export async function startPodRunner(
  admin: Admin,
  start: (pod: any, placement: Placement) => RunningPod | undefined,
  interval = 100,
) {
  /** By uid. */
  const running = new Map<
    string,
    { key: string; ip: string; handle: RunningPod; stopped?: Promise<unknown> }
  >();
  const named = (key: string) => [...running.values()].find((it) => it.key === key);
  const endpoint = await startKubeletEndpoint((pod, port) =>
    named(keyOf({ metadata: pod }))?.handle.address(port),
  );
  let [addresses, isStopped] = [0, false];
  await admin.apply({
    apiVersion: 'storage.k8s.io/v1',
    kind: 'StorageClass',
    metadata: { name: STORAGE_CLASS, annotations: { 'storageclass.kubernetes.io/is-default-class': 'true' } },
    provisioner: 'test.longshore.dev/folders',
    allowVolumeExpansion: true,
  });

  const pathOf = ({ metadata }: any) => `/api/v1/namespaces/${metadata.namespace}/pods/${metadata.name}`;

  async function provision(claim: any): Promise<void> {
    const { accessModes, resources } = claim.spec;
    if (claim.status.capacity?.storage === resources.requests.storage) return;
    const status = { phase: 'Bound', accessModes, capacity: resources.requests };
    await admin.patch(PersistentVolumeClaim, keyOf(claim), { status }, 'status');
  }

  async function place(pod: any, allClaims: any[]): Promise<void> {
    const { name, namespace, uid } = pod.metadata;
    const claims: Placement['claims'] = {};
    for (const { name: volume, persistentVolumeClaim: wanted } of pod.spec.volumes ?? []) {
      if (!wanted) continue;
      claims[volume] = allClaims.find((claim) => keyOf(claim) === `${namespace}/${wanted.claimName}`);
      if (!claims[volume] || claims[volume].metadata.deletionTimestamp) return;
    }
    // A Pod that was deleted by force may still be running.
    if (named(keyOf(pod))) return;
    const nodeName = `${namespace}.${name}`;
    const ip = `127.1.${Math.floor(addresses / 250) % 256}.${(addresses % 250) + 1}`;
    const handle = start({ ...pod, spec: { ...pod.spec, nodeName } }, { ip, claims });
    if (!handle) return;
    addresses++;
    running.set(uid, { key: keyOf(pod), ip, handle });
  }

  async function bind(pod: any): Promise<void> {
    const { name, namespace, uid } = pod.metadata;
    const target = { name: `${namespace}.${name}` };
    await admin.apply({ apiVersion: 'v1', kind: 'Node', metadata: target });
    await admin.patch(Node, target.name, { status: endpoint.nodeStatus }, 'status');
    await admin.request('POST', `${pathOf(pod)}/binding`, { metadata: { name, uid }, target });
  }

  async function report(pod: any, ip: string, { ready, restarts = 0, waiting }: PodState): Promise<void> {
    const [last] = pod.status.containerStatuses ?? [];
    if (last?.ready === ready && last.restartCount === restarts && last.state.waiting?.reason === waiting)
      return;
    const state = waiting ? { waiting: { reason: waiting } } : { running: {} };
    const condition = { status: ready ? 'True' : 'False', lastTransitionTime: new Date() };
    const status = {
      phase: 'Running',
      podIP: ip,
      podIPs: [{ ip }],
      conditions: ['Ready', 'ContainersReady'].map((type) => ({ type, ...condition })),
      containerStatuses: pod.spec.containers.map(({ name, image }: any) => {
        return { name, image, ready, restartCount: restarts, state };
      }),
    };
    await admin.patch(Pod, keyOf(pod), { metadata: { uid: pod.metadata.uid }, status }, 'status');
  }

  function end(uid: string, graceSeconds: number): Promise<unknown> {
    const entry = running.get(uid)!;
    return (entry.stopped ??= Promise.resolve(entry.handle.stop(graceSeconds)).then(() => {
      running.delete(uid);
    }));
  }

  async function tend(pod: any, claims: any[]): Promise<void> {
    const { uid, deletionTimestamp, deletionGracePeriodSeconds } = pod.metadata;
    if (!deletionTimestamp && !running.has(uid)) await place(pod, claims);
    const entry = running.get(uid);
    if (entry && !deletionTimestamp) {
      if (!pod.spec.nodeName) await bind(pod);
      await report(pod, entry.ip, await entry.handle.sync(pod));
    } else if (entry) {
      void end(uid, deletionGracePeriodSeconds);
      await report(pod, entry.ip, { ready: false, restarts: pod.status.containerStatuses?.[0].restartCount });
    } else if (deletionTimestamp) {
      await admin.request('DELETE', pathOf(pod), { gracePeriodSeconds: 0, preconditions: { uid } });
    }
  }

  /** The object has gone or changed since it was listed. The next pass sees how. */
  function unlessOutdated(error: { status?: number }): void {
    if (![404, 409, 422].includes(error.status!)) throw error;
  }

  async function pass(): Promise<void> {
    const [pods, claims] = await Promise.all([admin.list(Pod), admin.list(PersistentVolumeClaim)]);
    for (const uid of running.keys()) if (!pods.some((pod) => pod.metadata.uid === uid)) void end(uid, 0);
    const work = [...claims.map(provision), ...pods.map((pod) => tend(pod, claims))];
    await Promise.all(work.map((each) => each.catch(unlessOutdated)));
  }

  const passes = (async () => {
    for (; !isStopped; await delay(interval)) await pass();
  })();

  return {
    /** Ends what the Pods run, and leaves the objects. */
    async stop(): Promise<void> {
      isStopped = true;
      await passes.finally(async () => {
        await Promise.all([...running.keys()].map((uid) => end(uid, 0)));
        endpoint.stop();
      });
    },
  };
}
