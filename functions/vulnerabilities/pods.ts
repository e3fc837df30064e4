// The Pods of a workload, which know what really runs.
import { isDeepStrictEqual } from 'node:util';
import type * as sdk from 'longshore';
import {
  defineIndex,
  type Index,
  type KubeObject,
  on,
  type PodSpec,
  type Reader,
  type Source,
  type Stored,
} from 'longshore';
import {
  controllerOf,
  coversNamespace,
  isCovered,
  Job,
  keyOf,
  Pod,
  type Scope,
  type Workload,
} from '../reports/index.ts';

export type StoredPod = Stored<sdk.Pod>;

export interface ContainerImage {
  name: string;
  image: string;
  imageId?: string | undefined;
}

const coveringUid = (object: KubeObject): string[] => (isCovered(object) ? [controllerOf(object)!.uid] : []);
const podsByOwner = defineIndex(Pod, 'scanOwner', coveringUid);
const jobsByOwner = defineIndex(Job, 'scanOwner', coveringUid);

export const podIndexes: Index[] = [podsByOwner, jobsByOwner];

export function containersOf(spec: PodSpec | undefined, status?: sdk.Pod['status']): ContainerImage[] {
  const statuses = [
    status?.initContainerStatuses,
    status?.containerStatuses,
    status?.ephemeralContainerStatuses,
  ];
  const imageIds = new Map(
    statuses.flatMap((list) => list ?? []).map(({ name, imageID }) => [name, imageID]),
  );
  return [spec?.initContainers, spec?.containers, spec?.ephemeralContainers]
    .flatMap((list) => list ?? [])
    .map(({ name, image = '' }) => ({ name, image, imageId: imageIds.get(name) }));
}

export function hasEnded({ status }: sdk.Pod): boolean {
  return status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

/** Runs a workload's key when what one of its Pods runs has changed. */
export function podWatch(scope: Scope): Source {
  const whatRuns = (pod: sdk.Pod): unknown => [
    containersOf(pod.spec, pod.status),
    hasEnded(pod),
    controllerOf(pod),
  ];
  return on(Pod, {
    when: (before, after) => !isDeepStrictEqual(whatRuns(before), whatRuns(after)),
    async map(pod, mirror) {
      const { namespace } = pod.metadata;
      if (!coversNamespace(scope, namespace)) return [];
      let owner = isCovered(pod) ? controllerOf(pod)! : { kind: pod.kind, name: pod.metadata.name };
      const job = owner.kind === Job.kind && (await mirror.get(Job, { name: owner.name, namespace }));
      if (job && isCovered(job)) owner = controllerOf(job)!;
      return scope.workloads.includes(owner.kind)
        ? [keyOf({ kind: owner.kind, name: owner.name, namespace })]
        : [];
    },
  });
}

/** Oldest first. */
export async function podsOf(reader: Reader, workload: Stored<Workload>): Promise<StoredPod[]> {
  if (workload.kind === Pod.kind) return [workload as StoredPod];
  const { uid, namespace } = workload.metadata;
  const owners =
    workload.kind === 'CronJob' ? await reader.find(jobsByOwner, uid, { namespace }) : [workload];
  const pods = await Promise.all(
    owners.map(({ metadata }) => reader.find(podsByOwner, metadata.uid, { namespace })),
  );
  const age = ({ metadata }: StoredPod): string => `${metadata.creationTimestamp} ${metadata.name}`;
  return pods.flat().sort((a, b) => (age(a) < age(b) ? -1 : 1));
}
