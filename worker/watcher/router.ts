// Decides which keys a change runs, as controller-runtime's predicates and event handlers do: the object's own key for
// a `for` kind, and its owner's for an owned or pruned kind. For a watched kind it returns mappings, since only the
// controller's `map` function can name those keys. It does no I/O.
import type { Stored } from '../../infra/kube/types.ts';
import { type MirroredKind, versionId } from '../model/catalog.ts';
import { markedKey, ownerKey } from '../model/children.ts';
import type { Cluster } from '../model/cluster.ts';
import { isWatched, parseKey } from '../model/key.ts';
import type { Mapping } from '../reconcile/mapping.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, kindId, ownedSources } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { guarded } from '../sdk/secret-metadata.ts';
import type { Source } from '../sdk/sources.ts';
import type { Trigger } from '../store/mirror/mirror-writer.ts';

/** One object before and after. A creation has no `before`, and a deletion no `after`. */
export interface ObjectChange {
  key: string;
  before?: Stored | undefined;
  after?: Stored | undefined;
  /** Of both sides as JSON. */
  bytes: number;
  /** The resourceVersion of its watch event. A change that a relist found has none, and may stand for several writes. */
  eventVersion?: string | undefined;
}

/** A mapping, with the cause that its keys run for. */
export interface CausedMapping extends Mapping {
  cause: string;
  /** Roughly what it keeps in memory. */
  bytes: number;
}

/** `causeOf` is asked once about each change that runs something. The mappings are by controller name. */
export type ChangeRouter = (
  changes: ObjectChange[],
  causeOf: (change: ObjectChange) => string,
) => { triggers: Trigger[]; mappings: Map<string, CausedMapping[]> };

/** A predicate is asked only about a plain update, and one that throws lets the change through. */
function matters(kind: Kind, source: Pick<Source, 'when'>, { before, after }: ObjectChange): boolean {
  if (!source.when || !before || !after || before.metadata.uid !== after.metadata.uid) return true;
  if (before.metadata.deletionTimestamp !== after.metadata.deletionTimestamp) return true;
  try {
    return source.when(guarded(kind, before), guarded(kind, after));
  } catch {
    return true;
  }
}

export function routerOf({ kind, controllers }: MirroredKind, cluster: Cluster): ChangeRouter {
  const isThisKind = (other: Kind): boolean => kindId(other) === kindId(kind);
  const routes = controllers.map(({ controller }) => ({
    controller,
    primary: controller.for && isThisKind(controller.for) ? { when: controller.when } : undefined,
    owned: ownedSources(controller).filter((source) => isThisKind(source.kind)),
    prunes: declaredKind(controller, kind)!.prunes,
    watched: (controller.watches ?? []).filter((source) => isThisKind(source.kind)),
  }));

  return (changes, causeOf) => {
    const triggers = new Map<string, Trigger>();
    const mappings = new Map<string, CausedMapping[]>();
    function trigger({ name }: Controller, key: string, cause: string, version?: string): void {
      const id = `${name} ${key}`;
      const earlier = triggers.has(id) ? triggers.get(id)!.versions : [];
      const versions = version && earlier ? [...earlier, version] : undefined;
      triggers.set(id, { controller: name, key, cause, versions });
    }

    for (const change of changes) {
      const sides = [change.before, change.after].filter((side) => side !== undefined);
      const version =
        change.eventVersion !== undefined && change.after ? versionId(kind, change.after) : undefined;
      const bytes = Math.ceil(change.bytes / sides.length);
      let known: string | undefined;
      const cause = (): string => (known ??= causeOf(change));
      for (const { controller, primary, owned, prunes, watched } of routes) {
        if (primary && matters(kind, primary, change)) trigger(controller, change.key, cause(), version);
        if (owned.some((source) => matters(kind, source, change))) {
          for (const key of new Set(sides.map((side) => ownerKey(controller, side)))) {
            if (key) trigger(controller, key, cause(), version);
          }
        }
        for (const key of prunes ? new Set(sides.map((side) => markedKey(controller, side))) : []) {
          if (key && isWatched(cluster, parseKey(key).namespace)) trigger(controller, key, cause(), version);
        }
        for (const source of watched.filter((source) => matters(kind, source, change))) {
          if (!mappings.has(controller.name)) mappings.set(controller.name, []);
          mappings
            .get(controller.name)!
            .push(...sides.map((object) => ({ source, object, cause: cause(), bytes })));
        }
      }
    }
    return { triggers: [...triggers.values()], mappings };
  };
}
