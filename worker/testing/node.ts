// A stand-in for a node, with which a test can have a Pod's port answered by a server of its own. It runs no container.
// The API server really forwards to it, so `ctx.service` takes the same way as in a cluster, permissions included.
import { once } from 'node:events';
import { createServer } from 'node:https';
import { type AddressInfo, connect } from 'node:net';
import type { WebSocket } from 'ws';
import type { KubeClient } from '../../infra/kube/types.ts';
import { fieldOf } from '../../infra/primitives/json.ts';
import { pause } from '../../infra/primitives/waiting.ts';
import { Node, Pod } from '../sdk/builtin.ts';
import { issueCertificate } from '../sdk/certificates.ts';
import type { ObjectKey } from '../sdk/kind.ts';
import type { Admin } from './admin.ts';

const NODE_NAME = 'sandbox';
const LOOPBACK = '127.0.0.1';
const CERTIFICATE_MS = 365 * 24 * 3_600_000;
const PAUSE_MS = 100;
const [DATA, ERROR] = [0, 1];

/** A server of the test's: a port of 127.0.0.1, or an address. */
export type LocalAddress = number | { host: string; port: number };

/** Where a Pod's port is answered. Undefined if nothing listens there. */
export type PortRoute = (pod: Required<ObjectKey>, port: number) => LocalAddress | undefined;

export interface KubeletEndpoint {
  /** The part of a Node's status that leads the API server here. */
  nodeStatus: Pick<NonNullable<Node['status']>, 'addresses' | 'daemonEndpoints'>;
  stop(): void;
}

/** Serves port-forward over WebSocket on loopback, as a kubelet and containerd do together. */
export async function startKubeletEndpoint(route: PortRoute): Promise<KubeletEndpoint> {
  const { WebSocketServer } = await import('ws');
  const pair = await issueCertificate({ commonName: NODE_NAME, hosts: [LOOPBACK], validity: CERTIFICATE_MS });
  const server = createServer(pair, (_, response) => {
    response.writeHead(404).end("The sandbox's node serves only port-forward over WebSocket");
  });
  const tunnels = new WebSocketServer({ server }).on('connection', (tunnel, request) => {
    const url = new URL(request.url!, `https://${LOOPBACK}`);
    const [, , namespace = '', name = ''] = url.pathname.split('/');
    const port = Number(url.searchParams.get('port'));
    forward(tunnel, port, route({ namespace, name }, port));
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  return {
    nodeStatus: {
      addresses: [{ type: 'InternalIP', address: LOOPBACK }],
      daemonEndpoints: { kubeletEndpoint: { Port: (server.address() as AddressInfo).port } },
    },
    stop() {
      for (const tunnel of tunnels.clients) tunnel.terminate();
      server.close();
      server.closeAllConnections();
    },
  };
}

/** infra/kube/port-forward.ts describes the protocol. */
function forward(tunnel: WebSocket, port: number, address: LocalAddress | undefined): void {
  const send = (channel: number, bytes: Buffer): void =>
    tunnel.send(Buffer.concat([Buffer.of(channel), bytes]));
  const fail = (why: string): void => {
    send(ERROR, Buffer.from(`error forwarding port ${port}: ${why}`));
    tunnel.close(1000);
  };
  const refuse = (): void => fail(`dial tcp4 ${LOOPBACK}:${port}: connect: connection refused`);
  tunnel.on('error', () => tunnel.terminate());
  for (const channel of [DATA, ERROR]) send(channel, Buffer.of(port & 0xff, port >> 8));
  if (address === undefined) return refuse();
  const socket = connect(
    typeof address === 'number' ? { host: LOOPBACK, port: address } : address,
  ).setNoDelay();
  socket.on('data', (bytes: Buffer) => send(DATA, bytes));
  socket.on('error', ({ code, message }: NodeJS.ErrnoException) =>
    code === 'ECONNREFUSED' ? refuse() : fail(message),
  );
  socket.on('close', () => tunnel.close(1000));
  tunnel.on('message', (message: Buffer) => message[0] === DATA && socket.write(message.subarray(1)));
  tunnel.on('close', () => socket.destroy());
}

/** The node of one sandbox cluster. It starts with its first Pod, and ends when `stopped` aborts. */
export class SandboxNode {
  /** By the Pod's namespace and name, so they outlast a crash test's rewind. */
  private readonly ports = new Map<string, Record<number, LocalAddress>>();
  private endpoint: Promise<KubeletEndpoint> | undefined;

  constructor(
    private readonly admin: Admin,
    private readonly client: KubeClient,
    private readonly stopped: AbortSignal,
  ) {}

  async runPod(key: string | ObjectKey, ports: Record<number, LocalAddress>): Promise<void> {
    const { admin, client } = this;
    const { name, namespace = 'default' } = typeof key === 'string' ? { name: key } : key;
    const pod = await client.request<Pod>({ method: 'GET', type: Pod, namespace, name });
    const { nodeStatus } = await (this.endpoint ??= this.start());
    // A crash test may have rewound the cluster to before the Node.
    await admin.apply(Node.of({ metadata: { name: NODE_NAME } }));
    await admin.patch(Node, NODE_NAME, { status: nodeStatus }, { subresource: 'status' });
    this.ports.set(`${namespace}/${name}`, ports);
    if (pod.spec?.nodeName !== NODE_NAME) {
      const body = { apiVersion: 'v1', kind: 'Binding', metadata: { name }, target: { name: NODE_NAME } };
      await client.request({ method: 'POST', type: Pod, namespace, name, subresource: 'binding', body });
    }
    const status = { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] };
    await admin.patch(Pod, { namespace, name }, { status }, { subresource: 'status' });
  }

  private async start(): Promise<KubeletEndpoint> {
    const endpoint = await startKubeletEndpoint(
      ({ namespace, name }, port) => this.ports.get(`${namespace}/${name}`)?.[port],
    );
    void (async () => {
      while (!this.stopped.aborted) {
        // What fails is tried again, and a sandbox that is broken says so itself.
        await this.endDeletedPods().catch(() => {});
        await pause(PAUSE_MS, this.stopped);
      }
      endpoint.stop();
    })();
    return endpoint;
  }

  /** A Pod that is bound stays until its kubelet says that it has ended. Resolves at the next change of a Pod. */
  private async endDeletedPods(): Promise<void> {
    const fieldSelector = `spec.nodeName=${NODE_NAME}`;
    const own = { type: Pod, fieldSelector, metadataOnly: true, signal: this.stopped };
    let version = '';
    for await (const { items, resourceVersion } of this.client.list(own)) {
      version = resourceVersion;
      for (const { metadata } of items) {
        const { namespace, name, uid } = metadata;
        // Once its grace period is 0, only finalizers hold it.
        if (!fieldOf(metadata, 'deletionGracePeriodSeconds')) continue;
        const body = { gracePeriodSeconds: 0, preconditions: { uid } };
        await this.client.request({ method: 'DELETE', type: Pod, namespace, name, body });
      }
    }
    for await (const events of this.client.watch(own, version)) if (events.length > 0) return;
  }
}
