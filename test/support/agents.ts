/**
 * Puts a member behind agents. The gateways share one address for agents and one for the relay, as behind Services.
 *
 *   const front = await startGatewayFront(2);
 *   const app = await rig.install([note], { fleet: { hub: true, agentRelays: front.relays } });
 *   const gateway = app.spawn(['serve', '--functions', path, ...front.flagsOf(0)]);   // the same flags restart it
 *   await gateway.ready();
 *   const edge = await addBehindAgent(rig.plane, rig.members[0], app.name, 'shop/edge', { definitions: [note] });
 *   const agent = edge.spawn();   // as many as you like
 *   await connected(agent, 2);
 *   await edge.stop();  await front.stop();
 */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { join } from 'node:path';
import type { ControlPlane } from '../../infra/sandbox/control-plane.ts';
import { writeKubeconfig } from '../../infra/sandbox/kubeconfig.ts';
import { freePort } from '../../infra/sandbox/process.ts';
import { addAgent } from '../../worker/tools/onboarding/agent.ts';
import { openHub } from '../../worker/tools/onboarding/hub.ts';
import type { AddRequest } from '../../worker/tools/onboarding/proposal.ts';
import { CliProcess } from './cli-process.ts';
import type { MemberPlane } from './fleet.ts';
import { SYSTEM_NAMESPACE } from './harness.ts';
import { until } from './until.ts';

export type GatewayFront = Awaited<ReturnType<typeof startGatewayFront>>;
export type AgentMember = Awaited<ReturnType<typeof installAgent>>;

/** Ports for `count` gateways, and balancers that pick one at random, whether or not it is up. */
export async function startGatewayFront(count: number) {
  const ports: { agents: number; relay: number }[] = [];
  while (ports.length < count) ports.push({ agents: await freePort(), relay: await freePort() });
  const balance = (which: 'agents' | 'relay') =>
    serve(
      createServer({ noDelay: true }, (socket) =>
        splice(socket, ports[Math.floor(Math.random() * count)]![which]),
      ),
    );
  const [agents, relay] = await Promise.all([balance('agents'), balance('relay')]);
  const url = `https://127.0.0.1:${agents.port}`;
  return {
    ports,
    url,
    /** For `--agent-relays`. */
    relays: `127.0.0.1:${relay.port}`,
    flagsOf: (index: number) => [
      `--agent-url=${url}`,
      `--agent-listen=127.0.0.1:${ports[index]!.agents}`,
      `--relay-listen=127.0.0.1:${ports[index]!.relay}`,
    ],
    stop: () => Promise.all([agents.stop(), relay.stop()]),
  };
}

/** `cluster add --agent --crds` in this process, once a gateway has run. It returns the manifest. */
export async function invite(
  hub: Pick<ControlPlane, 'kubeconfig'>,
  serviceAccount: string,
  cluster: string,
  request: Omit<AddRequest, 'ref'>,
): Promise<any[]> {
  const [tenant = '', name = ''] = cluster.split('/');
  const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount };
  const opened = await openHub({ ...identity, kubeconfig: hub.kubeconfig, context: undefined });
  const adding = addAgent(opened, { ref: { tenant, name }, agent: true, crds: true, ...request });
  return (await adding.finally(() => opened.client.close())).manifest;
}

export async function addBehindAgent(
  hub: Pick<ControlPlane, 'kubeconfig'>,
  member: MemberPlane,
  serviceAccount: string,
  cluster: string,
  request: Omit<AddRequest, 'ref'>,
) {
  return installAgent(member, await invite(hub, serviceAccount, cluster, request));
}

/** Applies a manifest. Its agents are processes, with the pods' arguments and ServiceAccount. */
export async function installAgent({ plane, admin }: MemberPlane, manifest: any[]) {
  for (const object of manifest) await admin.apply(object);
  const { metadata, spec } = manifest.find(({ kind }) => kind === 'Deployment');
  const { namespace, name } = metadata;
  const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
  const { status } = await admin.request('POST', path, { spec: { expirationSeconds: 86_400 } });
  const kubeconfig = join(plane.directory, `${name}.kubeconfig`);
  await writeKubeconfig(kubeconfig, { ...plane, token: status.token });
  const args = spec.template.spec.containers[0].args.filter(
    (arg: string) => !/^--(webhook-)?listen/.test(arg),
  );
  const processes: CliProcess[] = [];
  return {
    manifest,
    own: { namespace, name },
    user: `system:serviceaccount:${namespace}:${name}`,
    kubeconfig,
    spawn(...flags: string[]) {
      processes.push(new CliProcess([...args, ...flags], { env: { KUBECONFIG: kubeconfig } }));
      return processes.at(-1)!;
    },
    stop: () => Promise.all(processes.map((child) => child.stop('SIGKILL'))),
  };
}

export function tunnelsOf(agent: Pick<CliProcess, 'logs'>): number {
  return agent.logs.findLast((line) => 'tunnels' in line)?.tunnels ?? 0;
}

export function connected(agent: Pick<CliProcess, 'logs'>, tunnels: number): Promise<void> {
  return until(() => assert.equal(tunnelsOf(agent), tunnels, JSON.stringify(agent.logs.slice(-5))));
}

/** An HTTP proxy that allows one CONNECT, to `authority`, which it takes to a loopback port. */
export async function startConnectProxy(authority: string, port: number, path?: string) {
  const logins: (string | undefined)[] = [];
  const server = createHttpServer().on('connect', ({ url, headers }, socket: Socket) => {
    if (url !== authority) return void socket.end('HTTP/1.1 403 Forbidden\r\n\r\n');
    logins.push(headers['proxy-authorization']);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    splice(socket, port);
  });
  return { ...(await serve(server, path)), logins };
}

/** Joins a socket to a loopback port, or to the path of a unix socket. */
export function splice(socket: Socket, target: number | string): void {
  const address = typeof target === 'string' ? { path: target } : { host: '127.0.0.1', port: target };
  const upstream = connect({ ...address, noDelay: true });
  socket.on('error', () => {}).on('close', () => upstream.destroySoon());
  upstream.on('error', () => {}).on('close', () => socket.destroySoon());
  socket.pipe(upstream).pipe(socket);
}

async function serve(server: Server, path?: string) {
  const sockets = new Set<Socket>();
  server.on('connection', (socket) => sockets.add(socket.once('close', () => sockets.delete(socket))));
  await once(server.listen(path ? { path } : { host: '127.0.0.1', port: 0 }), 'listening');
  return {
    port: (server.address() as AddressInfo).port,
    async stop() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}
