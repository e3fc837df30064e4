// The control plane of a file that tests the Kubernetes client, and its administrator. `startPlane` fills them.
import { connectCluster } from '../../infra/kube/connect.ts';
import type { ApiRequest, KubeClient } from '../../infra/kube/types.ts';
import { type ControlPlane, startControlPlane } from '../../infra/sandbox/control-plane.ts';
import { creation, typeOf, unique } from './kube-harness.ts';

export const ConfigMap = typeOf('v1', 'ConfigMap');
export const Namespace = typeOf('v1', 'Namespace', false);
export const readDefault: ApiRequest = { method: 'GET', type: Namespace, name: 'default' };

export let plane: ControlPlane;
export let admin: KubeClient;

export async function startPlane() {
  plane = await startControlPlane({ controllerManager: false });
  admin = await connectCluster({ kubeconfig: plane.kubeconfig });
}

export async function stopPlane() {
  await admin?.close();
  await plane?.stop();
}

export function create(...args: Parameters<typeof creation>) {
  return admin.request(creation(...args));
}

/** The ConfigMaps of a new namespace. */
export async function newCollection() {
  const namespace = unique('space');
  await create(Namespace, undefined, namespace);
  return { type: ConfigMap, namespace };
}
