// Asks a sandbox's API server what it serves, with no cache and without Longshore's client.

import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { get } from 'node:https';
import { text } from 'node:stream/consumers';
import type { ClusterAccess } from './kubeconfig.ts';

export interface ServedResource {
  name: string;
  kind: string;
  namespaced: boolean;
}

/** The resources that the API server serves in `v1` or `group/version` right now, without their subresources. */
export async function servedResources(
  { server, caFile, token }: ClusterAccess,
  apiVersion: string,
): Promise<ServedResource[]> {
  if (!/^([a-z\d][a-z\d.-]*\/)?[a-z\d-]+$/.test(apiVersion)) return [];
  const request = get(`${server}/${apiVersion.includes('/') ? 'apis' : 'api'}/${apiVersion}`, {
    ca: await readFile(caFile),
    headers: { authorization: `Bearer ${token}` },
    agent: false,
    signal: AbortSignal.timeout(30_000),
  });
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  const body = await text(response);
  if (response.statusCode === 404) return [];
  if (response.statusCode !== 200) throw new Error(`Discovery of ${apiVersion} failed: ${body}`);
  const { resources } = JSON.parse(body) as { resources: ServedResource[] };
  return resources.filter(({ name }) => !name.includes('/'));
}
