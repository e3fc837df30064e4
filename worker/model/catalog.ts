// The kinds that the loaded controllers need mirrored, and the streams that carry them. A stream is one list and watch.
// The ids and shapes made here are stored in Redis, so every process must make the same ones.
import type { Collection, Stored } from '../../infra/kube/types.ts';
import { digest } from '../../infra/primitives/digest.ts';
import { memoized } from '../../infra/primitives/memoized.ts';
import type { Index } from '../sdk/context.ts';
import type { Controller } from '../sdk/controller.ts';
import { declaredKind, isSecret, keepsStandardStatus, kindId, mirrorsOf } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import { childIndexes } from './children.ts';
import type { Cluster } from './cluster.ts';
import { isWatched } from './key.ts';
import { selectorsOf } from './object-source.ts';
import type { LoadedController } from './runtime.ts';
import { checkMetrics } from './samples.ts';

/** A kind in the mirror, with the controllers that declare it alike, and their indexes. */
export interface MirroredKind {
  kind: Kind;
  indexes: Index[];
  controllers: LoadedController[];
  /** Whether its objects are also indexed by what their standard conditions say. */
  hasStates: boolean;
  /** A digest that changes when the same objects would be stored differently, which calls for a relist. */
  shape: string;
}

/** Every mirrored kind, by `mirrorId`. */
export type Catalog = ReadonlyMap<string, MirroredKind>;

/** One kind in one namespace, or in all. */
export interface Stream extends MirroredKind {
  id: string;
  namespace: string | undefined;
}

/**
 * Names what the mirror holds of a declared kind. Controllers share a mirror only if they drop and keep the same
 * fields, so no declaration changes what another controller reads, in this process or any other.
 */
export const mirrorId = memoized((kind: Kind): string => {
  const { dropped, keptAnnotations = [], mirrorScope } = kind;
  if (mirrorScope) return `${kindId(kind)}~${digest([dropped, keptAnnotations, mirrorScope]).slice(0, 8)}`;
  if (dropped.length + keptAnnotations.length === 0) return kindId(kind);
  return `${kindId(kind)}~${digest([dropped, keptAnnotations]).slice(0, 8)}`;
});

function indexesOf(controller: Controller): Index[] {
  return [...(controller.indexes ?? []), ...childIndexes(controller)];
}

/** The mirrored kind whose standard conditions a controller keeps. */
export function statusKindOf(controller: Controller): Kind | undefined {
  return keepsStandardStatus(controller) ? declaredKind(controller, controller.for!) : undefined;
}

/** Throws for controllers whose indexes or metrics clash. */
export function catalogOf(controllers: LoadedController[]): Catalog {
  checkMetrics(controllers.map(({ controller }) => controller));
  const catalog = new Map<string, MirroredKind>();
  for (const loaded of controllers) {
    for (const kind of mirrorsOf(loaded.controller)) {
      const entry = catalog.get(mirrorId(kind)) ?? {
        kind,
        indexes: [],
        controllers: [],
        hasStates: false,
        shape: '',
      };
      catalog.set(mirrorId(kind), entry);
      entry.controllers.push(loaded);
      // A resource with a status has the index whoever declares it, so that adding its controller rebuilds no mirror.
      entry.hasStates ||= kind.standardStatus || kind === statusKindOf(loaded.controller);
    }
    for (const index of indexesOf(loaded.controller)) {
      const { indexes } = catalog.get(mirrorId(declaredKind(loaded.controller, index.kind)!))!;
      if (indexes.includes(index)) continue;
      if (indexes.some(({ name }) => name === index.name)) {
        throw new TypeError(
          `Two controllers define an index "${index.name}" on ${index.kind.kind}: share one, or rename one`,
        );
      }
      indexes.push(index);
    }
  }
  for (const entry of catalog.values()) entry.shape = shapeOf(entry);
  return catalog;
}

/** The kinds that some of the controllers use. Each keeps its shape, so enabling another rebuilds no mirror. */
export function narrowed(catalog: Catalog, enabled: LoadedController[]): Catalog {
  const kinds = new Map<string, MirroredKind>();
  for (const [id, entry] of catalog) {
    const controllers = entry.controllers.filter((loaded) => enabled.includes(loaded));
    if (controllers.length > 0) kinds.set(id, { ...entry, controllers });
  }
  return kinds;
}

/** Raise it when the same object would be mirrored as other text, so that every mirror is listed afresh. */
const MIRROR_FORMAT = 2;

/** An index is code, so the shape changes with the version of each controller that indexes the kind. */
function shapeOf({ controllers, kind, hasStates }: MirroredKind): string {
  const indexing = controllers.filter(({ controller }) =>
    indexesOf(controller).some((index) => kindId(index.kind) === kindId(kind)),
  );
  return digest([MIRROR_FORMAT, kind.dropped, hasStates, indexing.map(({ version }) => version).sort()]);
}

/** The stream that holds a namespace's objects of a kind, as `declaredKind` gives it. */
export function streamId(
  cluster: Pick<Cluster, 'namespaces'>,
  kind: Kind,
  namespace: string | undefined,
): string {
  return kind.namespaced && cluster.namespaces && !kind.onlyIn
    ? `${mirrorId(kind)}@${namespace}`
    : mirrorId(kind);
}

/** What a stream lists and watches. */
export function collectionOf({ kind, namespace }: Stream): Collection {
  return {
    type: kind,
    namespace,
    metadataOnly: kind.metadataOnly || isSecret(kind),
    ...selectorsOf(kind.filter),
  };
}

/** Names one write among all of a cluster's. A resourceVersion alone is unique only within its kind. */
export function versionId(kind: Kind, { metadata }: Stored): string {
  return `${kindId(kind)}:${metadata.resourceVersion}`;
}

/** The namespaces to list one by one for all objects of a kind; `undefined` stands for the whole cluster. */
export function scopesOf(cluster: Cluster, kind: Kind): readonly (string | undefined)[] {
  if (kind.onlyIn) return isWatched(cluster, kind.onlyIn) ? [kind.onlyIn] : [];
  return (kind.namespaced && cluster.namespaces) || [undefined];
}

export function streamsOf(catalog: Catalog, cluster: Cluster): Stream[] {
  return [...catalog.values()].flatMap((entry) =>
    scopesOf(cluster, entry.kind).map((namespace) => ({
      ...entry,
      id: streamId(cluster, entry.kind, namespace),
      namespace,
    })),
  );
}
