import type { PodSpec } from 'longshore';
import { type ContainerImage, containersOf, hasEnded, type StoredPod } from './pods.ts';
import { parseImageId, type RunningImage } from './reference.ts';

/** What one container's report should be about. */
export interface Target {
  container: string;
  image: string;
  running: RunningImage | undefined;
  /** A Pod that has the container, and runs that digest if one is known. */
  pod: StoredPod | undefined;
}

type Instance = ContainerImage & { pod: StoredPod; running: RunningImage | undefined };

/**
 * One target for each container of the template, and each that only the Pods have: injected and ephemeral ones. `pods`
 * are oldest first. While Pods disagree, a report stays with the digest that it has, so that it does not swing.
 */
export function targetsOf(
  template: PodSpec,
  pods: StoredPod[],
  reportedDigests: (container: string) => string[],
): Target[] {
  const declared = new Map(containersOf(template).map(({ name, image }) => [name, image]));
  const living = pods.filter((pod) => !hasEnded(pod));
  const instances = new Map([...declared.keys()].map((name): [string, Instance[]] => [name, []]));
  for (const pod of living.length > 0 ? living : pods.slice(-1)) {
    for (const container of containersOf(pod.spec, pod.status)) {
      if (!instances.has(container.name)) instances.set(container.name, []);
      instances.get(container.name)!.push({ ...container, pod, running: parseImageId(container.imageId) });
    }
  }

  return [...instances].map(([container, all]) => {
    const image = declared.get(container);
    const asDeclared = all.filter((one) => one.image === image);
    // If no Pod has the declared image, a webhook has rewritten its name, or no Pod has been replaced yet.
    const others = image === undefined || living.length > 0 ? all : [];
    const candidates = asDeclared.length > 0 ? asDeclared : others;
    const started = candidates.filter(({ running }) => running);
    const reported = reportedDigests(container);
    const chosen =
      started.find(({ running }) => reported.includes(running!.digest)) ??
      started.find(({ running }) => running!.digest === started.at(-1)!.running!.digest) ??
      candidates.at(-1);
    const name = chosen?.image ?? image!;
    // A digest in the image's name is authoritative. The runtime may report another digest of the same image.
    return {
      container,
      image: name,
      running: name.includes('@') ? undefined : chosen?.running,
      pod: chosen?.pod,
    };
  });
}
