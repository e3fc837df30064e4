import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import type { AddressInfo, Server, Socket } from 'node:net';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import type { Timeouts } from '../../infra/kube/config.ts';
import { connectCluster } from '../../infra/kube/connect.ts';
import type { ApiRequest, Collection, KubeClient, ResourceType, WatchEvent } from '../../infra/kube/types.ts';
import type { ControlPlane } from '../../infra/sandbox/control-plane.ts';
import { startTcpProxy } from './tcp-proxy.ts';

let counter = 0;

export function unique(prefix: string): string {
  return `${prefix}-${++counter}`;
}

export function typeOf(apiVersion: string, kind: string, namespaced = true): ResourceType {
  const [version = '', group = ''] = apiVersion.split('/').reverse();
  return { group, version, kind, plural: `${kind.toLowerCase()}s`, namespaced };
}

export interface ClientSetup {
  /** Kubeconfig fields, over those that reach the control plane. */
  cluster?: object;
  /** Kubeconfig fields. Default: the administrator's token. */
  user?: object;
  timeouts?: Partial<Timeouts>;
}

/** A client for one test, made through a kubeconfig, and the outcome of each attempt that it makes. */
export async function testClient(plane: ControlPlane, { cluster, user, timeouts }: ClientSetup = {}) {
  const kubeconfig = join(plane.directory, unique('kubeconfig'));
  const name = 'test';
  const config = {
    'current-context': name,
    clusters: [
      { name, cluster: { server: plane.server, 'certificate-authority': plane.caFile, ...cluster } },
    ],
    users: [{ name, user: user ?? { token: plane.adminToken } }],
    contexts: [{ name, context: { cluster: name, user: name } }],
  };
  await writeFile(kubeconfig, stringify(config));
  const codes: (number | 'error')[] = [];
  const client = await connectCluster({ kubeconfig, timeouts, onRequest: ({ code }) => codes.push(code) });
  onTestFinished(() => client.close());
  return { client, codes };
}

/** The same, through a proxy that can misbehave. */
export async function behindProxy(plane: ControlPlane, setup: ClientSetup = {}) {
  const proxy = await startTcpProxy(Number(new URL(plane.server).port));
  onTestFinished(() => proxy.stop());
  return {
    proxy,
    ...(await testClient(plane, { ...setup, cluster: { server: `https://127.0.0.1:${proxy.port}` } })),
  };
}

export function creation(
  type: ResourceType,
  namespace: string | undefined,
  name: string,
  fields = {},
): ApiRequest {
  const apiVersion = type.group ? `${type.group}/${type.version}` : type.version;
  return {
    method: 'POST',
    type,
    namespace,
    body: { apiVersion, kind: type.kind, metadata: { name }, ...fields },
  };
}

/** Listens on a free loopback port until the test ends. */
export async function listen(server: Server): Promise<number> {
  const sockets: Socket[] = [];
  server.on('connection', (socket) => sockets.push(socket));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return (server.address() as AddressInfo).port;
}

export async function currentVersion(client: KubeClient, collection: Collection): Promise<string> {
  for await (const page of client.list(collection, 1)) return page.resourceVersion;
  throw new Error('A list had no page');
}

/** Reads a watch in the background. `ended` gives its error, or 'in good order'. */
export async function follow(client: KubeClient, collection: Collection, version?: string) {
  const from = version ?? (await currentVersion(client, collection));
  const events: WatchEvent[] = [];
  let opened = () => {};
  const opening = new Promise<void>((resolve) => (opened = resolve));
  const ended = (async () => {
    for await (const batch of client.watch(collection, from, opened)) events.push(...batch);
    return 'in good order';
  })().catch((error: unknown) => error);
  await Promise.race([opening, ended]);
  const names = () =>
    events.filter(({ type }) => type !== 'BOOKMARK').map(({ object }) => object.metadata.name);
  return { events, names, ended };
}
