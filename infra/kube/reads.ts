// Common reads, on top of `KubeClient`.

import { isApiError } from './errors.ts';
import type { Collection, KubeClient, KubeObject, ResourceType, Stored } from './types.ts';

/** The `of` of a kind gives the answer its type. */
type TypedResource<T> = ResourceType & { of(fields: never): T };

/** Undefined if there is no such object. */
export async function getObject<T extends KubeObject>(
  client: KubeClient,
  type: TypedResource<T>,
  { name, namespace }: { name: string; namespace?: string | undefined },
  signal?: AbortSignal,
): Promise<Stored<T> | undefined> {
  try {
    return await client.request<Stored<T>>({ method: 'GET', type, name, namespace, signal });
  } catch (error) {
    if (isApiError(error, 404)) return undefined;
    throw error;
  }
}

/** Every page of a list at once, so it is for small collections. */
export async function listAll(client: KubeClient, collection: Collection): Promise<Stored[]> {
  const objects: Stored[] = [];
  for await (const { items } of client.list({ ...collection, keepsPages: true })) objects.push(...items);
  return objects;
}

/** As `getObject`, for a client that may list the collection and not get from it. */
export async function getListed(
  client: KubeClient,
  collection: Collection,
  name: string,
): Promise<Stored | undefined> {
  return (await listAll(client, { ...collection, fieldSelector: `metadata.name=${name}` }))[0];
}

/** For the `catch` of an optional read: a 403 becomes undefined, and any other error is thrown again. */
export function unlessForbidden(error: unknown): undefined {
  if (!isApiError(error, 403)) throw error;
}
