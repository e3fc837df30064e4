// The control plane of a file that tests the Kubernetes client, and the independent administrator that sets up and
// checks its state. `startPlane` fills them.
import type { ApiRequest, ResourceType } from '../../infra/kube/types.ts';
import { type ControlPlane, startControlPlane } from '../../infra/sandbox/control-plane.ts';
import { Admin } from './admin.ts';
import { creation, typeOf, unique } from './kube-harness.ts';

export const ConfigMap = typeOf('v1', 'ConfigMap');
export const Namespace = typeOf('v1', 'Namespace', false);
export const readDefault: ApiRequest = { method: 'GET', type: Namespace, name: 'default' };

export let plane: ControlPlane;
export let admin: Admin;

export async function startPlane() {
  plane = await startControlPlane({ controllerManager: false });
  admin = new Admin(plane);
}

export async function stopPlane() {
  admin?.close();
  await plane?.stop();
}

export function create(type: ResourceType, namespace: string | undefined, name: string, fields = {}) {
  const body: any = creation(type, namespace, name, fields).body;
  return admin.create({ ...body, metadata: { ...body.metadata, namespace } });
}

/** The ConfigMaps of a new namespace. */
export async function newCollection() {
  const namespace = unique('space');
  await create(Namespace, undefined, namespace);
  return { type: ConfigMap, namespace };
}
