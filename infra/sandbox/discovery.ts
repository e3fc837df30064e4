// Reads from a sandbox's API server, with no cache and without Longshore's client.

import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { type Agent, get } from 'node:https';
import { text } from 'node:stream/consumers';
import type { KubeconfigFields } from './kubeconfig.ts';

export interface ServedResource {
  name: string;
  kind: string;
  namespaced: boolean;
}

export async function getPath(
  { server, caFile, token }: KubeconfigFields,
  path: string,
  timeoutMs: number,
  agent: Agent | false = false,
): Promise<{ status: number | undefined; body: string }> {
  const headers = { authorization: `Bearer ${token}` };
  const options = { ca: await readFile(caFile), headers, agent, signal: AbortSignal.timeout(timeoutMs) };
  const request = get(server + path, options).on('error', () => {});
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  return { status: response.statusCode, body: await text(response) };
}

/** The resources that the API server serves in `v1` or `group/version` right now, without their subresources. */
export async function servedResources(
  access: KubeconfigFields,
  apiVersion: string,
): Promise<ServedResource[]> {
  if (!/^([a-z\d][a-z\d.-]*\/)?[a-z\d-]+$/.test(apiVersion)) return [];
  const path = `/${apiVersion.includes('/') ? 'apis' : 'api'}/${apiVersion}`;
  const { status, body } = await getPath(access, path, 30_000);
  if (status === 404) return [];
  if (status !== 200) throw new Error(`Discovery of ${apiVersion} failed: ${body}`);
  const { resources } = JSON.parse(body) as { resources: ServedResource[] };
  return resources.filter(({ name }) => !name.includes('/'));
}
