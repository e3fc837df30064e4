// Finds the keys whose objects are not in the mirror, and that still have something to clean up. Their watch events run
// them too, so this is for an object that went while nobody watched, or that a new filter leaves out.
import type { Stored } from '../../infra/kube/types.ts';
import type { Signal } from '../../infra/primitives/waiting.ts';
import type { Cluster } from '../model/cluster.ts';
import { finalizersOn } from '../model/finalizers.ts';
import { isWatched, keyText, parseKey } from '../model/key.ts';
import { actingAs } from '../model/observers.ts';
import type { Index } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';

/** The objects of a filtered `for` that have the controller's finalizer. No selector finds those, so it lists them all. */
export async function* finalizerKeys(
  { client }: Cluster,
  controller: Controller,
  namespace: string | undefined,
  signal?: Signal,
): AsyncGenerator<string[]> {
  if (!controller.for?.filter || !controller.finalize) return;
  for await (const { items } of client.list({
    type: controller.for,
    namespace,
    metadataOnly: true,
    signal,
  })) {
    yield items
      .filter((object) => finalizersOn(actingAs(controller), object).length > 0)
      .map(({ metadata }) => keyText(metadata));
  }
}

/** The keys that these objects of a `pruning` kind belong to. */
export function childKeys(cluster: Cluster, index: Index, children: Stored[]): string[] {
  return children
    .flatMap((child) => index.values(child))
    .filter((key) => isWatched(cluster, parseKey(key).namespace));
}
