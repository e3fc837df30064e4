import { isApiError } from '../../infra/kube/errors.ts';
import type { KubeClient, Stored } from '../../infra/kube/types.ts';
import type { Stream } from '../model/catalog.ts';
import { displayKey, keyText } from '../model/key.ts';
import type { Kind } from '../sdk/kind.ts';
import type { Mirror } from '../store/mirror/mirror.ts';

/** The metadata of the objects in one stream, by key. */
export type Census = Map<string, Stored['metadata']>;

export interface StreamCensus {
  stream: Stream;
  objects: Census;
}

const COLLECTOR_FINALIZERS = ['foregroundDeletion', 'orphan'];

/** What the API server holds now. A kind that it does not serve is left out. */
export async function liveCensus(client: KubeClient, streams: Stream[]): Promise<StreamCensus[]> {
  const counted = streams.map(async (stream): Promise<StreamCensus[]> => {
    const objects: Census = new Map();
    try {
      for await (const page of client.list({
        type: stream.kind,
        namespace: stream.namespace,
        metadataOnly: true,
      })) {
        for (const { metadata } of page.items) objects.set(keyText(metadata), metadata);
      }
    } catch (error) {
      if (isApiError(error, 404)) return [];
      throw error;
    }
    return [{ stream, objects }];
  });
  return (await Promise.all(counted)).flat();
}

export async function mirrorCensus(mirror: Mirror, epoch: string, stream: Stream): Promise<Census> {
  const objects: Census = new Map();
  for await (const page of mirror.scan(epoch, { stream: stream.id })) {
    for (const { key, json } of page) objects.set(key, (JSON.parse(json) as Stored).metadata);
  }
  return objects;
}

/** Names the objects that are missing from `other`, extra in it, or at another version. */
export function differences({ stream, objects }: StreamCensus, other: Census = new Map()): string[] {
  return [...new Set([...objects.keys(), ...other.keys()])]
    .filter((key) => objects.get(key)?.resourceVersion !== other.get(key)?.resourceVersion)
    .map((key) => nameOf(stream.kind, key));
}

/** Names the objects that the garbage collector has yet to act on, as far as the census knows their owners' kinds. */
export function garbageIn(census: StreamCensus[]): string[] {
  const uids = new Set(census.flatMap(({ objects }) => [...objects.values()].map(({ uid }) => uid)));
  const isCounted = ({ apiVersion, kind }: Pick<Kind, 'apiVersion' | 'kind'>): boolean =>
    census.some(({ stream }) => stream.kind.apiVersion === apiVersion && stream.kind.kind === kind);
  const isGarbage = ({
    deletionTimestamp,
    finalizers = [],
    ownerReferences = [],
  }: Stored['metadata']): boolean =>
    deletionTimestamp
      ? finalizers.some((name) => COLLECTOR_FINALIZERS.includes(name))
      : ownerReferences.some((owner) => isCounted(owner) && !uids.has(owner.uid));
  return census.flatMap(({ stream, objects }) =>
    [...objects].filter(([, metadata]) => isGarbage(metadata)).map(([key]) => nameOf(stream.kind, key)),
  );
}

function nameOf({ kind }: Kind, key: string): string {
  return `${kind} ${displayKey(key)}`;
}
