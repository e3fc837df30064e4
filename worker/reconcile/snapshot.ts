import { isApiError } from '../../infra/kube/errors.ts';
import type { Stored } from '../../infra/kube/types.ts';
import { asSent } from '../../infra/primitives/json.ts';
import { type Catalog, type Stream, streamId, streamsOf } from '../model/catalog.ts';
import type { Cluster } from '../model/cluster.ts';
import { keyText } from '../model/key.ts';
import { matchesQuery, type ObjectSource } from '../model/object-source.ts';
import { filedUnder, project } from '../model/projection.ts';
import { isSecret } from '../sdk/declarations.ts';
import { NotSyncedError } from '../sdk/errors.ts';
import type { Kind } from '../sdk/kind.ts';

interface Listing {
  byKey: Map<string, Stored>;
  /** By namespace, and by index and value. */
  groups: Map<string, Stored[]>;
}

async function listStream({ client }: Cluster, stream: Stream): Promise<Listing | NotSyncedError> {
  const { kind, namespace } = stream;
  const listing: Listing = { byKey: new Map(), groups: new Map() };
  try {
    for await (const { items } of client.list({ type: kind, namespace, metadataOnly: isSecret(kind) })) {
      for (const object of items.map((item) => project(item, stream))) {
        listing.byKey.set(keyText(object.metadata), object);
        const filed = stream.indexes.flatMap((index) =>
          filedUnder(index, kind, object).map((value) => `${index.name}=${value}`),
        );
        for (const group of new Set([object.metadata.namespace ?? '', ...filed])) {
          if (!listing.groups.has(group)) listing.groups.set(group, []);
          listing.groups.get(group)!.push(object);
        }
      }
    }
    return listing;
  } catch (error) {
    if (!isApiError(error, 403, 404)) throw error;
    return new NotSyncedError(
      `Cannot list ${stream.id}: ${error.status === 404 ? 'its CRD is not installed' : error.message}`,
    );
  }
}

/** What the mirror would hold now, in memory. */
export async function takeSnapshot(cluster: Cluster, catalog: Catalog): Promise<ObjectSource> {
  const listings = new Map<string, Listing | NotSyncedError>();
  for (const stream of streamsOf(catalog, cluster))
    listings.set(stream.id, await listStream(cluster, stream));

  function listingOf(kind: Kind, namespace: string | undefined): Listing {
    const listing = listings.get(streamId(cluster, kind, namespace))!;
    if (listing instanceof NotSyncedError) throw listing;
    return listing;
  }
  return {
    get: async (kind, key) => {
      const object = listingOf(kind, key.namespace).byKey.get(keyText(key));
      return object && asSent(object);
    },
    async list(query) {
      const { byKey, groups } = listingOf(query.kind, query.namespace);
      const group = query.filed ? `${query.filed.index.name}=${query.filed.value}` : query.namespace;
      const candidates = group === undefined ? [...byKey.values()] : (groups.get(group) ?? []);
      return asSent(candidates.filter((object) => matchesQuery(query, object)));
    },
  };
}
