// A key's object comes with its lock, and so do its children of the same name, which spares most runs every other read.
import type { Stored } from '../../infra/kube/types.ts';
import { decodeJson } from '../../infra/primitives/json.ts';
import { streamId } from '../model/catalog.ts';
import type { Cluster } from '../model/cluster.ts';
import { keyText } from '../model/key.ts';
import type { ObjectSource } from '../model/object-source.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, ownedSources } from '../sdk/declarations.ts';
import type { BegunRun } from '../store/workqueue/workqueue.ts';

/** They serve reads for this long after the lock has arrived. Later ones go to the mirror. */
const PREFETCH_MS = 50;

export interface Prefetched {
  cluster: Cluster;
  begun: BegunRun;
  /** The streams of `begun.objects`. */
  streams: string[];
  /** When they arrived, by `performance.now()`. */
  lockedAt: number;
}

/** The streams of those objects. Where a kind has one for each namespace, the namespace is left out of the id. */
export function prefetchStreams(cluster: Cluster, controller: Controller): string[] {
  const own = controller.for;
  if (!own) return [];
  return [own, ...ownedSources(controller).map(({ kind }) => kind)]
    .filter(({ namespaced }) => namespaced === own.namespaced)
    .map((kind) => streamId(cluster, declaredKind(controller, kind)!, ''));
}

/** Answers from the objects that came with the run's lock, where it can. */
export function withPrefetched(
  mirror: ObjectSource,
  { cluster, begun, streams, lockedAt }: Prefetched,
): ObjectSource {
  return {
    list: (query) => mirror.list(query),
    async get(kind, wanted) {
      const isAtHand = keyText(wanted) === begun.held.key && performance.now() - lockedAt < PREFETCH_MS;
      const json = isAtHand ? begun.objects[streams.indexOf(streamId(cluster, kind, ''))] : undefined;
      if (typeof json !== 'string') return mirror.get(kind, wanted);
      return json ? (decodeJson(json) as Stored) : undefined;
    },
  };
}
