// A key's object comes with its lock. So do the children that have the same name, as most do.
import type { Stored } from '../../infra/kube/types.ts';
import { decodeJson } from '../../infra/primitives/json.ts';
import { streamId } from '../model/catalog.ts';
import type { Cluster } from '../model/cluster.ts';
import { keyText, parseKey } from '../model/key.ts';
import type { ObjectSource } from '../model/object-source.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, ownedSources } from '../sdk/declarations.ts';

/** A function that has been waiting for longer reads the mirror again. */
const FRESH_MS = 50;

export function namesakeStreams(cluster: Cluster, controller: Controller, key: string): string[] {
  const own = controller.for;
  if (!own) return [];
  const { namespace } = parseKey(key);
  return [own, ...ownedSources(controller).map(({ kind }) => kind)]
    .filter(({ namespaced }) => namespaced === own.namespaced)
    .map((kind) => streamId(cluster, declaredKind(controller, kind)!, namespace));
}

/** Answers from `objects`, the JSON by stream that came with the lock of `key`, where it can. */
export function withNamesakes(
  mirror: ObjectSource,
  cluster: Cluster,
  key: string,
  objects: ReadonlyMap<string, string>,
): ObjectSource {
  const staleAt = performance.now() + FRESH_MS;
  return {
    list: (query) => mirror.list(query),
    async get(kind, wanted) {
      const isAtHand = keyText(wanted) === key && performance.now() < staleAt;
      const json = isAtHand ? objects.get(streamId(cluster, kind, wanted.namespace)) : undefined;
      if (json === undefined) return mirror.get(kind, wanted);
      return json ? (decodeJson(json) as Stored) : undefined;
    },
  };
}
