// A member behind two agents and two gateways, all of them processes, with a watcher and a pool in this one.
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { request as httpRequest } from 'node:http';
import { connect, type Socket } from 'node:net';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { fileURLToPath } from 'node:url';
import { Redis } from 'ioredis';
import { ConfigMap, Secret } from 'longshore';
import { afterAll, beforeAll, expect, it, onTestFinished } from 'vitest';
import { createClient } from '../../../infra/kube/client.ts';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { RestClient } from '../../../infra/kube/rest-client.ts';
import { readStoredCredential } from '../../../infra/kube/stored-credential.ts';
import { createDial } from '../../../infra/net/dial.ts';
import { writeKubeconfig } from '../../../infra/sandbox/kubeconfig.ts';
import { Agent } from '../../../infra/tunnel/agent.ts';
import { MAX_STRANGERS } from '../../../infra/tunnel/entrance.ts';
import { AGENT_PROTOCOL, GATEWAY_NAME, greet, signedBy } from '../../../infra/tunnel/handshake.ts';
import { identityOf } from '../../../worker/fleet/agents.ts';
import type { LiveFleet } from '../../../worker/fleet/live-fleet.ts';
import { applyObject } from '../../../worker/manifests/account.ts';
import { tenantChanges } from '../../../worker/tools/onboarding/tenant.ts';
import {
  addBehindAgent,
  type AgentMember,
  connected,
  type GatewayFront,
  installAgent,
  invite,
  startConnectProxy,
  startGatewayFront,
  tunnelsOf,
} from '../../support/agents.ts';
import { capturedLog } from '../../support/captured-log.ts';
import { objectsIn } from '../../support/chart.ts';
import { type CliProcess, type LogLine, runCli } from '../../support/cli-process.ts';
import { type FleetRig, type MemberPlane, startFleetRig } from '../../support/fleet.ts';
import { type Installation, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { until } from '../../support/until.ts';
import note, { Note } from '../../support/note-function.ts';

const FUNCTIONS = `--functions=${fileURLToPath(new URL('../../support/note-function.ts', import.meta.url))}`;
const API_TOKEN = 'a-token-for-the-tests-of-agents-0123456789';
/** A watch that is cut sooner than this, twice at one checkpoint, is taken to be stuck. */
const LASTING_MS = 2100;

let rig: FleetRig;
let member: MemberPlane;
let front: GatewayFront;
let app: Installation;
let edge: AgentMember;
let added: Awaited<ReturnType<typeof runCli>>;
let beforeJoin: any;
const gateways: CliProcess[] = [];
const agents: CliProcess[] = [];
let counter = 0;

const decoded = (data: string) => Buffer.from(data, 'base64').toString();
const invitationOf = (manifest: any[]) => manifest.find(({ kind }) => kind === 'Secret').data;
const registration = (name: string) => app.runtime.fleet.registrations().find(({ ref }) => ref.name === name);
const configOf = (name: string) => (app.runtime.fleet as LiveFleet).configOf(registration(name)!.member!.id)!;
const newKey = () => generateKeyPairSync('ed25519').privateKey;
const everyTunnel = () => Promise.all(agents.map((agent) => connected(agent, 2)));
const cli = (...args: string[]) => runCli(args, { env: { ...app.env, KUBECONFIG: rig.plane.kubeconfig } });

function startGateway(index: number) {
  const flags = [FUNCTIONS, ...front.flagsOf(index), '--agent-image=registry.test/longshore:1'];
  return (gateways[index] = app.spawn(['serve', ...flags], { LONGSHORE_API_TOKEN: API_TOKEN }));
}

async function expectReconciled(namespace = 'edge') {
  const spec = { text: `change ${++counter}` };
  await member.admin.apply(Note.of({ metadata: { namespace, name: 'note' }, spec }));
  await expect.poll(async () => (await member.admin.get(ConfigMap, `${namespace}/note`))?.data).toEqual(spec);
}

async function shown(name: string) {
  const headers = { authorization: `Bearer ${API_TOKEN}` };
  const { items } = await (await gateways[0]!.fetch('/api/v1/clusters', { headers })).json();
  return items.find((each: any) => each.name === name);
}

/** Another registration of the member, in a namespace of its own. */
async function another(name: string, request: object = {}) {
  await member.admin.createNamespace(name);
  onTestFinished(() => rig.admin.delete(Secret, `shop/${name}`));
  const options = { definitions: [note], namespaces: [name], ...request };
  const made = await addBehindAgent(rig.plane, member, app.name, `shop/${name}`, options);
  await expect.poll(() => registration(name)?.member).toBeDefined();
  return made;
}

/** An agent in this process. `upstream` stands in for its route to the API server. */
async function runAgent({ kubeconfig, own }: AgentMember, upstream?: any, onDisowned?: any) {
  const config = await findClusterConfig({ kubeconfig });
  const client = await createClient(config);
  const rest = new RestClient(config, await readStoredCredential(config), {});
  const logs: LogLine[] = [];
  const agent = new Agent(client, upstream ?? rest, own, capturedLog(logs), onDisowned);
  onTestFinished(async () => {
    await agent.stop();
    await Promise.all([client.close(), rest.close()]);
  });
  return { agent, logs };
}

async function dialGateway(port: number, protocol: string) {
  const { data } = await rig.admin.get(ConfigMap, `${SYSTEM_NAMESPACE}/${app.name}-agents`);
  const route = { server: `https://127.0.0.1:${port}`, certificateName: GATEWAY_NAME };
  const socket = await createDial(route, { ca: data.ca }, 20_000, new AbortController().signal)([protocol]);
  onTestFinished(() => void socket.destroy());
  return socket as TLSSocket;
}

async function sayHello(cluster: string, token: string, key = newKey(), gateway = 0) {
  const socket = await dialGateway(front.ports[gateway]!.agents, AGENT_PROTOCOL);
  await greet(socket, { purpose: 'tunnel', cluster, token, ...signedBy(socket, key) });
  return socket;
}

/** A request as a worker's own code could send it, past the client's checks. */
async function sendRaw(name: string, options: object, body?: object) {
  const socket = await configOf(name).relay!(['http/1.1'], new AbortController().signal);
  onTestFinished(() => void socket.destroy());
  const sending = httpRequest({ ...options, createConnection: () => socket });
  return (await once(sending.end(body && JSON.stringify(body)), 'response'))[0];
}

const closeOf = (socket: Socket) =>
  new Promise((resolve) =>
    socket
      .on('error', () => {})
      .resume()
      .on('close', resolve),
  );

beforeAll(async () => {
  const auditPolicy = {
    omitStages: ['RequestReceived'],
    rules: [{ level: 'Metadata', userGroups: ['system:serviceaccounts'] }],
  };
  [rig, front] = await Promise.all([startFleetRig({ auditPolicy }), startGatewayFront(2)]);
  member = rig.members[0]!;
  app = await rig.install([note], { fleet: { hub: true, tenants: 'shop', agentRelays: front.relays } });
  await Promise.all([startGateway(0).ready(), startGateway(1).ready(), member.admin.createNamespace('edge')]);
  added = await cli('cluster', 'add', 'shop/edge', '--agent', '--crds', '--namespaces=edge', FUNCTIONS);
  expect(added.code, added.stderr).toBe(0);
  await Promise.all([app.startWatcher(), app.startPool()]);
  await until(async () => expect((beforeJoin = await shown('edge')).problem).toBeTruthy());
  edge = await installAgent(member, objectsIn(added.stdout));
  agents.push(edge.spawn(), edge.spawn());
  await everyTunnel();
});

afterAll(async () => {
  await edge?.stop();
  await rig?.stop();
  await front?.stop();
});

it('joins two replicas as one, reconciles under their account, and keeps no credential in the hub', async () => {
  expect(beforeJoin.problem).toContain('no agent has joined yet');
  expect(beforeJoin.agent).toEqual({ joined: false, connected: 0 });
  await expect.poll(async () => (await shown('edge')).agent).toEqual({ joined: true, connected: 2 });
  expect(added.stderr).toMatch(/Registered shop\/edge.*\n.*join token works once, and expires on/);
  await expectReconciled();
  await expect.poll(async () => (await shown('edge')).health).toBe('healthy');
  async function writers() {
    const events = (await readFile(member.plane.auditLog, 'utf8'))
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line));
    const writes = events.filter(
      ({ verb, objectRef }) => verb === 'patch' && objectRef.resource === 'configmaps',
    );
    return [...new Set(writes.map(({ user }) => user.username))];
  }
  await expect.poll(writers).toEqual([edge.user]);

  const { data } = await rig.admin.get(Secret, 'shop/edge');
  expect(Object.keys(data)).toEqual(['agent']);
  expect(JSON.parse(decoded(data.agent))).toEqual({ publicKey: expect.any(String) });
  const output = [added, ...gateways, ...agents].map(({ stderr }) => stderr).join();
  expect(output).not.toContain(decoded(invitationOf(edge.manifest).token));
});

it('prints pods that a restricted namespace admits', async () => {
  const { spec } = edge.manifest.find(({ kind }) => kind === 'Deployment');
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
  await member.admin.apply({
    apiVersion: 'v1',
    kind: 'Namespace',
    metadata: { name: edge.own.namespace, labels },
  });
  const pod = { metadata: { name: 'agent' }, spec: spec.template.spec };
  await member.admin.request('POST', `/api/v1/namespaces/${edge.own.namespace}/pods?dryRun=All`, pod);
  expect([spec.replicas, pod.spec.containers[0].image]).toEqual([2, 'registry.test/longshore:1']);
});

it('is checked by doctor through its agent', async () => {
  const { stdout } = await cli('doctor', FUNCTIONS);
  expect(stdout).toContain(`Logged in as ${edge.user}`);
  expect(stdout.slice(stdout.indexOf('Cluster shop/edge'))).not.toMatch(/ERROR|WARNING/);
});

it('goes on without a relist when any one gateway or agent is killed, frozen or stopped', async () => {
  await expectReconciled();
  await expect.poll(async () => (await shown('edge')).health).toBe('healthy');
  const lists = () => app.metric('longshore_relists_total', { cluster: 'shop/edge' });
  const before = await lists();
  expect(before).toBeGreaterThan(0);
  // Each fault strikes both in turn, since either may be the one that carries the watches.
  for (const [processes, restart] of [
    [gateways, startGateway],
    [agents, (index: number) => (agents[index] = edge.spawn())],
  ] as const) {
    for (const index of [0, 1]) {
      processes[index]!.signal('SIGSTOP');
      await expectReconciled();
      processes[index]!.signal('SIGCONT');
      await everyTunnel();
    }
    for (const [index, signal] of (['SIGKILL', 'SIGTERM'] as const).entries()) {
      await delay(LASTING_MS);
      expect(await processes[index]!.stop(signal)).toBe(signal === 'SIGTERM' ? 0 : signal);
      restart(index);
      await expectReconciled();
      await everyTunnel();
    }
  }
  expect(await lists()).toBe(before);
});

it.each(['gateways', 'agents'])('drops a write that outlives its lock in frozen %s', async (which) => {
  await everyTunnel();
  const client = await createClient(configOf('edge'));
  onTestFinished(() => client.close());
  const create = (name: string, beforeSend?: () => number) =>
    client.request({
      method: 'POST',
      type: ConfigMap,
      namespace: 'edge',
      body: { metadata: { name } },
      beforeSend,
    });
  await create(`${which}-in-time`, () => 20_000);

  const frozen = which === 'agents' ? agents : gateways;
  let checks = 0;
  for (const child of frozen) child.signal('SIGSTOP');
  const late = create(`${which}-late`, () => {
    if (checks++ > 0) throw new Error('the lock is lost');
    return 200;
  }).catch((error) => error.message);
  await delay(500);
  for (const child of frozen) child.signal('SIGCONT');
  expect(await late).toBe('the lock is lost');
  expect(await member.admin.get(ConfigMap, `edge/${which}-late`)).toBeUndefined();
});

it('sends a request only to its own API server, and only as itself', async () => {
  const headers = {
    host: new URL(rig.plane.server).host,
    authorization: `Bearer ${member.plane.adminToken}`,
    'impersonate-user': 'admin',
    'content-type': 'application/json',
    'longshore-expiry': '60000',
  };
  const review = { method: 'POST', path: '/apis/authentication.k8s.io/v1/selfsubjectreviews', headers };
  expect(JSON.parse(await text(await sendRaw('edge', review, {}))).status.userInfo.username).toBe(edge.user);
  for (const path of [
    `${rig.plane.server}/version`,
    `/api/v1/namespaces/${edge.own.namespace}/secrets/${edge.own.name}`,
  ])
    expect(JSON.parse(await text(await sendRaw('edge', { path })))).toMatchObject({
      code: 403,
      message: /^The agent/,
    });
});

it('relays only for a process that has the client key', async () => {
  const identity = identityOf(registration('edge')!.agent!);
  const { agents: agentsPort, relay } = front.ports[0]!;
  const hello = (socket: TLSSocket) => greet(socket, { identity, proof: 'x'.repeat(43) });
  await expect(hello(await dialGateway(relay, 'h2'))).rejects.toThrow("refuses this process's client key");
  await expect(hello(await dialGateway(agentsPort, AGENT_PROTOCOL))).rejects.toThrow(
    'has not proved its key',
  );
});

it('takes a join token once, for its own cluster, until it expires', async () => {
  const token = decoded(invitationOf((await another('once')).manifest).token);
  const stale = decoded(invitationOf((await another('stale', { joinLifetime: 1 })).manifest).token);
  await expect.poll(() => sayHello('shop/stale', stale).catch(String)).toContain('the join token expired');
  for (const cluster of ['shop/stale', 'shop/edge', 'blog/once'])
    await expect(sayHello(cluster, token)).rejects.toThrow('the join token is wrong or has been used');
  expect(registration('once')!.problem).toContain('no agent has joined yet');

  const keys = [newKey(), newKey()];
  const joins = await Promise.allSettled(
    keys.map((key, gateway) => sayHello('shop/once', token, key, gateway)),
  );
  expect(joins.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
  // An agent that never heard the answer tries again with the same key, which is good for no other cluster.
  const key = keys[joins.findIndex(({ status }) => status === 'fulfilled')]!;
  await sayHello('shop/once', token, key);
  await expect(sayHello('shop/edge', token, key)).rejects.toThrow('the join token is wrong');
  const [first, second] = [
    await dialGateway(front.ports[0]!.agents, AGENT_PROTOCOL),
    await dialGateway(front.ports[0]!.agents, AGENT_PROTOCOL),
  ];
  const replayed = greet(second, { purpose: 'tunnel', cluster: 'shop/once', ...signedBy(first, key) });
  await expect(replayed).rejects.toThrow('has not proved its key');

  // An admitted agent gets a bounded number of tunnels, and loses one that it floods with frames of an unknown type.
  const flooding = await sayHello('shop/once', token, key);
  const junk = Buffer.concat([Buffer.from([0, 0x40, 0, 0xee, 0, 0, 0, 0, 0]), Buffer.alloc(0x4000)]);
  const startedAt = performance.now();
  flooding.write(Buffer.concat([Buffer.from([0, 0, 0, 4, 0, 0, 0, 0, 0]), ...Array(200).fill(junk)]));
  await closeOf(flooding);
  expect(performance.now() - startedAt, 'sooner than for its silence').toBeLessThan(9000);
  const many = await Promise.all(
    Array.from({ length: 17 }, () => sayHello('shop/once', token, key).catch(String)),
  );
  expect(many).toContainEqual(expect.stringContaining('16 connections to this gateway already'));
});

it('bounds strangers in bytes, number and time', async () => {
  const { agents: port } = front.ports[0]!;
  const talker = await dialGateway(port, AGENT_PROTOCOL);
  await expect(greet(talker, { cluster: 'x'.repeat(5000) })).rejects.toThrow(/closed|ECONNRESET/);
  let open = 0;
  const closes: Promise<unknown>[] = [];
  while (closes.length < MAX_STRANGERS + 20) {
    const socket = connect(port, '127.0.0.1');
    closes.push(closeOf(socket).then(() => open--));
    open++;
    await once(socket, 'connect');
  }
  await expect(sayHello('shop/edge', 'wrong')).rejects.toThrow('the join token is wrong');
  expect(open).toBeLessThanOrEqual(MAX_STRANGERS);
  await Promise.all(closes);
});

it('dials through a proxy, says when no agent is connected, and is cut off when added again or removed', async () => {
  const { host, port } = new URL(front.url);
  const proxy = await startConnectProxy(host, Number(port));
  onTestFinished(proxy.stop);
  const far = await another('far', { agentProxy: `http://user:secret@127.0.0.1:${proxy.port}` });
  const first = await runAgent(far);
  await expectReconciled('far');
  expect(new Set(proxy.logins)).toEqual(new Set([`Basic ${btoa('user:secret')}`]));
  await first.agent.stop();
  await expect
    .poll(() => shown('far'))
    .toMatchObject({ health: 'unreachable', problem: expect.stringContaining('no agent is connected') });

  // Every other attempt to tidy up fails, as it does while the member's API server is down.
  let tidyings = 0;
  const second = await runAgent(far, undefined, async () => ++tidyings % 2 === 0);
  await connected(second, 2);
  const again = (replace: boolean) =>
    invite(rig.plane, app.name, 'shop/far', { definitions: [note], replace });
  await expect(again(false)).rejects.toThrow('Give --replace, which cuts its agent off');
  const { publicKey } = registration('far')!.agent!;
  const manifest = await again(true);
  await expect.poll(() => second.agent.unready()).toContain('the cluster was removed or added again');
  await expect.poll(() => tidyings).toBe(2);
  expect(registration('far')!.namespaces).toEqual(['far']);
  await installAgent(member, manifest);
  await expectReconciled('far');
  expect(registration('far')!.agent!.publicKey, 'a leaked key is left behind').not.toBe(publicKey);

  const { stdout } = await cli('cluster', 'remove', 'shop/far');
  expect(stdout).toMatch(/Its agent is cut off[^]*delete deployments,/);
  await expect.poll(() => tunnelsOf(second)).toBe(0);
  await expect.poll(() => tidyings).toBe(4);
});

it("is added by a tenant's admin, who may read nothing else of the installation's", async () => {
  const client = await createClient(await findClusterConfig({ kubeconfig: rig.plane.kubeconfig }));
  onTestFinished(() => client.close());
  const installation = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: app.name };
  async function grant(access: 'admin' | 'write') {
    const subjects = [{ kind: 'ServiceAccount', name: 'ci' } as const];
    const changes = await tenantChanges(client, { name: 'bank', access, subjects, installation });
    for (const { type, body } of changes) await applyObject(client, type, body);
    return changes;
  }
  await grant('admin');
  expect(await grant('admin')).toEqual([]);
  const { status } = await rig.admin.request('POST', '/api/v1/namespaces/bank/serviceaccounts/ci/token', {});
  const kubeconfig = `${rig.plane.directory}/bank.kubeconfig`;
  await writeKubeconfig(kubeconfig, { ...rig.plane, token: status.token });
  const manifest = await until(() => invite({ kubeconfig }, app.name, 'bank/till', { definitions: [note] }));
  expect(decoded(invitationOf(manifest).gateway)).toBe(front.url);

  async function mayGet(name: string) {
    const resourceAttributes = { namespace: SYSTEM_NAMESPACE, verb: 'get', resource: 'configmaps', name };
    const spec = { user: 'system:serviceaccount:bank:ci', resourceAttributes };
    const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
    return (await rig.admin.request('POST', path, { spec })).status.allowed;
  }
  expect([await mayGet(`${app.name}-agents`), await mayGet('other')]).toEqual([true, false]);
  await grant('write');
  await expect.poll(() => mayGet(`${app.name}-agents`)).toBe(false);
});

it('is added and removed through the API, with the manifest that the command prints', async () => {
  const api = (method: string, path: string, body?: object) =>
    gateways[0]!.fetch(`/api/v1/clusters${path}`, {
      method,
      headers: { authorization: `Bearer ${API_TOKEN}` },
      body: JSON.stringify(body),
    });
  await member.admin.createNamespace('kiosk');
  const wanted = { tenant: 'shop', name: 'kiosk', namespaces: ['kiosk'], agent: true, crds: true };
  const { join, agent, error } = await (await api('POST', '', wanted)).json();
  onTestFinished(() => api('DELETE', '/shop/kiosk').then(() => {}));
  expect([error, agent]).toEqual([undefined, { joined: false, connected: 0 }]);
  expect(join).toMatchObject({ command: expect.stringContaining(`-f ${join.fileName}`), warnings: [] });
  expect((await api('POST', '', wanted)).status).toBe(409);

  const manifest = objectsIn(join.manifest);
  const request = { definitions: [note], namespaces: ['kiosk'], dryRun: true };
  const blanking = (key: string, value: unknown) =>
    ['token', 'longshore.dev/invitation'].includes(key) ? '' : value;
  const apartFromToken = (objects: any[]) => JSON.parse(JSON.stringify(objects, blanking));
  expect(apartFromToken(manifest)).toEqual(
    apartFromToken(await invite(rig.plane, app.name, 'shop/kiosk', request)),
  );
  const kiosk = await installAgent(member, manifest);
  await runAgent(kiosk);
  await expectReconciled('kiosk');

  const noted = () => rig.admin.get(Secret, `${SYSTEM_NAMESPACE}/${kiosk.own.name}`);
  expect(await noted()).toBeDefined();
  expect((await api('DELETE', '/shop/kiosk')).status).toBe(204);
  expect(await noted()).toBeUndefined();
  await expect
    .poll(() => gateways[0]!.logs.filter((line) => line.target?.cluster === 'kiosk'))
    .toMatchObject([
      { outcome: 'done', target: { agent: true } },
      { status: 409 },
      { action: 'removeCluster' },
    ]);
  const { token } = invitationOf(manifest);
  for (const text of [token, decoded(token)]) expect(JSON.stringify(gateways[0]!.logs)).not.toContain(text);
});

it('refuses a second registration of the same cluster, once its agent shows which that is', async () => {
  await runAgent(await another('twin', { namespaces: ['edge'] }));
  await expect.poll(() => registration('twin')!.problem).toContain('registered already as edge');
});

it('reads from the API server no faster than the client does', async () => {
  let bytes = 0;
  const chunk = Buffer.alloc(65_536);
  const stream = { read: async () => ((bytes += chunk.length), chunk), cancel() {} };
  const sendOnce = async ({ path }: any) =>
    path === '/api/v1/endless'
      ? { status: 200, headers: {}, stream }
      : { status: 403, headers: {}, text: '' };
  await connected(await runAgent(await another('slow'), { sendOnce }), 2);
  await expect.poll(() => registration('slow')!.agent!.publicKey).toBeDefined();
  const response = await until(() => sendRaw('slow', { path: '/api/v1/endless' }));
  let seen = -1;
  await expect.poll(() => seen === (seen = bytes), { interval: 500 }).toBe(true);
  // Most of it is in the kernel's buffers.
  expect(bytes).toBeLessThan(64 * 2 ** 20);
  response.on('error', () => {}).resume();
  await expect.poll(() => bytes).toBeGreaterThan(seen);
});

it('keeps its tunnels when Redis is flushed, and learns the next CA before it is used', async () => {
  await everyTunnel();
  const disconnections = () =>
    agents.flatMap(({ logs }) => logs).filter(({ msg }) => msg.startsWith('Disconnected')).length;
  const before = disconnections();
  const redis = new Redis(rig.redis.url);
  await redis.flushall().finally(() => redis.disconnect());
  expect((await sendRaw('edge', { path: '/version' })).resume().statusCode).toBe(200);

  const key = `${SYSTEM_NAMESPACE}/${app.name}-agent-tls`;
  const annotate = (annotations: object) => rig.admin.patch(Secret, key, { metadata: { annotations } });
  const stored = () => rig.admin.get(Secret, key);
  await annotate({ 'longshore.dev/rotate': 'true' });
  await expect
    .poll(async () => (await stored()).metadata.annotations?.['longshore.dev/next-step'])
    .toBeDefined();
  const { data, metadata } = await stored();
  const noticeMs = Date.parse(metadata.annotations['longshore.dev/next-step']) - Date.now();
  expect(Math.round(noticeMs / 86_400_000), 'days for which an agent may be away').toBe(90);
  const announced = async () =>
    (await member.admin.get(Secret, `${edge.own.namespace}/${edge.own.name}`)).data['announced-ca'];
  await expect.poll(async () => decoded((await announced()) ?? '')).toBe(decoded(data['ca.crt']).trim());
  await annotate({ 'longshore.dev/next-step': new Date().toISOString() });
  await expect.poll(async () => (await stored()).data['tls.crt']).toBe(data['next.crt']);
  await connected(await runAgent(edge), 2);
  expect(disconnections()).toBe(before);
});
