// The webhooks of a fleet's members, with a member's own API server as the judge.
import { randomInt } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import {
  ConfigMap,
  CustomResourceDefinition,
  defineAdmission,
  defineController,
  defineResource,
  Namespace,
  Secret,
  Service,
  z,
} from 'longshore';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../../infra/sandbox/process.ts';
import { renderCluster } from '../../../worker/cli/commands/status.ts';
import { STAMP_ANNOTATION } from '../../../worker/gateway/webhooks/registrations.ts';
import { startCrdCheck } from '../../../worker/manager/crd-check.ts';
import { openFleet } from '../../../worker/manager/runtime.ts';
import { FLEET } from '../../../worker/manager/settings/fleet.ts';
import { readSettings } from '../../../worker/manager/settings/settings.ts';
import { resourcesOf } from '../../../worker/manifests/crds.ts';
import { MutatingWebhookConfiguration, ValidatingWebhookConfiguration } from '../../../worker/sdk/builtin.ts';
import { addBehindAgent, connected, startGatewayFront } from '../../support/agents.ts';
import { compiled } from '../../support/compiled-functions.ts';
import { type FleetRig, type Registered, startFleetRig } from '../../support/fleet.ts';
import { SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { post, servedAt } from '../../support/webhook-calls.ts';
import { Backend, backendIn } from '../../support/webhook-kinds.ts';

const fleet = { hub: true, allowedServers: '127.0.0.1' };
let rig: FleetRig;
let member: FleetRig['members'][number]['admin'];
beforeAll(async () => {
  // Every cluster IP is on loopback, so an agent can listen at that of its Service.
  const range = `--service-cluster-ip-range=127.${randomInt(1, 255)}.${randomInt(1, 255)}.0/24`;
  rig = await startFleetRig({ apiServerFlags: [range, '--enable-aggregator-routing=false'] });
  member = rig.members[0].admin;
});
afterEach(async () => {
  await rig.reset();
  for (const kind of [MutatingWebhookConfiguration, ValidatingWebhookConfiguration])
    for (const admin of [member, rig.admin])
      for (const { metadata } of await admin.list(kind)) await admin.delete(kind, metadata.name);
});
afterAll(() => rig.stop());

/** The harness's own fleet knows of controllers alone. */
async function install(definitions: any[], more = {}) {
  const app = await rig.install(definitions, { fleet });
  const settings = readSettings(FLEET, { ...fleet, ...more, serviceAccount: app.name }, {});
  const own = await openFleet({ ...settings, kubeconfig: app.kubeconfig }, { ...app.runtime, definitions });
  onTestFinished(() => own.close());
  app.runtime.fleet = own;
  return app;
}

const accountOf = ({ user }: Registered) => user.split(':').at(-1)!;
const configurationOf = (registered: Registered, kind: any = ValidatingWebhookConfiguration): Promise<any> =>
  member.get(kind, `${accountOf(registered)}.${SYSTEM_NAMESPACE}.member.longshore.dev`);
const verdict = (write: Promise<unknown>) =>
  write.then(
    () => 'stored',
    ({ message }) => message,
  );

const held: (() => void)[] = [];
/** Refuses a ConfigMap named `ask`, with the cluster's name and what it reads there. */
const policy = defineAdmission({
  name: 'policy',
  for: ConfigMap,
  readsLive: [ConfigMap],
  async validate({ metadata: { name } }, ctx) {
    if (name === 'hold') await new Promise<void>((resolve) => held.push(resolve));
    if (name !== 'ask') return;
    const found = await ctx.get(ConfigMap, 'whose');
    return [{ message: `${ctx.cluster.tenant}/${ctx.cluster.name} has ${found?.data?.text}` }];
  },
});
const configMap = (namespace: string, name: string, text = '') =>
  ConfigMap.of({ metadata: { namespace, name }, data: { text } });
async function ask(admin: typeof member, namespace: string) {
  const answer = await verdict(admin.create(configMap(namespace, 'ask')));
  if (answer === 'stored') await admin.delete(ConfigMap, `${namespace}/ask`);
  return answer;
}

test("a member's API server refuses, mutates and converts as the hub's does, through a rotation", async () => {
  const Backend = backendIn('members.example.com');
  const definitions = [defineController({ name: 'backend', for: Backend, reconcile() {} })];
  const app = await install(definitions);
  const east = await rig.register(rig.members[0], { tenant: 'shop', name: 'east', definitions, crds: false });
  const identity = { systemNamespace: SYSTEM_NAMESPACE, serviceAccount: app.name };
  const installer = startCrdCheck(app.runtime, resourcesOf(definitions), {
    ...identity,
    inMembers: true,
    installCrds: true,
  });
  const backend = (name: string, port: number) =>
    Backend.of({ metadata: { namespace: 'default', name }, spec: { host: 'a', port } });
  // Until a gateway answers, the other version fails and loses nothing.
  await expect.poll(() => verdict(member.apply(backend('early', 1)))).toBe('stored');
  await installer.stop();
  await expect(member.get(Backend.versions.v1beta1, 'default/early')).rejects.toThrow('not-registered');

  await app.startWebhooks({ validity: 24_000 });
  // The API server takes up each of the three in its own time, and reviews no write that changes nothing.
  let probe = 0;
  await expect
    .poll(() => verdict(member.apply(backend('bad', probe--))))
    .toContain('spec.port: must be positive');
  await expect
    .poll(async () => (await member.create(backend(`probe${probe--}`, 8))).spec.owner)
    .toBeDefined();
  await member.create(backend('good', 8));
  await expect
    .poll(async () => (await member.get(Backend.versions.v1beta1, 'default/good')).spec.address)
    .toBe('a:8');

  const { webhooks, metadata } = await configurationOf(east);
  expect(metadata.ownerReferences).toMatchObject([{ kind: 'ClusterRole', name: east.rbac[1].metadata.name }]);
  const port = Number(new URL(webhooks[0].clientConfig.url).port);
  const before = await servedAt(port);
  const annotations = { 'longshore.dev/rotate': 'true' };
  await rig.admin.patch(Secret, `${SYSTEM_NAMESPACE}/${app.name}-member-webhook-tls`, {
    metadata: { annotations },
  });
  const failures: string[] = [];
  await expect
    .poll(
      async () => {
        const served = await servedAt(port);
        const answer = await verdict(member.apply(backend('good', 9 + Math.round(Math.random() * 1e4))));
        if (answer !== 'stored') failures.push(answer);
        return served;
      },
      { interval: 200 },
    )
    .not.toBe(before);
  expect(failures).toEqual([]);
  expect((await member.get(Backend.versions.v1beta1, 'default/early')).spec.address).toBe('a:1');
  expect((await east.requests()).filter(({ responseStatus }) => responseStatus?.code === 403)).toEqual([]);

  await member.delete(ValidatingWebhookConfiguration, metadata.name);
  await expect.poll(async () => (await configurationOf(east))?.webhooks).toHaveLength(1);
});

test("of two registrations of one cluster, one keeps a CRD's conversion until it leaves", async () => {
  const Backend = backendIn('shared.example.com');
  const definitions = [defineController({ name: 'backend', for: Backend, reconcile() {} })];
  const app = await install(definitions);
  const join = (tenant: string) =>
    rig.register(rig.members[0], { tenant, name: 'east', definitions, namespaces: [tenant], webhooks: true });
  const both = [await join('shop'), await join('bank')];
  await app.startWebhooks();
  for (const each of both)
    await expect.poll(async () => (await configurationOf(each))?.webhooks).toHaveLength(1);

  const { name } = Backend.crd().metadata;
  const stamp = async () =>
    (await member.get(CustomResourceDefinition, name)).metadata.annotations[STAMP_ANNOTATION].split(' ');
  const [installation, digest] = await stamp();
  const [owner, other] = installation.startsWith(accountOf(both[0])) ? both : both.toReversed();
  const aged = [installation, digest, '2020-01-01T00:00:00Z', '2020-01-01T00:00:00Z'];
  await member.patch(CustomResourceDefinition, name, {
    metadata: { annotations: { [STAMP_ANNOTATION]: aged.join(' ') } },
  });
  // The second of these is put back by a sync that began after the patch, and a sync takes the conversion first.
  for (let round = 0; round < 2; round++) {
    await member.delete(ValidatingWebhookConfiguration, (await configurationOf(other)).metadata.name);
    await expect.poll(async () => (await configurationOf(other))?.webhooks).toHaveLength(1);
  }
  expect(await stamp()).toEqual(aged);

  await owner.remove();
  await expect.poll(async () => (await stamp())[0]).toContain(accountOf(other));
});

test('a review is answered as the cluster whose path it has, and one that floods holds up no other', async () => {
  const definitions = [policy];
  const app = await install(definitions);
  const join = (tenant: string) =>
    rig.register(rig.members[0], { tenant, name: 'east', definitions, namespaces: [tenant], webhooks: true });
  const [shop, bank] = [await join('shop'), await join('bank')];
  const down = { tenant: 'shop', name: 'down', server: `https://127.0.0.1:${await freePort()}` };
  await rig.register(rig.members[0], { ...down, definitions, namespaces: ['down'] });
  for (const name of ['shop', 'bank']) await member.apply(configMap(name, 'whose', `the ${name}'s`));
  await rig.admin.apply(configMap('shop', 'whose', "the hub's"));
  await app.startWebhooks();
  await expect.poll(() => ask(member, 'shop')).toContain("shop/east has the shop's");
  await expect.poll(() => ask(member, 'bank')).toContain("bank/east has the bank's");
  await expect.poll(() => ask(rig.admin, 'shop')).toContain(`${SYSTEM_NAMESPACE}/hub has the hub's`);
  expect(await ask(member, 'default')).toBe('stored');

  const [ofShop, ofBank] = await Promise.all(
    [shop, bank].map(async (each) => (await configurationOf(each)).webhooks[0].clientConfig),
  );
  const { port, pathname } = new URL(ofShop.url);
  const [, handle, signature] = pathname.split('/');
  async function send(path: string, namespace: string, name = 'ask') {
    const request = {
      uid: '1',
      operation: 'CREATE',
      namespace,
      userInfo: {},
      object: configMap(namespace, name),
    };
    const review = JSON.stringify({ apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', request });
    const { status, body } = await post(Number(port), atob(ofShop.caBundle), path, review);
    return { status, ...body.response, text: JSON.stringify(body) };
  }
  expect((await send(pathname, 'shop')).text).toContain("the shop's");
  expect((await send(pathname, 'bank')).text).toContain('outside the namespaces');
  const otherHandle = new URL(ofBank.url).pathname.split('/')[1];
  for (const path of [
    '/validate/policy',
    pathname.replace(handle, otherHandle),
    pathname.replace(signature, '0'.repeat(32)),
    pathname.replace('validate', 'mutate'),
  ])
    expect((await send(path, 'bank')).status).toBe(404);

  const flood = Array.from({ length: 64 }, () => send(pathname, 'shop', 'hold'));
  await expect.poll(() => held.length).toBe(64);
  expect((await send(pathname, 'shop')).status).toBe(429);
  expect(await ask(member, 'bank')).toContain("the bank's");
  expect(await ask(rig.admin, 'shop')).toContain("the hub's");
  for (const release of held.splice(0)) release();
  await Promise.all(flood);

  // A cluster that leaves loses its configurations. Should one stay, it refuses nothing and reads nothing.
  await shop.remove();
  await expect.poll(() => configurationOf(shop)).toBeUndefined();
  expect(await send(pathname, 'shop')).toMatchObject({
    allowed: true,
    warnings: [expect.stringContaining('left')],
  });
  expect(await ask(member, 'bank')).toContain("the bank's");
});

test("a member's webhooks fail closed only once a review has arrived, and only in its namespaces", async () => {
  const Region = defineResource({
    group: 'members.example.com',
    version: 'v1',
    kind: 'Region',
    scope: 'Cluster',
    spec: z.object({}),
    validate: () => [{ message: 'refused' }],
  });
  const reader = defineController({ name: 'reader', for: ConfigMap, readsLive: [Region], reconcile() {} });
  const definitions = [policy, reader];
  const app = await install(definitions);
  const access = { definitions, namespaces: ['far'], webhooks: true };
  const far = await rig.register(rig.members[0], { tenant: 'shop', name: 'far', ...access });
  const port = await freePort();
  const memberAddress = { url: `https://127.0.0.1:${port}` };
  const policies = async () => (await configurationOf(far))?.webhooks?.map((each: any) => each.failurePolicy);

  await app.startWebhooks({ memberAddress, memberListen: { host: '127.0.0.1', port: 0 } });
  await expect.poll(policies).toEqual(['Ignore']);
  expect(await ask(member, 'far')).toBe('stored');

  const reached = await app.startWebhooks({ memberAddress });
  await expect.poll(() => ask(member, 'far')).toContain('shop/far has');
  await expect.poll(policies).toEqual(['Fail']);
  await reached.stop();
  await expect.poll(() => ask(member, 'far')).toContain('failed calling webhook');
});

test('a member has the webhooks that are enabled there, and gets none while it is not active', async () => {
  const definitions = [policy];
  const app = await install(definitions, { enable: 'admission/policy:!exempt' });
  const east = await rig.register(rig.members[0], {
    tenant: 'shop',
    name: 'east',
    definitions,
    mode: 'observe',
  });
  await app.startWebhooks();
  await expect
    .poll(() => app.logs)
    .toContainEqual(
      expect.objectContaining({ cluster: 'shop/east', problem: expect.stringContaining('observe') }),
    );
  expect(await configurationOf(east)).toBeUndefined();

  await east.setMode('active');
  await expect.poll(() => ask(member, 'default')).toContain('shop/east has');
  await east.setMode('paused');
  await expect.poll(() => app.runtime.fleet.members().some(({ mode }) => mode === 'paused')).toBe(true);
  expect(await ask(member, 'default')).toContain('shop/east has');

  await rig.admin.patch(Secret, 'shop/east', { metadata: { labels: { exempt: 'true' } } });
  await expect.poll(async () => (await configurationOf(east))?.webhooks).toBeUndefined();
  expect(await ask(member, 'default')).toBe('stored');
});

test("without webhooks, a member's object gets its defaults, and is not reconciled if it is invalid", async () => {
  const Queue = defineResource({
    group: 'members.example.com',
    version: 'v1',
    kind: 'Queue',
    spec: z.object({ size: z.int32(), tier: z.string().optional(), shared: z.boolean().optional() }),
    status: z.object({ tier: z.string() }),
    mutate: ({ spec }, ctx) => void (spec.tier ??= `of ${ctx.cluster.name}`),
    validate({ spec }, { user }) {
      if (spec.size < 1) return [{ field: 'spec.size', message: 'must be positive' }];
      if (spec.shared && !user.groups.includes('system:masters'))
        return [{ message: 'only admins may share' }];
    },
  });
  const finalized: unknown[] = [];
  const controller = defineController({
    name: 'queue',
    for: Queue,
    reconcile: ({ spec }) => ({ status: { tier: spec.tier! } }),
    finalize: ({ spec }) => void finalized.push(spec.tier),
  });
  const app = await install([controller]);
  const access = { tenant: 'shop', name: 'east', definitions: [controller] };
  const east = await rig.register(rig.members[0], access);
  // The configurations are older than the objects, and their entries are not.
  const metadata = { name: `${accountOf(east)}.${SYSTEM_NAMESPACE}.member.longshore.dev` };
  for (const kind of [MutatingWebhookConfiguration, ValidatingWebhookConfiguration])
    await member.create(kind.of({ metadata }));
  await delay(1000);
  const put = (name: string, spec: any) =>
    member.apply(Queue.of({ metadata: { namespace: 'default', name }, spec }));
  const read = (name: string) => member.get(Queue, `default/${name}`);
  const ready = async (name: string) =>
    (await read(name)).status?.conditions.find(({ type }: any) => type === 'Ready');
  await Promise.all([put('bad', { size: 0 }), put('good', { size: 1 }), put('gone', { size: 1 })]);
  // An earlier release has run this one, and its function failed.
  await put('old', { size: 1, shared: true });
  const failed = {
    type: 'Ready',
    status: 'False',
    reason: 'ReconcileFailed',
    message: 'a fault',
    observedGeneration: 1,
  };
  const conditions = [{ ...failed, lastTransitionTime: '2026-01-01T00:00:00Z' }];
  await member.patch(Queue, 'default/old', { status: { conditions } }, 'status');
  await app.start();

  await expect
    .poll(() => ready('bad'))
    .toMatchObject({
      status: 'False',
      reason: 'Invalid',
      message: 'No webhook has reviewed this Queue, and it is invalid: spec.size: must be positive',
    });
  expect((await read('bad')).metadata.finalizers).toBeUndefined();
  await expect.poll(async () => (await read('good')).status?.tier).toBe('of east');
  expect((await read('good')).spec).toEqual({ size: 1 });
  await expect.poll(async () => (await ready('gone'))?.status).toBe('True');
  await expect.poll(async () => (await read('old')).status.tier).toBe('of east');
  await put('old', { size: 2, shared: true });
  await expect.poll(() => ready('old')).toMatchObject({ reason: 'Invalid', observedGeneration: 2 });
  await member.delete(Queue, 'default/gone');
  await expect.poll(() => finalized).toEqual(['of east']);

  // Once the member has webhooks, their verdict stands for what they saw, and for nothing that is older.
  await app.startWebhooks();
  // An object's times are in whole seconds.
  await delay(1100);
  await put('good', { size: 1, shared: true });
  await expect.poll(() => ready('good')).toMatchObject({ status: 'True', observedGeneration: 2 });
  await member.patch(Queue, 'default/bad', { status: null }, 'status');
  await app.stop();
  const again = await install([controller]);
  await again.start();
  await expect.poll(() => ready('bad')).toMatchObject({ status: 'False', reason: 'Invalid' });
  expect(await ready('good')).toMatchObject({ status: 'True' });
  expect(await ready('old')).toMatchObject({ reason: 'Invalid' });
});

test('a member behind an agent is reviewed through it, by any gateway, until it is removed', async () => {
  const definitions = [Backend];
  const front = await startGatewayFront(2);
  onTestFinished(() => front.stop());
  const app = await rig.install(definitions, { fleet: { hub: true, agentRelays: front.relays } });
  const url = `--webhook-url=https://127.0.0.1:${await freePort()}`;
  const gateways = [];
  for (const index of [0, 1]) {
    const flags = [url, `--webhook-listen=127.0.0.1:${await freePort()}`, ...front.flagsOf(index)];
    gateways.push(app.spawn(['serve', ...flags], { LONGSHORE_FUNCTIONS: compiled('webhook-kinds') }));
  }
  await Promise.all(gateways.map((gateway) => gateway.ready()));
  if (!(await rig.admin.get(Namespace, 'shop'))) await rig.admin.createNamespace('shop');
  const user = defineController({ name: 'backend', for: Backend, reconcile() {} });
  const edge = await addBehindAgent(rig.plane, rig.members[0], app.name, 'shop/edge', {
    definitions: [user],
  });
  onTestFinished(() => edge.stop());

  const { spec } = await member.get(Service, `${edge.own.namespace}/${edge.own.name}`);
  await connected(edge.spawn(`--webhook-listen=${spec.clusterIP}:${spec.ports[0].port}`), 2);

  const put = (port: number, name = 'edge') =>
    verdict(
      member.apply(Backend.of({ metadata: { namespace: 'default', name }, spec: { host: 'a', port } })),
    );
  let port = 0;
  // A write that comes before the webhooks is stored as it is, so these go to another object.
  await expect.poll(() => put(port--, 'probe')).toContain('spec.port: must be positive');
  const policyOf = async (kind: any) => (await member.list(kind))[0]?.webhooks?.at(-1).failurePolicy;
  for (const kind of [MutatingWebhookConfiguration, ValidatingWebhookConfiguration])
    await expect.poll(() => policyOf(kind)).toBe('Fail');
  await expect.poll(() => put(8)).toBe('stored');
  const converted = () => member.get(Backend.versions.v1beta1, 'default/edge');
  await expect
    .poll(async () => (await converted()).spec)
    .toEqual({ address: 'a:8', owner: expect.any(String) });
  await gateways[0].stop('SIGKILL');
  await expect.poll(() => put(9)).toBe('stored');
  await expect.poll(() => put(0)).toContain('spec.port: must be positive');
  await expect.poll(async () => (await converted()).spec.address).toBe('a:9');

  await rig.admin.delete(Secret, 'shop/edge');
  for (const kind of [MutatingWebhookConfiguration, ValidatingWebhookConfiguration])
    await expect.poll(() => member.list(kind)).toEqual([]);
  await expect.poll(() => put(0)).toBe('stored');
});

test('`status` shows whether a member has its webhooks', async () => {
  const definitions = [Backend];
  const app = await rig.install(definitions, { fleet });
  const join = (name: string, webhooks: boolean) =>
    rig.register(rig.members[0], {
      tenant: 'shop',
      name,
      definitions,
      namespaces: [name],
      webhooks,
      crds: false,
    });
  await join('with', true);
  await join('without', false);
  const env = { LONGSHORE_API_TOKEN: 'x'.repeat(32), LONGSHORE_FUNCTIONS: compiled('webhook-kinds') };
  const url = async () => `https://127.0.0.1:${await freePort()}`;
  const gateway = app.spawn(
    ['serve', '--webhook-url', await url(), '--member-webhook-url', await url()],
    env,
  );
  await gateway.ready();
  async function shown(name: string) {
    const headers = { authorization: `Bearer ${env.LONGSHORE_API_TOKEN}` };
    const answer = await gateway.fetch(`/api/v1/clusters/shop/${name}`, { headers });
    return renderCluster(await answer.json());
  }
  await expect.poll(() => shown('with')).toMatch(/Webhooks: +registered. No review has arrived/);
  await expect
    .poll(() => shown('without'))
    .toMatch(/Webhooks: +No webhooks: Longshore may not register them/);
});
