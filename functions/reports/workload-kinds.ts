// The workload kinds as they are mirrored: without the fields where people put secrets, or bulky annotations.
import * as sdk from 'longshore';
import { dropFields, type Kind, type KubeObject, type PodSpec } from 'longshore';

export type Workload =
  | sdk.Pod
  | sdk.ReplicaSet
  | sdk.ReplicationController
  | sdk.StatefulSet
  | sdk.DaemonSet
  | sdk.CronJob
  | sdk.Job;

/** A Pod, or what a workload makes its Pods from. */
export interface PodTemplate {
  metadata?: { labels?: Record<string, string>; annotations?: Record<string, string> };
  spec: PodSpec;
}

const HANDLERS = [
  'livenessProbe',
  'readinessProbe',
  'startupProbe',
  'lifecycle.postStart',
  'lifecycle.preStop',
];
const IN_CONTAINER = [
  'env.value',
  'command',
  'args',
  ...HANDLERS.flatMap((handler) => [`${handler}.exec.command`, `${handler}.httpGet.httpHeaders`]),
];
const IN_POD = [
  ...['containers', 'initContainers', 'ephemeralContainers'].flatMap((list) =>
    IN_CONTAINER.map((path) => `${list}.${path}`),
  ),
  'volumes.csi.volumeAttributes',
  'volumes.flexVolume.options',
];

/** Deployment tools that keep a copy of the whole object in an annotation. The mirror drops kubectl's by itself. */
export const COPIES = [
  'kapp.k14s.io/original',
  'objectset.rio.cattle.io/applied',
  'banzaicloud.com/last-applied',
].map((name) => ['metadata', 'annotations', name]);

function trimmed<K extends Kind>(kind: K, podSpec = 'spec.template.spec'): K {
  return dropFields(kind, ...IN_POD.map((path) => `${podSpec}.${path}`), ...COPIES);
}

export const Pod = trimmed(sdk.Pod, 'spec');
export const ReplicaSet = trimmed(sdk.ReplicaSet);
export const ReplicationController = trimmed(sdk.ReplicationController);
export const Job = trimmed(sdk.Job);
/** It has no reports of its own, and its annotations count for its ReplicaSets. */
export const Deployment = trimmed(sdk.Deployment);

/** The kinds that own reports. */
export const WORKLOAD_KINDS: Kind<Workload>[] = [
  Pod,
  ReplicaSet,
  ReplicationController,
  trimmed(sdk.StatefulSet),
  trimmed(sdk.DaemonSet),
  trimmed(sdk.CronJob, 'spec.jobTemplate.spec.template.spec'),
  Job,
];

export function podTemplateOf(workload: Workload): PodTemplate {
  const holder = workload.kind === 'CronJob' ? (workload as sdk.CronJob).spec?.jobTemplate : workload;
  const template = workload.kind === 'Pod' ? (workload as sdk.Pod) : (holder as sdk.Job)?.spec?.template;
  return { metadata: template?.metadata, spec: template?.spec ?? { containers: [] } };
}

function drop(node: unknown, path: readonly string[], depth: number): void {
  if (typeof node !== 'object' || node === null) return;
  const [fields, name] = [node as Record<string, unknown>, path[depth]!];
  if (Array.isArray(node)) for (const item of node) drop(item, path, depth);
  else if (depth < path.length - 1) drop(fields[name], path, depth + 1);
  else delete fields[name];
}

/** Strips an object in place. A read that the mirror cannot answer in time comes whole from the API server. */
export function asMirrored<T extends KubeObject>(kind: Kind, object: T): T {
  for (const path of kind.dropped) drop(object, path, 0);
  delete object.metadata.annotations?.['kubectl.kubernetes.io/last-applied-configuration'];
  return object;
}
