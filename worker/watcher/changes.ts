import type { Stored } from '../../infra/kube/types.ts';
import { type MirroredKind, versionId } from '../model/catalog.ts';
import { controllerOf, keyText } from '../model/key.ts';
import { filedUnder } from '../model/projection.ts';
import type { Mapping } from '../reconcile/mapping.ts';
import type { Controller } from '../sdk/controller.ts';
import { kindId, ownedSources } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { guarded } from '../sdk/secret-metadata.ts';
import type { Source } from '../sdk/sources.ts';
import type { MirrorEntry, Trigger } from '../store/mirror/mirror-writer.ts';
import { indexPrefix } from '../store/mirror/mirror.ts';

/** One object before and after. A creation has no `before`, and a deletion no `after`. */
export interface Change {
  key: string;
  before?: Stored | undefined;
  after?: Stored | undefined;
  /** `after` as the mirror stores it. */
  json: string;
  /** Of both sides as JSON. */
  bytes: number;
  /** It is a single write, as a watch reports it. A relist may fold several into one. */
  single: boolean;
}

/** A mapping, with the cause that its keys run for. */
export interface CausedMapping extends Mapping {
  cause: string;
  /** Roughly what it keeps in memory. */
  bytes: number;
}

/** What changes mean for the controllers. */
export interface Consequences {
  triggers: Trigger[];
  /** By controller name. */
  mappings: Map<string, CausedMapping[]>;
}

export function entryOf({ kind, indexes }: MirroredKind, { key, before, after, json }: Change): MirrorEntry {
  const members = (object: Stored | undefined): string[] =>
    indexes.flatMap((index) =>
      object ? filedUnder(index, kind, object).map((value) => indexPrefix(index.name, value) + key) : [],
    );
  const [was, is] = [new Set(members(before)), new Set(members(after))];
  return {
    key,
    json,
    unfile: [...was].filter((member) => !is.has(member)),
    file: [...is].filter((member) => !was.has(member)),
  };
}

function matters(kind: Kind, source: Pick<Source, 'when'>, { before, after }: Change): boolean {
  if (!source.when || !before || !after || before.metadata.uid !== after.metadata.uid) return true;
  if (before.metadata.deletionTimestamp !== after.metadata.deletionTimestamp) return true;
  try {
    return source.when(guarded(kind, before), guarded(kind, after));
  } catch {
    return true;
  }
}

function ownerKey(owner: Kind, child: Stored): string | undefined {
  const reference = controllerOf(child);
  const group = reference?.apiVersion.includes('/') ? reference.apiVersion.split('/')[0] : '';
  if (reference?.kind !== owner.kind || group !== owner.group) return undefined;
  return keyText({
    namespace: owner.namespaced ? child.metadata.namespace : undefined,
    name: reference.name,
  });
}

/** `causeOf` is asked once about each change that runs something. */
export type Router = (changes: Change[], causeOf: (change: Change) => string) => Consequences;

/** Builds the pure function from a kind's changes to the keys that they run. */
export function routerOf({ kind, controllers }: MirroredKind): Router {
  const isThisKind = (other: Kind): boolean => kindId(other) === kindId(kind);
  const routes = controllers.map(({ controller }) => ({
    controller,
    primary: controller.for && isThisKind(controller.for) ? { when: controller.when } : undefined,
    owned: ownedSources(controller).filter((source) => isThisKind(source.kind)),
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
      const version = change.single && change.after ? versionId(kind, change.after) : undefined;
      const bytes = Math.ceil(change.bytes / sides.length);
      let known: string | undefined;
      const cause = (): string => (known ??= causeOf(change));
      for (const { controller, primary, owned, watched } of routes) {
        if (primary && matters(kind, primary, change)) trigger(controller, change.key, cause(), version);
        if (owned.some((source) => matters(kind, source, change))) {
          for (const key of new Set(sides.map((side) => ownerKey(controller.for!, side)))) {
            if (key) trigger(controller, key, cause(), version);
          }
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
