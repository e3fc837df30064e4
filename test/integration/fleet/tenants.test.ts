// What a tenant is given, and kept from. The private addresses here are only judged, and never dialled.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { ClusterRole, defineController, EndpointSlice, Node, RoleBinding, Service } from 'longshore';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { Network } from '../../../functions/vulnerabilities/network.ts';
import { createClient } from '../../../infra/kube/client.ts';
import { kubeconfigOf, selectContext } from '../../../infra/kube/kubeconfig.ts';
import { listAll } from '../../../infra/kube/reads.ts';
import { AllowList } from '../../../infra/net/allow-list.ts';
import { createDial } from '../../../infra/net/dial.ts';
import type { LiveFleet } from '../../../worker/fleet/live-fleet.ts';
import { CliProcess } from '../../support/cli-process.ts';
import { type FleetRig, startFleetRig } from '../../support/fleet.ts';
import { SYSTEM_NAMESPACE } from '../../support/harness.ts';
import note, { Note } from '../../support/note-function.ts';

let rig: FleetRig;
let serviceIp: string;

const slice = (name: string, address: string, manager = 'endpointslice-controller.k8s.io') =>
  EndpointSlice.of({
    metadata: { namespace: 'default', name, labels: { 'endpointslice.kubernetes.io/managed-by': manager } },
    addressType: 'IPv4',
    endpoints: [{ addresses: [address], targetRef: { kind: 'Pod', name } }],
  });

beforeAll(async () => {
  rig = await startFleetRig({ members: 0 });
  const { admin } = rig;
  const service = Service.of({
    metadata: { namespace: 'default', name: 'redis' },
    spec: { ports: [{ port: 6379 }] },
  });
  serviceIp = (await admin.apply(service)).spec.clusterIP;
  const addresses = [
    { type: 'InternalIP', address: '172.20.0.5' },
    { type: 'Hostname', address: 'node' },
  ];
  const spec = { podCIDRs: ['172.30.1.0/24', 'fd12::/64'] };
  await admin.create(Node.of({ metadata: { name: 'node' }, spec, status: { addresses } }));
  await admin.apply(slice('pods', '172.20.0.6'));
  await admin.apply(slice('by-hand', '172.20.0.7', 'endpointslicemirroring-controller.k8s.io'));
  for (const tenant of ['shop', SYSTEM_NAMESPACE]) {
    await rig.register(rig, { tenant, name: 'east', namespaces: [`${tenant}-work`], definitions: [note] });
  }
});
afterAll(() => rig.stop());

/** The verdict of an installation's guard of a tenant, for a host that resolves to an address. */
async function guardWith(allowed: string, settings: object = {}, mayRead = true) {
  const app = await rig.install([note], {
    namespaces: ['home'],
    fleet: { hub: true, allowedServers: `127.0.0.1,${allowed}`, ...settings },
  });
  onTestFinished(() => app.stop());
  const role = app.rbac.find(({ kind }) => kind === ClusterRole.kind);
  const rules = role.rules.filter(({ resources }) => !resources.includes('endpointslices'));
  const fleet = app.runtime.fleet as LiveFleet;
  if (!mayRead) {
    await rig.admin.apply({ ...role, rules });
    await expect
      .poll(() => listAll(fleet.home.client, { type: EndpointSlice }).catch(String))
      .toContain('forbidden');
  }
  return (address: string, host = address, tenant = 'shop') => {
    const { id } = fleet.members().find(({ name }) => name === `${tenant}/east`)!;
    return (fleet.configOf(id)!.guard as AllowList).resolve(host, 443, [address]).then(
      () => 'open',
      ({ message }) => /is in the hub's own networks/.exec(message)?.[0] ?? message,
    );
  };
}

const CLOSED = "is in the hub's own networks";

test("a tenant cannot reach the hub's Services, pods and nodes, but can their neighbours in the subnet", async () => {
  const verdict = await guardWith('*', { hubNetworks: '172.31.0.0/16' });
  for (const address of [
    serviceIp,
    '172.20.0.5',
    '::ffff:172.20.0.5',
    '172.20.0.6',
    '172.30.1.9',
    'fd12::1',
    '172.31.2.3',
  ]) {
    expect([address, await verdict(address), await verdict(address, 'mine.example')]).toEqual([
      address,
      CLOSED,
      CLOSED,
    ]);
  }
  expect([await verdict('172.20.0.7'), await verdict('172.20.0.8')]).toEqual(['open', 'open']);
  expect(await verdict(serviceIp, serviceIp, SYSTEM_NAMESPACE)).toBe('open');
  await rig.admin.apply(slice('later', '172.20.0.9'));
  await expect.poll(() => verdict('172.20.0.9')).toBe(CLOSED);
});

test('an entry that names them opens them, and a wide one does not', async () => {
  const verdict = await guardWith(
    '172.20.0.0/16,172.20.0.6,172.30.1.0/24,vc.example,*.vc.svc,*.wide.example',
  );
  const open = [['172.20.0.6'], ['172.30.1.9'], [serviceIp, 'vc.example'], [serviceIp, 'a.vc.svc']];
  for (const [address, host] of open) expect(await verdict(address!, host)).toBe('open');
  expect([await verdict('172.20.0.5'), await verdict(serviceIp, 'a.wide.example')]).toEqual([CLOSED, CLOSED]);
});

test('without the permission to read a kind, private addresses stay closed until the networks are given', async () => {
  const unknown = await guardWith('*', {}, false);
  // Only an EndpointSlice tells of this pod.
  expect(await unknown('172.20.0.6')).toContain("the hub's own networks are not known");
  const verdict = await guardWith('*', { hubNetworks: '172.31.0.0/16' }, false);
  expect([await verdict('172.20.0.8'), await verdict('172.20.0.5')]).toEqual(['open', CLOSED]);
});

test('until the networks are known, a private address needs an entry', async () => {
  const find = async () => ({ bits: undefined, isComplete: false });
  const list = new AllowList(['*', '172.21.0.0/16'], undefined, { title: 'they', find });
  await expect(list.resolve('a.example', 443, ['172.20.0.8'])).rejects.toThrow('they are not known');
  const open = ['172.21.0.8', '2400::1'];
  expect(await list.resolve('a.example', 443, open)).toEqual(open);
});

async function listening(answer: Parameters<typeof createServer>[1]) {
  const server = createServer(answer);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close().closeAllConnections());
  return { server, address: `127.0.0.1:${(server.address() as AddressInfo).port}` };
}

test("a tenant's runs are kept from the same addresses, and the hub's own are not", async () => {
  const seen = new Map();
  const controller = defineController({
    name: 'note',
    for: Note,
    reconcile: (_, ctx) => void seen.set(ctx.cluster.tenant, ctx.closedNetworks),
  });
  const fleet = { hub: true, allowedServers: '127.0.0.1' };
  const app = await rig.install([controller], { namespaces: ['home'], fleet });
  onTestFinished(() => app.stop());
  for (const tenant of ['shop', SYSTEM_NAMESPACE])
    await rig.admin.apply(
      Note.of({ metadata: { namespace: `${tenant}-work`, name: 'a' }, spec: { text: '' } }),
    );
  await app.start();
  await expect.poll(() => seen.size).toBe(2);

  // All goes to this proxy, which leads nowhere.
  const { server, address } = await listening(() => {});
  server.on('connect', (_, socket) => socket.end('HTTP/1.1 403 Forbidden\r\n\r\n'));
  const verdict = (tenant: string, ...allowed: string[]) =>
    new Network({ allowed, plainHttp: [], proxy: `http://${address}` }, seen.get(tenant))
      .request('GET', new URL(`https://${serviceIp}/v2/`), {}, new AbortController().signal)
      .catch(({ reason, message }) => `${reason}: ${message}`);
  expect(await verdict('shop', '*')).toMatch(new RegExp(`^RegistryNotAllowed: .* ${CLOSED}`));
  expect(await verdict('shop', '*', serviceIp)).toContain('the proxy answered 403');
  expect(await verdict(SYSTEM_NAMESPACE, '*')).toContain('the proxy answered 403');
});

test('a server or proxy that is given by address is judged in full before it is dialled', async () => {
  const { server, address } = await listening(() => {});
  let connections = 0;
  server.on('connection', () => connections++);
  const guard = Object.assign(new AllowList(['127.0.0.1']), {
    resolve: () => Promise.reject(new Error('closed')),
  });
  for (const proxyUrl of [undefined, `http://${address}`]) {
    const dial = createDial(
      { server: `https://${address}`, proxyUrl, guard },
      {},
      5000,
      new AbortController().signal,
    );
    await expect(dial([])).rejects.toThrow('closed');
  }
  expect(connections).toBe(0);
});

async function tenantClient(address: string) {
  const clusters = [{ name: 'c', cluster: { server: `http://${address}` } }];
  const contexts = [{ name: 'c', context: { cluster: 'c' } }];
  const config = selectContext(kubeconfigOf({ clusters, contexts }, '/', 'test'), 'c');
  const client = await createClient({ ...config, guard: new AllowList(['127.0.0.1']) });
  onTestFinished(() => client.close());
  return client;
}

test("a tenant's answers, events and unfinished lists share 256 MiB, which they give back", async () => {
  const padding = Buffer.alloc(15 * 2 ** 20, ' ');
  let isAnswering = false;
  const { address } = await listening((request, response) => {
    if (request.url!.includes('limit='))
      return response.end(`{"metadata":{"continue":"on"},"items":[],"a":"${'a'.repeat(2 ** 20)}"}`);
    response.write(padding);
    if (isAnswering) response.end('{}');
  });
  const client = await tenantClient(address);
  const abort = new AbortController();
  const { signal } = abort;
  const get = (signal?: AbortSignal) => client.request({ method: 'GET', type: Node, name: 'a', signal });
  // Neither nine answers nor nine events are too much alone.
  const stalled = Array.from({ length: 9 }, () => [
    get(signal),
    client.watch({ type: Node, signal }, '1').next(),
  ]).flat();
  await expect(Promise.race(stalled)).rejects.toThrow('over 256 MiB together');
  abort.abort();
  await Promise.allSettled(stalled);
  await expect(listAll(client, { type: Node })).rejects.toThrow('over 256 MiB together');
  isAnswering = true;
  expect(await get()).toEqual({});
});

test('a refusal is not read past 16 MiB', async () => {
  const { address } = await listening((_, response) =>
    response.writeHead(500).end(Buffer.alloc(17 * 2 ** 20, ' ')),
  );
  const client = await tenantClient(address);
  await expect(client.request({ method: 'GET', type: Node, name: 'a' })).rejects.toThrow('16 MiB');
});

test('`tenant add` gives subjects their access and no more, and can be run again', async () => {
  async function add(...args: string[]) {
    const child = new CliProcess(['tenant', 'add', ...args], { env: { KUBECONFIG: rig.plane.kubeconfig } });
    return { code: await child.exited, text: child.stdout, errors: child.stderr };
  }
  async function may(user: string, verb: string, resource: string, namespace = 'bank') {
    const resourceAttributes = {
      namespace,
      verb,
      resource,
      group: resource === 'clusters' ? 'api.longshore.dev' : '',
    };
    const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
    return (await rig.admin.request('POST', path, { spec: { user, resourceAttributes } })).status.allowed;
  }
  const ci = 'system:serviceaccount:bank:ci';
  const subjects = '--subjects=user:ann,serviceaccount:ci';
  const [yaml, dry, system, wrong] = await Promise.all([
    add('bank', subjects, '-o', 'yaml'),
    add('bank', subjects, '--dry-run', '--tenants=shop'),
    add(SYSTEM_NAMESPACE, subjects),
    add('bank', '--subjects=ann'),
  ]);
  expect(parseAllDocuments(yaml.text).map((each) => each.get('kind'))).toEqual([
    'Namespace',
    'ServiceAccount',
    'Role',
    'RoleBinding',
  ]);
  expect(dry.text).toMatch(/would have:\n {2}applied Namespace bank\n[^]*does not read this namespace yet/);
  expect([system, wrong]).toMatchObject([
    { code: 1, errors: expect.stringContaining('cannot be a tenant') },
    { code: 1, errors: expect.stringContaining('--subjects') },
  ]);
  expect(await rig.admin.list(RoleBinding, { namespace: 'bank' })).toEqual([]);

  expect(await add('bank', subjects)).toMatchObject({ code: 0 });
  await expect.poll(() => may(ci, 'pause', 'clusters')).toBe(true);
  expect([await may(ci, 'get', 'secrets'), await may(ci, 'get', 'clusters', 'shop')]).toEqual([false, false]);
  expect((await add('bank', subjects, '--tenants=bank')).text).toBe('The tenant bank is up to date.\n');
  await add('bank', '--subjects=user:ann', '--access=read');
  await expect.poll(() => may('ann', 'pause', 'clusters')).toBe(false);
  expect([await may('ann', 'get', 'clusters'), await may(ci, 'pause', 'clusters')]).toEqual([true, true]);
});
