import { createHash } from 'node:crypto';
import { encodeJson } from '../../infra/kube/json.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { kindId, mirroredKinds } from '../sdk/declarations.ts';
import type { Kind } from '../sdk/kind.ts';
import type { Index } from '../sdk/sources.ts';
import { isWatched } from './keys.ts';
import type { Cluster, LoadedController } from './runtime.ts';

/** A kind in the mirror, with what all the controllers that use it ask of it. */
export interface MirroredKind {
  kind: Kind;
  dropped: (readonly string[])[];
  indexes: Index[];
  controllers: LoadedController[];
  /** Changes when stored objects would differ. */
  shape: string;
}

/** Every mirrored kind, by `kindId`. */
export type Catalog = ReadonlyMap<string, MirroredKind>;

/** One kind in one namespace, or in all. */
export interface Stream extends MirroredKind {
  id: string;
  namespace: string | undefined;
}

export function digest(value: unknown): string {
  return createHash('sha256').update(encodeJson(value)).digest('base64url').slice(0, 16);
}

/** What any controller keeps out of Redis. A kind that is confined to a namespace is no exception. */
export function droppedOf(catalog: Catalog, kind: Kind): MirroredKind['dropped'] {
  const typeOf = (each: Kind): string => kindId({ ...each, onlyIn: undefined });
  return [...catalog.values()].flatMap((entry) => (typeOf(entry.kind) === typeOf(kind) ? entry.dropped : []));
}

export function catalogOf(controllers: LoadedController[]): Catalog {
  const catalog = new Map<string, MirroredKind>();
  for (const loaded of controllers) {
    for (const kind of mirroredKinds(loaded.controller)) {
      const entry = catalog.get(kindId(kind)) ?? {
        kind,
        dropped: [],
        indexes: [],
        controllers: [],
        shape: '',
      };
      catalog.set(kindId(kind), entry);
      entry.dropped.push(...kind.dropped);
      if (!entry.controllers.includes(loaded)) entry.controllers.push(loaded);
    }
    for (const index of loaded.controller.indexes ?? []) {
      const { indexes } = catalog.get(kindId(index.kind))!;
      if (indexes.includes(index)) continue;
      if (indexes.some(({ name }) => name === index.name)) {
        throw new TypeError(
          `Two controllers define an index "${index.name}" on ${index.kind.kind}: share one, or rename one`,
        );
      }
      indexes.push(index);
    }
  }
  const entries = [...catalog.values()];
  const dropped = entries.map(({ kind }) => droppedOf(catalog, kind));
  for (const [i, entry] of entries.entries()) {
    entry.dropped = dropped[i]!;
    entry.shape = shapeOf(entry);
  }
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

/** An index is code, so any change to its controller counts. */
function shapeOf({ dropped, controllers, kind }: MirroredKind): string {
  const indexing = controllers.filter(({ controller }) =>
    controller.indexes?.some((index) => kindId(index.kind) === kindId(kind)),
  );
  const paths = new Set(dropped.map((path) => JSON.stringify(path)));
  return digest([[...paths].sort(), indexing.map(({ version }) => version).sort()]);
}

/** The stream that holds a namespace's objects of a kind. */
export function streamId(cluster: Cluster, kind: Kind, namespace: string | undefined): string {
  return kind.namespaced && cluster.namespaces && !kind.onlyIn
    ? `${kindId(kind)}@${namespace}`
    : kindId(kind);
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
