// Which images a workload has.
import type { PodSpec } from 'longshore';
import { containersOf, hasEnded, type StoredPod } from './pods.ts';
import { parseImageId, type RunningImage } from './reference.ts';

/** One image of one container. */
export interface Target {
  container: string;
  image: string;
  running: RunningImage | undefined;
  platform: string | undefined;
  /** That of a Pod which has the image, or else the template. */
  spec: PodSpec;
}

/**
 * Every image, digest and platform that each container runs, injected and ephemeral containers included. An image that
 * has started nowhere counts once. `pods` are oldest first. The order does not depend on which Pod runs what.
 */
export async function targetsOf(
  template: PodSpec,
  pods: StoredPod[],
  platformOf: (spec: PodSpec) => Promise<string | undefined>,
): Promise<Target[]> {
  const declared = new Map(containersOf(template).map(({ name, image }) => [name, image]));
  const living = pods.filter((pod) => !hasEnded(pod));
  const instances = new Map([...declared.keys()].map((name): [string, Target[]] => [name, []]));
  for (const { spec = template, status } of living.length > 0 ? living : pods.slice(-1)) {
    const platform = await platformOf(spec);
    for (const { name: container, image, imageId } of containersOf(spec, status)) {
      // A Pod that has ended only tells the digest of what the next one will run.
      if (living.length === 0 && image !== (declared.get(container) ?? image)) continue;
      if (!instances.has(container)) instances.set(container, []);
      instances.get(container)!.push({ container, image, running: parseImageId(imageId), platform, spec });
    }
  }

  const platform = await platformOf(template);
  return [...instances].flatMap(([container, all]) => {
    const image = declared.get(container);
    return all.length > 0
      ? distinct(all, image)
      : [{ container, image: image!, running: undefined, platform, spec: template }];
  });
}

/** Those with the declared image come first. */
function distinct(instances: Target[], declared: string | undefined): Target[] {
  const started = new Set(instances.filter(({ running }) => running).map(({ image }) => image));
  const targets = new Map<string, Target>();
  for (const instance of instances) {
    const { image, platform } = instance;
    if (!instance.running && started.has(image)) continue;
    // A digest in the image's name is authoritative. The runtime may report another digest of the same image.
    const running = image.includes('@') ? undefined : instance.running;
    const key = [image === declared ? 0 : 1, image, instance.running && platform, running?.digest].join(' ');
    targets.set(key, { ...instance, running });
  }
  return [...targets.keys()].sort().map((key) => targets.get(key)!);
}
