import { mkdir, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { CustomResourceDefinition, Secret } from 'longshore';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { stringify } from 'yaml';
import type { KubeClient } from '../../../infra/kube/types.ts';
import { startCrdCheck } from '../../../worker/manager/crd-check.ts';
import { startService } from '../../../worker/manager/service.ts';
import { clusterSecret, poolSecret } from '../../../worker/fleet/cluster-secret.ts';
import type { Fleet } from '../../../worker/model/cluster.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';
import { ADMIN_TOKEN, ApiProbe } from '../../support/api.ts';
import { createAccess } from '../../support/fleet.ts';
import { type Harness, startHarness, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { listen, typeOf, unique } from '../../support/kube-harness.ts';
import note, { Note } from '../../support/note-function.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import {
  adminKubeconfig,
  anotherProcess,
  clusterOf,
  kubeconfigText,
  registrationIn,
} from '../../support/registrations.ts';
import { startTcpProxy } from '../../support/tcp-proxy.ts';

const definitions = [note];
let hub: Harness;

beforeAll(async () => void (hub = await startHarness()));
afterEach(() => hub.reset());
afterAll(() => hub?.stop());

/** The hub keeps to one namespace, so that its server can be a member too. */
async function install(settings: object = {}, crds = true) {
  const tenant = unique('shop');
  const fleet = { hub: true, allowedServers: '127.0.0.1', tenants: tenant, ...settings };
  const app = await hub.install(definitions, { namespaces: ['own'], fleet, crds });
  async function register(name: string, kubeconfig: string, rest: object = {}) {
    await hub.admin.apply(clusterSecret({ tenant, name, kubeconfig, namespaces: [name], ...rest }));
    return memberIn(app.runtime.fleet, `${tenant}/${name}`);
  }
  return { app, tenant, register };
}

async function memberIn(fleet: Fleet, ref: string) {
  await expect.poll(() => registrationIn(fleet, ref)).toMatchObject({ problem: undefined });
  return registrationIn(fleet, ref)!.member!;
}

async function whoIs(client: KubeClient): Promise<string> {
  const type = typeOf('authentication.k8s.io/v1', 'SelfSubjectReview', false);
  return (await client.request<any>({ method: 'POST', type, body: {} })).status.userInfo.username;
}

test('a name is checked at the address that is dialled, and a proxy is given that address', async () => {
  const target = await startTcpProxy(Number(new URL(hub.plane.server).port));
  onTestFinished(() => target.stop());
  const asked: string[] = [];
  const proxyPort = await listen(
    createServer().on('connect', ({ url = '' }, socket) => {
      asked.push(url);
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      pipeline(socket, connect(target.port, '127.0.0.1'), socket, () => {});
    }),
  );
  const cluster = {
    ...clusterOf(hub.plane, `https://localhost:${target.port}`),
    'tls-server-name': '127.0.0.1',
  };
  const user = { token: hub.plane.adminToken };
  const direct = kubeconfigText(cluster, user);
  const proxied = kubeconfigText({ ...cluster, 'proxy-url': `http://127.0.0.1:${proxyPort}` }, user);

  const strict = await install({ allowedServers: `127.0.0.2,127.0.0.1:${proxyPort}` });
  const cause = 'resolves to no address that is allowed';
  await expect(whoIs((await strict.register('a', direct)).client)).rejects.toThrow(cause);
  await expect(whoIs((await strict.register('b', proxied)).client)).rejects.toThrow(cause);
  const attempt = strict.app.runtime.fleet.registry!.register({
    tenant: strict.tenant,
    name: 'c',
    kubeconfig: direct,
  });
  await expect(attempt).rejects.toMatchObject({ kind: 'invalid', message: expect.stringContaining(cause) });
  expect([target.accepted, asked]).toEqual([0, []]);

  const open = await install();
  expect(await whoIs((await open.register('a', direct)).client)).toBe('admin');
  expect(await whoIs((await open.register('b', proxied)).client)).toBe('admin');
  expect(new Set(asked)).toEqual(new Set([`127.0.0.1:${target.port}`]));
});

test("a kubeconfig without a user does not borrow the hub's, and a registration can only lower its limits", async () => {
  const { register } = await install({ clusterRate: 20, clusterBurst: 1 });
  const anonymous = await register('a', kubeconfigText(clusterOf(hub.plane), {}));
  await expect(whoIs(anonymous.client)).rejects.toThrow('system:anonymous');
  const { client } = await register('b', adminKubeconfig(hub.plane), { limits: { rate: 1000, burst: 1000 } });
  const startedAt = performance.now();
  await Promise.all(Array.from({ length: 8 }, () => whoIs(client)));
  expect(performance.now() - startedAt).toBeGreaterThan(300);
});

test('the API tells a refused registration from a cluster that cannot be reached', async () => {
  const { app, tenant, register } = await install();
  const closing = await listen(createServer().on('connection', (socket) => socket.destroy()));
  await register('down', adminKubeconfig(hub.plane, `https://127.0.0.1:${closing}`));
  await hub.admin.apply(clusterSecret({ tenant, name: 'bad', kubeconfig: 'clusters: [' }));
  await app.startWatcher();
  const address = { host: '127.0.0.1', port: 0 };
  const service = await startService(app.runtime, address, () => [], undefined, { apiToken: ADMIN_TOKEN });
  onTestFinished(() => service.stop());
  const root = (await ApiProbe.open(service.url)).as(ADMIN_TOKEN);
  await expect
    .poll(async () => (await root(`GET /clusters?tenant=${tenant}`)).body.items, { interval: 200 })
    .toMatchObject([
      { name: 'bad', health: 'refused', problem: expect.stringContaining('not valid YAML') },
      { name: 'down', health: 'unreachable', problem: expect.stringContaining('Cannot reach') },
    ]);
});

test("a profile's plugin is run again as its token expires", async () => {
  const directory = join(hub.plane.directory, 'profile');
  await mkdir(directory);
  const script = `#!/bin/sh
    printf '{"apiVersion":"client.authentication.k8s.io/v1beta1","status":%s}' "$(cat "$TOKENS/$1")"`;
  await writeFile(join(directory, 'login'), script, { mode: 0o755 });
  const cloud = {
    command: './login',
    args: ['{tenant}.{cluster}'],
    env: { TOKENS: directory },
    tenants: ['*'],
    servers: [new URL(hub.plane.server).host],
    parameters: { cluster: '[a-z]+' },
  };
  const credentialProfiles = join(directory, 'profiles.yaml');
  await writeFile(credentialProfiles, stringify({ profiles: { cloud } }));
  const { tenant, register } = await install({ credentialProfiles });
  const grant = async () => {
    const { token, user } = await createAccess(hub, { definitions, namespaces: ['a'] });
    const status = { token, expirationTimestamp: new Date(Date.now() + 10_500).toISOString() };
    await writeFile(join(directory, `${tenant}.east`), JSON.stringify(status));
    return user;
  };
  const first = await grant();
  const kubeconfig = kubeconfigText(clusterOf(hub.plane), {});
  const { client } = await register('a', kubeconfig, { profile: 'cloud', parameters: { cluster: 'east' } });
  expect(await whoIs(client)).toBe(first);
  const second = await grant();
  await expect.poll(() => whoIs(client)).toBe(second);
});

test("a pool works with its own credentials or not at all, and may not read the registrations'", async () => {
  const { app, tenant, register } = await install();
  const [broad] = await Promise.all(
    ['a', 'b', 'c'].map((name) => register(name, adminKubeconfig(hub.plane))),
  );
  await Promise.all(['b', 'c'].map((name) => hub.admin.createNamespace(name)));
  const narrow = await createAccess(hub, { definitions, namespaces: ['a'] });
  await hub.admin.createNamespace('pool');
  await hub.admin.apply(poolSecret('pool', { tenant, name: 'a', kubeconfig: narrow.kubeconfig }));
  const elsewhere = adminKubeconfig(hub.plane, `${hub.plane.server}/other`);
  await hub.admin.apply(poolSecret('pool', { tenant, name: 'c', kubeconfig: elsewhere }));
  const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: app.name };
  const rbac = rbacOf(definitions, { ...identity, namespaces: ['own'], hub: { sources: [], pool: 'pool' } });
  for (const object of rbac) await hub.admin.apply(object);
  const path = `/api/v1/namespaces/${SYSTEM_NAMESPACE}/serviceaccounts/${app.name}-pool/token`;
  const { token } = (await hub.admin.request('POST', path, {})).status;
  const kubeconfig = join(hub.plane.directory, 'pool.kubeconfig');
  await writeFile(kubeconfig, kubeconfigText(clusterOf(hub.plane), { token }));

  const settings = { kubeconfig, context: 'x', poolCredentials: 'pool' };
  const pool = await anotherProcess(app, settings);
  expect((await memberIn(pool, `${tenant}/a`)).id).toBe(broad!.id);
  const problems = () => ['b', 'c'].map((name) => registrationIn(pool, `${tenant}/${name}`)?.problem);
  await expect
    .poll(problems)
    .toEqual([expect.stringContaining('no credentials'), expect.stringContaining('another server')]);
  expect(
    pool
      .members()
      .map(({ name }) => name)
      .sort(),
  ).toEqual(['hub', `${tenant}/a`]);
  const read = pool.home.client.request({ method: 'GET', type: Secret, namespace: tenant, name: 'a' });
  await expect(read).rejects.toMatchObject({ status: 403 });

  const notes = notesIn(hub.admin, 'a');
  await notes.write('first', 'hello');
  await app.spawn(['watch', '--functions', NOTE_FUNCTION]).ready();
  const flags = ['--kubeconfig', kubeconfig, '--context', 'x', '--pool-credentials', 'pool'];
  app.spawn(['work', '--functions', NOTE_FUNCTION, ...flags]);
  await expect.poll(() => notes.copyOf('first')).toBe('hello');
  const written = async () => (await narrow.writes()).map(({ objectRef }) => objectRef.resource);
  await expect.poll(written).toContain('configmaps');

  await app.runtime.fleet.registry!.setMode({ tenant, name: 'a' }, 'paused');
  await expect.poll(() => pool.member(broad!.id)?.mode).toBe('paused');
  await hub.admin.delete(Secret, `pool/${tenant}.a`);
  await expect.poll(() => pool.member(broad!.id)).toBeUndefined();
});

test("CRDs are installed where a function is enabled and active, once, and never over another's", async () => {
  const { app, register } = await install({ enable: 'note:env=prod' }, false);
  const name = Note.crd().metadata.name;
  const installed = () => hub.admin.get(CustomResourceDefinition, name);
  await hub.admin.delete(CustomResourceDefinition, name);
  await expect.poll(installed).toBeUndefined();
  const access = await createAccess(hub, { definitions, namespaces: ['a'], crds: false });
  const reads = async () =>
    (await access.requests()).filter(({ objectRef }) => objectRef?.name === name).length;
  const options = {
    inMembers: true,
    installCrds: true,
    systemNamespace: SYSTEM_NAMESPACE,
    serviceAccount: app.name,
  };
  let role = startCrdCheck(app.runtime, [Note], options);
  onTestFinished(() => role.stop());
  const restart = async () => {
    await role.stop();
    const before = await reads();
    role = startCrdCheck(app.runtime, [Note], options);
    await expect.poll(reads).toBeGreaterThan(before);
  };

  await register('a', access.kubeconfig);
  await register('a', access.kubeconfig, { labels: { env: 'prod' }, mode: 'paused' });
  await register('a', access.kubeconfig, { labels: { env: 'prod' }, mode: 'observe' });
  await expect.poll(reads).toBeGreaterThan(1);
  expect(await access.writes()).toEqual([]);
  await register('a', access.kubeconfig, { labels: { env: 'prod' }, mode: 'active' });
  await expect.poll(installed).toBeDefined();
  await restart();

  const older: any = await installed();
  const outdated = structuredClone(older.spec);
  delete outdated.versions[0].schema.openAPIV3Schema.properties.spec.properties.wait;
  const metadata = { name, annotations: older.metadata.annotations };
  await hub.admin.apply({ ...Note.crd(), metadata, spec: outdated }, 'longshore-crds');
  await restart();
  await expect.poll(async () => (await installed()).spec).toEqual(older.spec);

  // A newer release has added a field, and another has renamed one.
  for (const [base, said] of [
    [older.spec, 'it has more fields'],
    [outdated, 'would prune v1 spec.colour'],
  ]) {
    const spec = structuredClone(base);
    spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.colour = { type: 'string' };
    await hub.admin.apply({ ...Note.crd(), metadata, spec }, 'longshore-crds');
    await restart();
    await expect.poll(() => app.logs.map(({ msg }) => msg)).toContainEqual(expect.stringContaining(said));
    expect((await installed()).spec).toEqual(spec);
  }

  await hub.admin.patch(CustomResourceDefinition, name, { metadata: { annotations: null }, spec: outdated });
  await restart();
  await expect
    .poll(() => app.logs.map(({ msg }) => msg))
    .toContainEqual(expect.stringMatching(/CRD differs.* Apply/));
  expect((await access.writes()).map(({ verb }) => verb)).toEqual(['patch', 'patch']);
});
