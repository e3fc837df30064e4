import { once } from 'node:events';
import { createHash, X509Certificate } from 'node:crypto';
import { readFile, rename, writeFile } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { ConfigMap, defineController, Secret } from 'longshore';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { findClusterConfig } from '../../../infra/kube/connect.ts';
import { ClaimVerifier } from '../../../worker/fleet/claim-verifier.ts';
import { clusterSecret } from '../../../worker/fleet/cluster-secret.ts';
import { resolveConflicts } from '../../../worker/fleet/conflicts.ts';
import { SimpleFleet, whenKnown } from '../../../worker/fleet/members.ts';
import { openFleet } from '../../../worker/manager/runtime.ts';
import { createHandler } from '../../../worker/manager/serverless.ts';
import { FLEET } from '../../../worker/manager/settings/fleet.ts';
import { CLUSTER, FUNCTIONS, readSettings } from '../../../worker/manager/settings/settings.ts';
import type { Fleet, MemberChange } from '../../../worker/model/cluster.ts';
import { drain } from '../../../worker/pool/drain.ts';
import { keyspaceOf } from '../../../worker/store/keyspace.ts';
import { openStore } from '../../../worker/store/store.ts';
import { createAccess, type FleetRig, type MemberPlane, startFleetRig } from '../../support/fleet.ts';
import { type Installation, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { follow, listen, unique } from '../../support/kube-harness.ts';
import {
  adminKubeconfig,
  anotherProcess,
  base64,
  clusterOf,
  kubeconfigText,
  registrationIn,
} from '../../support/registrations.ts';
import { selfSigned } from '../../support/self-signed.ts';
import { inRedis } from '../../support/site-fleet.ts';
import { startTcpProxy } from '../../support/tcp-proxy.ts';

const definitions = [defineController({ name: 'idle', for: ConfigMap, reconcile() {} })];
let rig: FleetRig;
let member: MemberPlane;

beforeAll(async () => {
  rig = await startFleetRig({ members: 1 });
  member = rig.members[0]!;
});
afterEach(() => rig.reset());
afterAll(() => rig?.stop());

/** An installation with two tenants of its own. */
async function install(settings: object = {}) {
  const [shop, bank] = [unique('shop'), unique('bank')];
  const app = await rig.install(definitions, {
    fleet: { hub: true, allowedServers: '127.0.0.1', tenants: [shop, bank], ...settings },
  });
  const { fleet } = app.runtime;
  return { app, fleet, registry: fleet.registry!, shop, bank };
}

function put(ref: string, rest: object = {}) {
  const [tenant = '', name = ''] = ref.split('/');
  return rig.admin.apply(clusterSecret({ tenant, name, kubeconfig: adminKubeconfig(member.plane), ...rest }));
}

const shows = (fleet: Fleet, ref: string) => expect.poll(() => registrationIn(fleet, ref));
const working = { member: expect.anything(), problem: undefined };
const refused = (cause: string) => ({ member: undefined, problem: expect.stringContaining(cause) });

async function proxyTo({ plane }: MemberPlane) {
  const proxy = await startTcpProxy(Number(new URL(plane.server).port));
  onTestFinished(() => proxy.stop());
  return { proxy, server: `https://127.0.0.1:${proxy.port}` };
}

async function recordOf(tenant: string, name: string) {
  const records = await rig.admin.list(ConfigMap, { labelSelector: 'longshore.dev/fleet-record' });
  return records.find(({ data }) => JSON.parse(data.record).listing.name === `${tenant}/${name}`);
}

/** Waits until the hub records that the registration holds its claim. */
async function verified(tenant: string, name: string) {
  await expect.poll(async () => (await recordOf(tenant, name))?.data.record).toContain('"since"');
}

async function saved(kubeconfig: string): Promise<string> {
  const path = join(rig.plane.directory, unique('kubeconfig'));
  await writeFile(path, kubeconfig);
  return path;
}

/** A process that reaches the hub through a proxy. */
async function proxiedProcess(app: Installation) {
  const { proxy, server } = await proxyTo(rig);
  const kubeconfig = await saved((await readFile(app.kubeconfig, 'utf8')).replace(rig.plane.server, server));
  return { proxy, fleet: await anotherProcess(app, { kubeconfig }) };
}

describe('a Secret', () => {
  test('changes its credentials and options under one id, survives a bad edit, and is removed', async () => {
    const { app, fleet, shop } = await install();
    const ref = `${shop}/east`;
    const changes: MemberChange[] = [];
    fleet.subscribe((change) => changes.push(change));
    await put(ref, { labels: { env: 'dev' } });
    await shows(fleet, ref).toMatchObject(working);
    const { id, client } = registrationIn(fleet, ref)!.member!;
    expect(registrationIn(await anotherProcess(app), ref)!.member!.id).toBe(id);

    const watch = await follow(client, { type: ConfigMap, namespace: 'default' });
    const { kubeconfig, token, requests } = await createAccess(member, { definitions });
    await put(ref, { kubeconfig, labels: { env: 'prod' } });
    expect(await watch.ended).toBe('in good order');
    await follow(client, { type: ConfigMap, namespace: 'default' });
    await expect.poll(async () => (await requests()).map(({ verb }) => verb)).toContain('watch');
    await shows(fleet, ref).toMatchObject({ labels: { env: 'prod' } });
    expect(fleet.member(id)!.client).toBe(client);

    await put(ref, { kubeconfig: `token: "${token}`, mode: 'paused' });
    await shows(fleet, ref).toMatchObject({
      member: { id, mode: 'paused' },
      problem: expect.stringContaining('not valid YAML'),
    });
    await put(ref, { kubeconfig });
    await shows(fleet, ref).toMatchObject(working);
    expect(changes.every(({ after }) => after?.id === id)).toBe(true);

    await rig.admin.delete(Secret, ref);
    await shows(fleet, ref).toBeUndefined();
    expect(changes.at(-1)).toMatchObject({ before: { id }, after: undefined });
    const records = () =>
      rig.admin.list(ConfigMap, { labelSelector: `longshore.dev/fleet-record=${app.name}` });
    expect(JSON.stringify([app.logs, await records()])).not.toContain(token);
    await expect.poll(records).toHaveLength(1);
  });

  test('gives a new id to another address or another Secret under the old name', async () => {
    const { fleet, shop } = await install();
    const ref = `${shop}/east`;
    const { server } = await proxyTo(member);
    const ids = new Set<string | undefined>();
    const changesId = async (rest: object) => {
      await put(ref, rest);
      await expect.poll(() => ids.has(registrationIn(fleet, ref)?.member?.id)).toBe(false);
      ids.add(registrationIn(fleet, ref)?.member?.id);
    };
    ids.add(undefined);
    await changesId({});
    await changesId({ kubeconfig: adminKubeconfig(member.plane, server) });
    await rig.admin.delete(Secret, ref);
    await changesId({});
    expect(fleet.members()).toHaveLength(2);
  });

  test('of Cluster API or Argo CD is followed if asked for, and a clash of names is reported', async () => {
    const { app, fleet, registry, shop } = await install({ clusterSources: 'longshore,capi,argocd' });
    const create = (name: string, labels: object, stringData: object, annotations?: object) =>
      rig.admin.create({
        ...Secret.of({ metadata: { namespace: shop, name, labels, annotations } as any }),
        stringData,
      });
    const capi = { 'cluster.x-k8s.io/cluster-name': 'capi' };
    const value = adminKubeconfig(member.plane);
    await create('capi-ca', capi, { 'tls.key': 'private' });
    await create('capi-user-kubeconfig', capi, { value });
    await create('capi-kubeconfig', capi, { value }, { 'longshore.dev/namespaces': 'a' });
    const caData = clusterOf(member.plane)['certificate-authority-data'];
    const config = JSON.stringify({ bearerToken: member.plane.adminToken, tlsClientConfig: { caData } });
    const argo = { name: 'argo', server: member.plane.server, namespaces: 'b', config };
    await create('cluster-1', { 'argocd.argoproj.io/secret-type': 'cluster' }, argo);
    await create('repo', { 'argocd.argoproj.io/secret-type': 'repository' }, argo);
    await shows(fleet, `${shop}/capi`).toMatchObject({ ...working, source: 'capi', namespaces: ['a'] });
    await shows(fleet, `${shop}/argo`).toMatchObject({ ...working, source: 'argocd', namespaces: ['b'] });
    expect(fleet.members()).toHaveLength(3);
    await Promise.all([verified(shop, 'capi'), verified(shop, 'argo')]);
    const fetched = (await app.requests()).filter(
      ({ verb, resource }) => verb === 'get' && resource === 'secrets',
    );
    expect(new Set(fetched.map(({ name }) => name))).toEqual(new Set(['capi-kubeconfig']));

    expect(await registry.setMode({ tenant: shop, name: 'capi' }, 'paused')).toMatchObject({
      mode: 'paused',
    });
    await expect(registry.remove({ tenant: shop, name: 'capi' })).rejects.toThrow('Delete its Cluster');
    await expect(registry.remove({ tenant: shop, name: 'argo' })).rejects.toThrow('argocd cluster rm');
    await put(`${shop}/argo`, { namespaces: ['c'] });
    await shows(fleet, `${shop}/argo`).toMatchObject({
      problem: expect.stringContaining('has the same name'),
    });
    const plain = await anotherProcess(app, { clusterSources: 'longshore', serviceAccount: 'plain' });
    expect(plain.registrations().map(({ source }) => source)).toEqual(['kubeconfig', 'longshore']);
  });

  test('stays through an outage of the hub, and a tenant without a Role holds up nobody', async () => {
    const { app, shop } = await install();
    await put(`${shop}/east`);
    await put(`${shop}/west`, { kubeconfig: 'broken' });
    const { proxy, server } = await proxyTo(rig);
    const kubeconfig = join(rig.plane.directory, unique('proxied'));
    await writeFile(kubeconfig, (await readFile(app.kubeconfig, 'utf8')).replace(rig.plane.server, server));
    const fleet = await anotherProcess(app, { kubeconfig, tenants: [shop, 'gone'] });
    expect(fleet.members().find(({ isHub }) => isHub)!.id).toBe(
      app.runtime.fleet.members().find(({ isHub }) => isHub)!.id,
    );
    const before = fleet.members();
    const accepted = proxy.accepted;
    proxy.refuse();
    await rig.admin.delete(Secret, `${shop}/west`);
    await expect.poll(() => proxy.accepted).toBeGreaterThan(accepted + 5);
    expect([fleet.unready(), fleet.members(), fleet.registrations().length]).toEqual([undefined, before, 3]);
    const given = {
      hub: true,
      kubeconfig,
      redis: rig.redis.url,
      logLevel: 'error',
      controllers: definitions,
    };
    await expect(createHandler(given)({ deadline: 300 })).rejects.toThrow('The fleet is not known');
    proxy.resume();
    await shows(fleet, `${shop}/west`).toBeUndefined();
    expect(fleet.members()).toEqual(before);
  });
});

describe('a cluster that is registered twice', () => {
  test('is noticed under another address and as the hub, and the successor takes over', async () => {
    const { fleet, shop, bank } = await install();
    await put(`${shop}/east`, { namespaces: ['a', 'b'] });
    await verified(shop, 'east');
    const { server } = await proxyTo(member);
    await put(`${shop}/again`, { namespaces: ['b'], kubeconfig: adminKubeconfig(member.plane, server) });
    const unverified = { server, 'insecure-skip-tls-verify': true };
    const kubeconfig = kubeconfigText(unverified, { token: member.plane.adminToken });
    await put(`${bank}/no-ca`, { namespaces: ['a'], kubeconfig });
    await put(`${bank}/hub`, { kubeconfig: adminKubeconfig(rig.plane) });
    await put(`${bank}/beside`, { namespaces: ['c'] });
    await shows(fleet, `${bank}/beside`).toMatchObject(working);
    await shows(fleet, `${shop}/again`).toMatchObject(refused('registered already as east'));
    for (const name of ['no-ca', 'hub'])
      await shows(fleet, `${bank}/${name}`).toMatchObject(refused('already, with'));
    await rig.admin.delete(Secret, `${shop}/east`);
    await shows(fleet, `${shop}/again`).toMatchObject(working);
  });

  test('stays with its holder, whatever an older Secret of another tenant says', async () => {
    const { app, fleet, registry, shop, bank } = await install();
    await put(`${bank}/old`, { namespaces: ['a'] });
    await put(`${bank}/squatter`, {
      namespaces: ['b'],
      kubeconfig: kubeconfigText(clusterOf(member.plane), { token: 'x' }),
    });
    await verified(bank, 'old');
    await registry.register({
      tenant: shop,
      name: 'east',
      namespaces: ['b'],
      kubeconfig: adminKubeconfig(member.plane),
    });
    await shows(fleet, `${shop}/east`).toMatchObject(working);
    const changes: MemberChange[] = [];
    fleet.subscribe((change) => changes.push(change));
    await put(`${bank}/old`, { namespaces: ['a', 'b'] });
    for (const view of [fleet, await anotherProcess(app)]) {
      await shows(view, `${bank}/old`).toMatchObject(refused('registered already, with'));
      expect(
        view
          .members()
          .map(({ name }) => name)
          .sort(),
      ).toEqual(['hub', `${shop}/east`]);
    }
    // The holder stays a member throughout, and is now the cluster's first.
    expect(changes.map(({ before, after }) => [before?.name, after?.isFirst])).toEqual([
      [`${bank}/old`, undefined],
      [`${shop}/east`, true],
    ]);
  });
});

describe('two clusters behind one address', () => {
  /** A balancer that picks the cluster by the name in the TLS handshake. Every API server's certificate has both. */
  async function startBalancer() {
    const routes = { 'kubernetes.default': member.plane, kubernetes: rig.plane };
    const balancer = createServer((client) =>
      client.once('data', (hello) => {
        const plane = routes[hello.includes('kubernetes.default') ? 'kubernetes.default' : 'kubernetes'];
        const upstream = connect(Number(new URL(plane.server).port), '127.0.0.1');
        upstream.write(hello);
        pipeline(client, upstream, client, () => {});
      }),
    );
    const server = `https://127.0.0.1:${await listen(balancer)}`;
    const access = (name: keyof typeof routes) => ({
      cluster: { ...clusterOf(routes[name], server), 'tls-server-name': name },
      user: { token: routes[name].adminToken },
    });
    return { access, to: (name) => kubeconfigText(access(name).cluster, access(name).user) };
  }
  const running = { ...working, member: expect.objectContaining({ isProvisional: undefined }) };

  const specOf = async (key: string, createdAt: string, { kubeconfig }) => ({
    key,
    ref: { tenant: key.split('/')[0], name: key.split('/')[1] },
    source: 'longshore',
    createdAt,
    options: {},
    access: { address: 'one', revision: '1', config: await findClusterConfig({ kubeconfig }) },
  });

  test('are both admitted, and never run side by side once they are one', async () => {
    // The hub is one of the two, in a namespace that it does not claim itself.
    const [shop, bank] = [unique('shop'), unique('bank')];
    const settings = { hub: true, allowedServers: '127.0.0.1', tenants: [shop, bank] };
    const app = await rig.install(definitions, { namespaces: ['default'], fleet: settings });
    const { fleet } = app.runtime;
    const { to } = await startBalancer();
    const [east, west] = [`${shop}/east`, `${bank}/west`];
    const namespaces = ['a'];
    await put(east, { namespaces, kubeconfig: to('kubernetes.default') });
    await verified(shop, 'east');
    await fleet.registry!.register({ tenant: bank, name: 'west', namespaces, kubeconfig: to('kubernetes') });
    for (const view of [fleet, await anotherProcess(app)])
      for (const ref of [east, west]) await shows(view, ref).toMatchObject(running);

    const runs = (ref: string) => fleet.members().some((each) => each.name === ref && !each.isProvisional);
    const states: boolean[] = [];
    fleet.subscribe(() => states.push(runs(east) && runs(west)));
    await put(east, { namespaces, kubeconfig: to('kubernetes') });
    await shows(fleet, east).toMatchObject(refused('registered already, with'));
    expect(new Set(states)).toEqual(new Set([false]));

    // As after a rebuild, the uid in west's record is out of date when another registration finds the new one.
    await rig.admin.delete(Secret, east);
    const record = await recordOf(bank, 'west');
    const stale = record.data.record.replace(/"uid":"[^"]*"/, '"uid":"before-the-rebuild"');
    await rig.admin.patch(ConfigMap, `${SYSTEM_NAMESPACE}/${record.metadata.name}`, {
      data: { record: stale },
    });
    await put(`${shop}/late`, { namespaces, kubeconfig: to('kubernetes') });
    await expect.poll(async () => (await recordOf(shop, 'late'))?.data.record).toContain('"uid"');
    await shows(fleet, `${shop}/late`).toMatchObject(refused('registered already, with'));
    await shows(fleet, west).toMatchObject(running);
  });

  test.for(['cannot be asked again', 'is over its limit'])(
    'a new one is recorded, and the old one does not run, if the old one %s',
    async (fate) => {
      const stop = new AbortController();
      onTestFinished(() => stop.abort());
      const verifier = new ClaimVerifier({ kinds: [ConfigMap], signal: stop.signal, changed() {} } as any);
      const old = await specOf('shop/old', '2', member.plane);
      const specs: any[] = [old];
      const recorded = new Map();
      function advance() {
        for (const [key, claim] of verifier.advance(resolveConflicts(specs, recorded, 1), recorded))
          recorded.set(key, claim);
        return [...recorded.keys()];
      }
      await expect.poll(advance).toEqual(['shop/old']);
      // The verifier learns of the record in its next pass.
      advance();

      const { proxy, server } = await proxyTo(member);
      proxy.refuse();
      old.access.config = { ...old.access.config, server };
      if (fate === 'is over its limit')
        specs.push({
          ...old,
          key: 'shop/older',
          ref: { tenant: 'shop', name: 'older' },
          createdAt: '1',
          access: undefined,
        });
      specs.push(await specOf('bank/new', '3', rig.plane));
      await expect.poll(advance).toContain('bank/new');
      advance();
      const runs = resolveConflicts(specs, recorded, 1).filter(
        (each) => each.isAdmitted && !verifier.isUnconfirmed(each),
      );
      expect(runs.map(({ spec }) => spec.key)).toEqual(['bank/new']);
    },
  );

  test('a uid that another process has recorded puts the old one in doubt here too', async () => {
    const stop = new AbortController();
    onTestFinished(() => stop.abort());
    const verifier = new ClaimVerifier({ kinds: [ConfigMap], signal: stop.signal, changed() {} } as any);
    const old = await specOf('shop/old', '1', member.plane);
    const specs = [old];
    const recorded = new Map();
    const sideBySide: string[][] = [];
    function runs() {
      const resolutions = resolveConflicts(specs, recorded, 10);
      for (const [key, claim] of verifier.advance(resolutions, recorded)) recorded.set(key, claim);
      const running = resolutions.filter((each) => each.isAdmitted && !verifier.isUnconfirmed(each));
      if (running.length > 1) sideBySide.push(running.map(({ spec }) => spec.key));
      return running.map(({ spec }) => spec.key);
    }
    await expect.poll(() => (runs(), recorded.size)).toBe(1);
    expect(runs()).toEqual(['shop/old']);

    // The address now leads to another cluster, which the old credentials cannot reach.
    const { proxy, server } = await proxyTo(member);
    proxy.refuse();
    old.access.config = { ...old.access.config, server };
    const { uid } = (await rig.admin.get({ apiVersion: 'v1', kind: 'Namespace' }, 'kube-system')).metadata;
    const { claim, since } = recorded.get('shop/old');
    specs.push(await specOf('bank/new', '2', rig.plane));
    recorded.set('bank/new', { claim: { ...claim, uid }, since: since + 1 });
    await expect.poll(runs).toContain('bank/new');
    expect(sideBySide).toEqual([]);
  });

  test('are both members of --all-contexts from the start, also in a brief process', async () => {
    const app = await rig.install(definitions, { fleet: { allContexts: true } });
    const { access } = await startBalancer();
    const names = { home: 'kubernetes', east: 'kubernetes.default', again: 'kubernetes.default' } as const;
    const entries = (field: 'cluster' | 'user') =>
      Object.entries(names).map(([name, route]) => ({ name, [field]: access(route)[field] }));
    const contexts = Object.keys(names).map((name) => ({ name, context: { cluster: name, user: name } }));
    const config = {
      'current-context': 'home',
      clusters: entries('cluster'),
      users: entries('user'),
      contexts,
    };
    const given = { kubeconfig: await saved(JSON.stringify(config)) };
    for (const isBrief of [false, true]) {
      const settings = readSettings({ ...FUNCTIONS, ...CLUSTER, ...FLEET }, given, app.env);
      const fleet = await openFleet(settings, { ...app.runtime, isBrief });
      onTestFinished(() => fleet.close());
      await whenKnown(fleet, 120_000);
      expect(fleet.registrations()).toMatchObject([running, refused('already as again'), running]);
    }
  });
});

test('the registry creates, pauses and removes its own Secrets, and names the cause of a refusal', async () => {
  const { app, fleet, registry, shop, bank } = await install({ maxClustersPerTenant: 1 });
  const east = { tenant: shop, name: 'east', namespaces: ['a'], kubeconfig: adminKubeconfig(member.plane) };
  expect(await registry.register({ ...east, mode: 'observe' })).toMatchObject({
    ...working,
    mode: 'observe',
  });
  await rig.admin.create(
    Secret.of({ metadata: { namespace: bank, name: 'taken' }, data: { a: base64('b') } }),
  );
  const other = { ...east, tenant: bank, namespaces: ['b'] };
  for (const [given, kind, cause] of [
    [east, 'conflict', 'east is registered already'],
    [{ ...other, tenant: shop, name: 'west' }, 'conflict', 'limit of 1 clusters'],
    [{ ...other, name: 'taken' }, 'conflict', 'has a Secret named taken'],
    [{ ...other, kubeconfig: adminKubeconfig(rig.plane) }, 'conflict', 'registered already, with'],
    [{ ...other, tenant: 'default' }, 'invalid', 'default is not a tenant'],
    [{ ...other, name: '../x' }, 'invalid', 'name: must be'],
    [{ ...other, labels: { 'argocd.argoproj.io/secret-type': 'cluster' } }, 'invalid', 'is reserved'],
    [{ ...other, kubeconfig: adminKubeconfig(member.plane, 'https://127.0.0.2') }, 'invalid', 'allow-list'],
  ] as const) {
    await expect(registry.register(given as any)).rejects.toMatchObject({
      kind,
      message: expect.stringContaining(cause),
    });
  }
  await expect(registry.remove({ tenant: bank, name: 'taken' })).rejects.toMatchObject({ kind: 'missing' });

  expect((await registry.setMode(east, 'paused')).member?.mode).toBe('paused');
  expect(registrationIn(await anotherProcess(app), `${shop}/east`)?.mode).toBe('paused');
  await registry.remove(east);
  expect([fleet.members().length, await rig.admin.get(Secret, `${shop}/east`)]).toEqual([1, undefined]);
});

test('--all-contexts follows the file, goes on beside a broken context, and keeps modes in the hub', async () => {
  const app = await rig.install(definitions, { fleet: { allContexts: true } });
  const kubeconfig = join(rig.plane.directory, unique('contexts'));
  const save = async (contexts: Record<string, string>) => {
    const planes = Object.entries({ hub: rig.plane, member: member.plane });
    const config = {
      'current-context': 'home',
      clusters: planes.map(([name, plane]) => ({ name, cluster: clusterOf(plane) })),
      users: planes.map(([name, plane]) => ({ name, user: { token: plane.adminToken } })),
      contexts: Object.entries(contexts).map(([name, to]) => ({ name, context: { cluster: to, user: to } })),
    };
    await writeFile(`${kubeconfig}.new`, JSON.stringify(config));
    await rename(`${kubeconfig}.new`, kubeconfig);
  };
  await save({ home: 'hub', broken: 'absent', alias: 'hub' });
  const fleet = await anotherProcess(app, { kubeconfig });
  const name = 'arn:aws:eks:eu/East';
  expect(fleet.registrations()).toMatchObject([
    refused('registered already as home'),
    refused('"absent" is not defined'),
    { ...working, labels: { 'longshore.dev/hub': 'true' }, member: { isHub: true } },
  ]);
  await save({ home: 'hub', [name]: 'member' });
  await expect
    .poll(() => fleet.registrations().map(({ member: each }) => each?.name))
    .toEqual([name, 'home']);

  const ref = { tenant: SYSTEM_NAMESPACE, name };
  await fleet.registry!.setMode(ref, 'observe');
  await fleet.registry!.setMode(ref, 'paused');
  expect((await anotherProcess(app, { kubeconfig })).members()).toMatchObject([
    { mode: 'paused' },
    { mode: 'active' },
  ]);
  await expect(fleet.registry!.remove(ref)).rejects.toThrow('Remove its context');
  await save({ home: 'hub' });
  await expect.poll(() => fleet.members()).toHaveLength(1);
});

describe('after a change of CA', () => {
  const idsOf = (fleet: Fleet) =>
    fleet
      .members()
      .map(({ id, isProvisional }) => (isProvisional ? '?' : id))
      .sort();

  async function agreed(app: Installation, given: Record<string, unknown>) {
    const fleet = await anotherProcess(app, given);
    await expect.poll(() => idsOf(fleet)).not.toContain('?');
    return fleet;
  }

  /** Midway through a rotation, when the new certificate comes first in the bundle. */
  async function rotated({ plane }: MemberPlane, server = plane.server) {
    const bundle = selfSigned(unique('ca')).cert + (await readFile(plane.caFile, 'utf8'));
    return { server, 'certificate-authority-data': base64(bundle) };
  }

  test('a confined cluster keeps its keyspace, through a loss of data, and another of its name has its own', async () => {
    const app = await rig.install(definitions, { namespaces: [unique('confined')] });
    const token = /token\W+([\w.-]+)/.exec(await readFile(app.kubeconfig, 'utf8'))![1];
    const open = async (cluster: object, user = { token }) =>
      agreed(app, { kubeconfig: await saved(kubeconfigText(cluster, user)) });
    const before = await open(clusterOf(rig.plane));
    const { raw } = new X509Certificate(await readFile(rig.plane.caFile));
    const ids = [`x.${createHash('sha256').update(raw).digest('hex').slice(0, 8)}`];
    expect(idsOf(before)).toEqual(ids);
    const after = await open(await rotated(rig), { token: rig.plane.adminToken });
    expect([idsOf(after), after.view]).toEqual([ids, before.view]);
    const other = await open(await rotated(member), { token: member.plane.adminToken });
    expect(idsOf(other)).toEqual([expect.stringMatching(/^x\./)]);
    expect(idsOf(other)).not.toEqual(ids);

    // As if a process with the new CA had been the first to come after Redis lost its data.
    const late = `x.${after.home.client.identity}`;
    await inRedis(rig, async (redis) => {
      const keys = await redis.keys(`${app.name}:{fleet}:keyspace:*`);
      const values = await redis.mget(keys);
      await redis.mset(keys.flatMap((key, index) => (values[index] === ids[0] ? [key, late] : [])));
    });
    await expect.poll(() => [before, after].flatMap(idsOf)).toEqual([late, late]);
    await inRedis(rig, (redis) => redis.flushall());
    const third = await open(await rotated(rig));
    await expect.poll(() => new Set([before, after, third].flatMap(idsOf)).size).toBe(1);
    expect(idsOf(third)).not.toEqual(idsOf(other));
  });

  test('a worker runs nothing until it can tell the keyspace, and then the keys that wait there', async () => {
    const namespace = unique('rotating');
    const runs: string[] = [];
    const noting = defineController({
      name: 'noting',
      for: ConfigMap,
      reconcile: ({ metadata }) => void runs.push(metadata.name),
    });
    const app = await rig.install([noting], { namespaces: [namespace] });
    await rig.admin.create(ConfigMap.of({ metadata: { namespace, name: 'waiting' } }));
    const user = { token: rig.plane.adminToken };
    const before = await agreed(app, {
      kubeconfig: await saved(kubeconfigText(clusterOf(rig.plane), user)),
    });
    const watcher = await app.startWatcher({}, { fleet: before });
    await expect.poll(() => watcher.unready()).toBeUndefined();
    const unsure = new SimpleFleet(before.home, [{ ...before.members()[0]!, isProvisional: true }]);
    const drained = () => drain({ ...app.runtime, fleet: unsure }, { concurrency: 1 });
    await expect.poll(async () => (await drained()).remaining).toBeGreaterThan(0);
    expect(runs).toEqual([]);

    const { proxy, server } = await proxyTo(rig);
    proxy.refuse();
    const after = await anotherProcess(app, {
      kubeconfig: await saved(kubeconfigText(await rotated(rig, server), user)),
    });
    await app.startPool({}, { fleet: after });
    expect(idsOf(after)).toEqual(['?']);
    proxy.resume();
    await expect.poll(() => runs).toContain('waiting');
    expect(idsOf(after)).toEqual(idsOf(before));
    await app.stop();
  });

  test('the hub and a registered cluster keep their ids, with no help from Redis', async () => {
    const { app, fleet, shop } = await install();
    await put(`${shop}/east`);
    await verified(shop, 'east');
    const ids = idsOf(fleet);
    const changes: MemberChange[] = [];
    fleet.subscribe((change) => changes.push(change));
    const kubeconfig = kubeconfigText(await rotated(member), { token: member.plane.adminToken });
    await put(`${shop}/east`, { kubeconfig, labels: { ca: 'new' } });
    await shows(fleet, `${shop}/east`).toMatchObject({ ...working, labels: { ca: 'new' } });
    expect(changes.filter(({ before, after }) => !before || !after)).toEqual([]);

    const ofHub = await saved(kubeconfigText(await rotated(rig), { token: rig.plane.adminToken }));
    const restarted = await anotherProcess(app, { kubeconfig: ofHub });
    expect([idsOf(restarted), restarted.view]).toEqual([ids, fleet.view]);
    expect(await inRedis(rig, (redis) => redis.keys(`${app.name}:*`))).toEqual([]);
  });

  test('the contexts of --all-contexts keep their ids', async () => {
    const app = await rig.install(definitions, { fleet: { allContexts: true } });
    const open = async (clusterFor: (target: MemberPlane) => Promise<object>) => {
      const targets = Object.entries({ home: rig, east: member });
      const config = {
        'current-context': 'home',
        clusters: await Promise.all(
          targets.map(async ([name, target]) => ({ name, cluster: await clusterFor(target) })),
        ),
        users: targets.map(([name, { plane }]) => ({ name, user: { token: plane.adminToken } })),
        contexts: targets.map(([name]) => ({ name, context: { cluster: name, user: name } })),
      };
      return agreed(app, { kubeconfig: await saved(JSON.stringify(config)) });
    };
    const ids = idsOf(await open(async ({ plane }) => clusterOf(plane)));
    expect(ids).toEqual([expect.stringMatching(/^east\./), expect.stringMatching(/^home\./)]);
    expect(idsOf(await open(rotated))).toEqual(ids);
  });
});

describe('a process that is cut off from the hub', () => {
  const hub = { tenant: SYSTEM_NAMESPACE, name: 'hub' };
  const modeIn = (fleet: Fleet) => expect.poll(() => fleet.members().find(({ isHub }) => isHub)!.mode);
  const deleteModes = () =>
    rig.admin.request(
      'DELETE',
      `/api/v1/namespaces/${SYSTEM_NAMESPACE}/secrets?labelSelector=longshore.dev/secret-type`,
    );
  afterEach(deleteModes);

  /** Sweeps the hub's data as a process with that fleet, and gives the flags that are in Redis after that. */
  async function sweeperOf(app: Installation, fleet: Fleet) {
    const store = openStore({ ...app.runtime, fleet });
    onTestFinished(() => store.redis.disconnect());
    await store.whenConnected(30_000);
    const cluster = store.clusters.find(({ isHub }) => isHub)!;
    const { base } = keyspaceOf(store.redis, app.name, cluster.id);
    await cluster.assignments.join('watcher', { abilities: {}, watchers: undefined });
    async function sweep() {
      await cluster.sweep({ lanes: [], workers: undefined });
      const meta = await store.redis.hgetall(`${base}meta`);
      return ['paused'].filter((flag) => flag in meta);
    }
    return { sweep, cluster };
  }

  test('leaves a newer mode as it is, also when a Secret is deleted and made again', async () => {
    const { app, fleet, registry, shop } = await install();
    await deleteModes();
    await registry.setMode(hub, 'active');
    const { proxy, fleet: cutOff } = await proxiedProcess(app);
    const [fresh, stale] = await Promise.all([sweeperOf(app, fleet), sweeperOf(app, cutOff)]);
    proxy.refuse();
    await deleteModes();
    await expect.poll(() => registry.setMode(hub, 'paused')).toBeDefined();
    await put(`${shop}/east`);
    await shows(fleet, `${shop}/east`).toMatchObject(working);
    expect(await stale.sweep()).toEqual([]);
    expect([await fresh.sweep(), await stale.sweep()]).toEqual([['paused'], ['paused']]);

    // A change that reached some process late passes for the newest, until another has asked the hub again.
    await fresh.cluster.workqueue.sweep({ lanes: [], workers: undefined }, { mode: 'active' });
    await expect.poll(fresh.sweep).toContain('paused');
  });

  test('writes nothing to a cluster that has been put in observe mode', async () => {
    const namespace = unique('observed');
    const runs: string[] = [];
    const noting = defineController({
      name: 'noting',
      for: ConfigMap,
      async reconcile({ metadata }, { signal }) {
        runs.push(metadata.name);
        if (metadata.name !== 'long' || runs.includes('interrupted')) return;
        await once(signal, 'abort');
        runs.push('interrupted');
      },
    });
    const app = await rig.install([noting], {
      namespaces: [namespace],
      fleet: { hub: true, tenants: [namespace] },
    });
    const create = (name: string) => rig.admin.create(ConfigMap.of({ metadata: { namespace, name } }));
    const { proxy, fleet } = await proxiedProcess(app);
    await app.startWatcher();
    await app.startPool({}, { fleet });
    await create('long');
    await expect.poll(() => runs).toContain('long');
    proxy.refuse();
    await app.runtime.fleet.registry!.setMode(hub, 'observe');
    const store = openStore(app.runtime);
    onTestFinished(() => store.redis.disconnect());
    const { base } = keyspaceOf(store.redis, app.name, store.clusters.find(({ isHub }) => isHub)!.id);
    await expect.poll(() => store.redis.hget(`${base}meta`, 'registration')).toContain('observe');
    await expect.poll(() => runs).toContain('interrupted');
    await create('waiting');
    await expect
      .poll(() => JSON.stringify(app.logs))
      .toContain('runs nothing there until it hears from the hub');
    expect(runs).not.toContain('waiting');
    proxy.resume();
    await expect.poll(() => runs).toContain('waiting');
    await modeIn(fleet).toBe('observe');
    await app.stop();
  });

  test('does not outrank a hub that was restored to an earlier version', async () => {
    const { app, fleet, registry } = await install();
    const snapshot = await rig.plane.snapshot();
    await registry.setMode(hub, 'paused');
    const { proxy, fleet: cutOff } = await proxiedProcess(app);
    const [fresh, stale] = await Promise.all([sweeperOf(app, fleet), sweeperOf(app, cutOff)]);
    proxy.refuse();
    expect(await stale.sweep()).toEqual(['paused']);
    await rig.plane.restore(snapshot);
    await expect.poll(fresh.sweep).toEqual([]);
    expect(await stale.sweep()).toEqual([]);
  });
});
