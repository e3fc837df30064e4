// A key names what one run reconciles: an object, or whatever a keyed controller means by it. Queues and locks hold it
// as the text `namespace/name`.
import type { KubeObject, OwnerReference } from '../../infra/kube/types.ts';
import type { Kind, ObjectKey } from '../sdk/kind.ts';
import type { Cluster } from './cluster.ts';

const NAMESPACE = /^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/;
const MAX_NAME_LENGTH = 1024;

/** Why a key is failing. */
export interface KeyFailure {
  /** Failures in a row. */
  count: number;
  message: string;
}

/** `namespace/name`, with an empty namespace for a cluster-scoped object. */
export function keyText({ namespace = '', name }: ObjectKey): string {
  return `${namespace}/${name}`;
}

export function parseKey(text: string): ObjectKey {
  const slash = text.indexOf('/');
  const name = text.slice(slash + 1);
  return slash === 0 ? { name } : { namespace: text.slice(0, slash), name };
}

/** As kubectl would show it. */
export function displayKey(text: string): string {
  return text.startsWith('/') ? text.slice(1) : text;
}

export function controllerOf({ metadata }: KubeObject): OwnerReference | undefined {
  return metadata.ownerReferences?.find(({ controller }) => controller);
}

export function describeObject({ kind, metadata }: KubeObject): string {
  return `${kind} ${displayKey(keyText(metadata))}`;
}

export function isWatched(cluster: Cluster, namespace: string | undefined): boolean {
  return !namespace || (cluster.namespaces?.includes(namespace) ?? true);
}

/** Checks a key that a function named. Undefined for one in a namespace that is not watched or cannot exist. */
export function checkedKey(
  controller: { name: string; for?: Pick<Kind, 'kind' | 'namespaced'> | undefined },
  cluster: Cluster,
  key: ObjectKey,
): string | undefined {
  if (typeof key?.name !== 'string' || key.name === '' || key.name.length > MAX_NAME_LENGTH) {
    throw new TypeError(`A key of ${controller.name} needs a name of 1 to ${MAX_NAME_LENGTH} characters`);
  }
  const namespace = controller.for?.namespaced === false ? undefined : key.namespace || undefined;
  if (controller.for?.namespaced && !namespace) {
    throw new TypeError(
      `The key "${key.name}" needs a namespace, since ${controller.for.kind} is namespaced`,
    );
  }
  if (namespace && !(NAMESPACE.test(namespace) && isWatched(cluster, namespace))) return undefined;
  return keyText({ namespace, name: key.name });
}
