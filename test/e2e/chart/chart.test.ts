// Proves that the chart installs, upgrades and uninstalls with Helm on a real API server, and that the commands of its
// pods work under the accounts and settings that it gives them.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { Redis } from 'ioredis';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { type ControlPlane, startControlPlane } from '../../../infra/sandbox/control-plane.ts';
import { findPrograms } from '../../../infra/sandbox/programs.ts';
import { issue } from '../../../worker/gateway/certificates/self-signed.ts';
import { Admin } from '../../support/admin.ts';
import { type LocalPod, LocalPods } from './local-pods.ts';
import { CHART, helm, objectsIn, podOf, render } from '../../support/chart.ts';
import { runCli } from '../../support/cli-process.ts';
import { readExamples } from '../../support/doc-examples.ts';
import { NOTE_FUNCTION, notesIn } from '../../support/notes.ts';
import { API_VERSION, definition, RBAC_GROUP, subjectNames, viewers } from '../../support/rbac.ts';

const NAMESPACE = 'platform';
const WEBHOOK_HOST = `longshore-webhooks.${NAMESPACE}.svc`;
const RESTRICTED = { 'pod-security.kubernetes.io/enforce': 'restricted' };
const RBACDefinition = { apiVersion: API_VERSION, kind: 'RBACDefinition' };
const RoleBinding = { apiVersion: `${RBAC_GROUP}/v1`, kind: 'RoleBinding' };
const Validating = { apiVersion: 'admissionregistration.k8s.io/v1', kind: 'ValidatingWebhookConfiguration' };
const EVERY_FUNCTION = {
  functions: ['rbac', 'fleet-rbac', 'config-audit', 'vulnerabilities', 'cis', 'stack'],
  pools: { cis: { mode: 'cron' }, stack: { mode: 'jobs' }, vulnerabilities: { mode: 'keda' } },
  hub: { enabled: true },
  cis: { namespace: 'scans' },
  webhooks: { certificate: 'certManager' },
  networkPolicy: { egress: [{ ports: [{ port: 443 }] }] },
};

let plane: ControlPlane;
let admin: Admin;
let pods: LocalPods;
/** The objects of the release's latest revision. */
let installed: any[];
/** Values that run `rbac` and a function of the user's own. */
let withNotes: object;

/** A CRD for a kind of KEDA or cert-manager. It accepts any fields, so it proves only that Helm installs the kind. */
function standIn(group: string, version: string, kind: string) {
  const plural = `${kind.toLowerCase()}s`;
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const versions = [{ name: version, served: true, storage: true, schema }];
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope: 'Namespaced', names: { kind, plural }, versions },
  };
}

beforeAll(async () => {
  const printing = runCli(['manifests', 'values', '--functions', NOTE_FUNCTION]);
  plane = await startControlPlane({ controllerManager: false, ownerPermissions: false });
  admin = new Admin(plane);
  pods = new LocalPods(plane, admin);
  await admin.createNamespace(NAMESPACE, RESTRICTED);
  await Promise.all([
    ...['shop', 'scans'].map((name) => admin.createNamespace(name)),
    ...['ScaledObject', 'ScaledJob'].map((kind) => admin.apply(standIn('keda.sh', 'v1alpha1', kind))),
    ...['Issuer', 'Certificate'].map((kind) => admin.apply(standIn('cert-manager.io', 'v1', kind))),
  ]);
  withNotes = { ...parse((await printing).stdout), functions: ['rbac', 'note'] };
});

afterAll(async () => {
  await pods?.stop();
  admin?.close();
  await plane?.stop();
});

async function deploy(values: object) {
  const args = ['upgrade', '--install', 'longshore', CHART, '--namespace', NAMESPACE, '--values', '-'];
  const { manifest } = JSON.parse(await helm([...args, '--output', 'json'], values, plane.kubeconfig));
  installed = objectsIn(manifest);
}

function stored(kind: string, suffix: string) {
  const name = suffix ? `longshore-${suffix}` : 'longshore';
  const object = installed.find((each) => each.kind === kind && each.metadata.name === name);
  return admin.get(object, `${NAMESPACE}/${name}`);
}

async function startReady(suffix: string) {
  const pod = await pods.start(await stored('Deployment', suffix));
  await expect.poll(async () => (await pod.fetch(pod.readinessPath!)).status).toBe(200);
  return pod;
}

async function expectNothingForbidden(...processes: LocalPod[]) {
  for (const pod of processes) {
    const metrics = await (await pod.fetch('/metrics', await asAdministrator())).text();
    expect(metrics).toMatch(/^longshore_api_requests_total/m);
    expect(metrics).not.toMatch(/^longshore_api_requests_total.*code="40[13]"/m);
  }
}

async function asAdministrator() {
  const { token } = await pods.secret(NAMESPACE, 'longshore-api-token');
  return { headers: { authorization: `Bearer ${token}` } };
}

/** Connects as an API server would, which checks the Service's name against the CA. */
async function expectTrusted(pod: LocalPod, ca: string) {
  const socket = connect({ host: '127.0.0.1', port: pod.webhookPort, servername: WEBHOOK_HOST, ca });
  await once(socket, 'secureConnect');
  socket.destroy();
}

const jobIn = (objects: any[]) => objects.find(({ kind }) => kind === 'Job');
const configuration = () => admin.get(Validating, `longshore.${NAMESPACE}.longshore.dev`);
const bundle = async () =>
  Buffer.from((await configuration()).webhooks[0].clientConfig.caBundle, 'base64').toString();
const grant = (...users: string[]) => admin.apply(definition('team', viewers('devs', 'shop', ...users)));
const granted = async () => subjectNames(await admin.get(RoleBinding, 'shop/team-devs-view'));
const passwords = (namespace = NAMESPACE) =>
  Promise.all(['redis', 'api-token'].map((name) => pods.secret(namespace, `longshore-${name}`)));

/** The number that KEDA would read from the watcher for a ScaledObject or ScaledJob. */
async function demandOf(watcher: LocalPod, scaled: any) {
  const { url, valueLocation } = scaled.spec.triggers[0].metadata;
  const { host, pathname, search } = new URL(url);
  const { metadata, spec } = await stored('Service', 'watcher');
  expect(host).toBe(`${metadata.name}.${NAMESPACE}.svc:${spec.ports[0].port}`);
  return ((await (await watcher.fetch(pathname + search)).json()) as any)[valueLocation];
}

async function supplyCertificate(name: string) {
  const { cert, key, ca } = await issue([WEBHOOK_HOST], 86_400_000);
  const stringData = { 'tls.crt': cert, 'tls.key': key, 'ca.crt': ca };
  await admin.create({
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name, namespace: NAMESPACE },
    stringData,
  });
  return ca;
}

/** The installed commands converge an RBACDefinition and a function of the user's own. The workers then stop. */
async function install() {
  await deploy(withNotes);
  await pods.complete(jobIn(installed));
  await pods.startRedis(await stored('StatefulSet', 'redis'), await stored('Service', 'redis'));
  const started = await Promise.all(['watcher', 'gateway', 'worker-rbac', 'worker-note'].map(startReady));

  await grant('ann');
  await expect.poll(granted).toEqual(['ann']);
  await notesIn(admin, 'shop').converge('greeting', 'hello');
  await expectNothingForbidden(...started);
  await deployFunction();
  expect(await Promise.all(started.slice(2).map((worker) => worker.stop()))).toEqual([0, 0]);
  return { watcher: started[0]!, gateway: started[1]! };
}

/** `deploy` finds the release's accounts, and the running pods reconcile a function that they had never seen. */
async function deployFunction() {
  const [{ code }] = await readExamples(new URL('../../../docs/operate/deploy.md', import.meta.url));
  await writeFile(join(plane.directory, 'website.ts'), code);
  const options = { cwd: plane.directory, env: { KUBECONFIG: plane.kubeconfig, POD_NAMESPACE: NAMESPACE } };
  const deployed = await runCli(['deploy', './website.ts', '--yes'], options);
  expect(deployed.code, deployed.stdout + deployed.stderr).toBe(0);
  expect(deployed.stdout.match(/(?<=Role platform:longshore-)[\w-]+(?=-function)/g)).toEqual([
    'watcher',
    'worker-rbac',
  ]);
  const metadata = { name: 'site', namespace: 'shop' };
  await admin.apply({ apiVersion: 'example.com/v1', kind: 'Website', metadata, spec: { text: 'hi' } });
  await expect.poll(() => admin.get({ apiVersion: 'v1', kind: 'ConfigMap' }, 'shop/site')).toBeDefined();
  expect((await runCli(['functions', 'remove', 'website', '--yes'], options)).stdout).toContain(
    'Website shop/site',
  );
}

/** The gateway fills in the webhook with a certificate of its own, and requires the generated token. */
async function expectGatewayServes(gateway: LocalPod) {
  const { service } = (await configuration()).webhooks[0].clientConfig;
  const { metadata, spec } = await stored('Service', 'webhooks');
  expect(service).toMatchObject({ name: metadata.name, namespace: NAMESPACE, port: spec.ports[0].port });
  await expectTrusted(gateway, await bundle());
  expect((await gateway.fetch('/api/v1/clusters')).status).toBe(401);
  expect((await gateway.fetch('/api/v1/clusters', await asAdministrator())).status).toBe(200);
}

/** The bundled Redis requires its password, and never evicts. */
async function expectRedisConfigured() {
  const redis = new Redis(pods.redisUrl, { enableReadyCheck: false, protocol: 2 });
  onTestFinished(() => redis.disconnect());
  await expect(redis.get('any')).rejects.toThrow('NOAUTH');
  await redis.auth((await passwords())[0].password);
  expect(await redis.info('memory')).toMatch(/maxmemory_human:640.00M\s+maxmemory_policy:noeviction/);
}

/** An upgrade to workers that scale from zero keeps the passwords, the certificate and the webhook. */
async function upgradeToScaledWorkers() {
  const before = [await passwords(), (await configuration()).webhooks];
  const certificate = await stored('Secret', 'webhook-tls');
  expect(certificate.data).toHaveProperty(['tls.key']);
  await deploy({ ...withNotes, worker: { mode: 'jobs' }, pools: { note: { mode: 'keda' } } });
  expect([await passwords(), (await configuration()).webhooks]).toEqual(before);
  // The gateway would repair a Secret that Helm had wiped, so this compares the resourceVersion too.
  expect(await stored('Secret', 'webhook-tls')).toEqual(certificate);
  const deployments = await admin.list(
    { apiVersion: 'apps/v1', kind: 'Deployment' },
    { namespace: NAMESPACE },
  );
  expect(deployments.map(({ metadata }) => metadata.name)).not.toContain('longshore-worker-rbac');
}

/** A trigger counts the work of its own pool alone, and a Job drains that work. */
async function drainWithJob(watcher: LocalPod) {
  const [job, other] = [
    await stored('ScaledJob', 'worker-rbac'),
    await stored('ScaledObject', 'worker-note'),
  ];
  await grant('bob');
  await expect.poll(() => demandOf(watcher, job)).toBeGreaterThan(1);
  expect(await demandOf(watcher, other)).toBe(0);

  const drain = await pods.start(job);
  expect(await drain.exited).toBe(0);
  expect(JSON.parse(drain.stdout)).toMatchObject({ failed: 0, remaining: 0 });
  expect(await granted()).toEqual(['bob']);
  expect((await watcher.fetch('/due?controllers=rbac,mistyped')).status).toBe(400);
}

/** A trigger stays above zero during a run, so that KEDA does not remove a busy worker. */
async function expectDemandDuringRun(watcher: LocalPod) {
  const scaled = await stored('ScaledObject', 'worker-note');
  await notesIn(admin, 'shop').write('slow', 'text', { wait: 60_000 });
  const worker = await startReady('worker-note');
  await expect.poll(() => worker.logs.map(({ msg }) => msg)).toContain('Waiting');
  expect(await (await watcher.fetch('/due?controllers=note')).json()).toMatchObject({ due: 0 });
  expect(await demandOf(watcher, scaled)).toBe(1);
  await pods.killProcesses();
}

/** As a hub that is confined to one namespace, with a supplied certificate, a CronJob converges and the API pauses. */
async function upgradeToConfinedHub() {
  const ca = await supplyCertificate('own');
  await deploy({
    namespaces: ['shop'],
    rbac: { allowedRoles: ['view'] },
    hub: { enabled: true, tenants: ['shop'] },
    worker: { mode: 'cron' },
    webhooks: { certificate: 'secret', secretName: 'own' },
  });
  await grant('cy');
  const [watcher, gateway] = await Promise.all([startReady('watcher'), startReady('gateway')]);
  await expect.poll(bundle).toContain(ca.trim());
  await expect.poll(async () => ((await (await watcher.fetch('/due')).json()) as any).due).toBeGreaterThan(1);
  const drain = await pods.start(await stored('CronJob', 'worker-rbac'));
  expect(await drain.exited).toBe(0);
  expect(await granted()).toEqual(['cy']);

  const request = { method: 'POST', ...(await asAdministrator()) };
  expect((await gateway.fetch(`/api/v1/clusters/${NAMESPACE}/hub/pause`, request)).ok).toBe(true);
  await expectTrusted(gateway, ca);
  await expectNothingForbidden(watcher, gateway);
  await pods.killProcesses();
}

/** As a hub in the small profile, one process converges, and serves the webhook, the API and the console. */
async function upgradeToSmallHub() {
  await deploy({ ...withNotes, profile: 'small', hub: { enabled: true, tenants: ['shop'] } });
  const deployments = await admin.list(
    { apiVersion: 'apps/v1', kind: 'Deployment' },
    { namespace: NAMESPACE },
  );
  expect(deployments.map(({ metadata, spec }) => [metadata.name, spec.replicas])).toEqual([['longshore', 1]]);
  const manager = await startReady('');
  await expectGatewayServes(manager);
  expect((await manager.fetch('/')).ok).toBe(true);
  const request = { method: 'POST', ...(await asAdministrator()) };
  expect((await manager.fetch(`/api/v1/clusters/${NAMESPACE}/hub/resume`, request)).ok).toBe(true);
  await notesIn(admin, 'shop').converge('greeting', 'small');
  await expectNothingForbidden(manager);
  await pods.killProcesses();
}

/** With cert-manager, the gateway asks for the CA of the Certificate whose Secret it serves. */
async function upgradeToCertManager() {
  await deploy(EVERY_FUNCTION);
  const { metadata, spec } = await stored('Certificate', 'webhooks');
  expect(spec.dnsNames).toEqual([WEBHOOK_HOST]);
  const ca = await supplyCertificate(spec.secretName);
  // cert-manager's CA injector would make this change.
  const { webhooks } = await configuration();
  for (const { clientConfig } of webhooks) clientConfig.caBundle = btoa(ca);
  await admin.patch(Validating, `longshore.${NAMESPACE}.longshore.dev`, { webhooks });

  const gateway = await startReady('gateway');
  expect((await configuration()).metadata.annotations).toMatchObject({
    'cert-manager.io/inject-ca-from': `${NAMESPACE}/${metadata.name}`,
  });
  await expectTrusted(gateway, ca);
}

/** An uninstall leaves CRDs, custom resources and their children, and no webhook or permission. */
async function uninstall() {
  await helm(['uninstall', 'longshore', '--namespace', NAMESPACE], {}, plane.kubeconfig);
  await pods.killProcesses();
  for (const object of installed) {
    const { namespace, name } = object.metadata;
    const left = await admin.get(object, namespace ? `${namespace}/${name}` : name);
    const isKept = Boolean(left && !left.metadata.deletionTimestamp);
    expect(isKept, `${object.kind} ${name}`).toBe(object.kind === 'CustomResourceDefinition');
  }
  expect(await admin.get(RBACDefinition, 'team')).toBeDefined();
  expect(await granted()).toEqual(['cy']);
  // The Notes remain although an earlier upgrade dropped their function.
  expect(await admin.list({ apiVersion: 'test.longshore.dev/v1', kind: 'Note' })).toHaveLength(2);
}

test('a release works from its install, through upgrades to each kind of worker and certificate, to its uninstall', async () => {
  const { watcher, gateway } = await install();
  await expectGatewayServes(gateway);
  await expectRedisConfigured();
  await upgradeToScaledWorkers();
  await drainWithJob(watcher);
  await expectDemandDuringRun(watcher);
  await upgradeToConfinedHub();
  await upgradeToSmallHub();
  await upgradeToCertManager();
  await uninstall();
});

/** Values that install quickly, and share no object with the other tests. */
const BARE = { functions: ['config-audit'], crds: { install: false }, profile: 'small' };
const GENERATED = [
  { password: expect.stringMatching(/^\w{48}$/) },
  { token: expect.stringMatching(/^\w{48}$/) },
];

async function helmIn(namespace: string, args: string[], values?: object) {
  return helm([...args, '--namespace', namespace], values, plane.kubeconfig);
}

async function upgradeIn(namespace: string, chart: string, values: object, ...flags: string[]) {
  const args = ['upgrade', '--install', 'longshore', chart, '--create-namespace', '--values', '-', ...flags];
  return objectsIn(JSON.parse(await helmIn(namespace, [...args, '--output', 'json'], values)).manifest);
}

test('renders that kubectl applies share one password and token, even if their Jobs run at once', async () => {
  const namespace = 'applied';
  const { kubectl } = await findPrograms(['kubectl']);
  await admin.createNamespace(namespace, RESTRICTED);
  async function apply(values: object) {
    const items = await render({ ...BARE, ...values }, { namespace });
    const input = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
    const cache = `--cache-dir=${join(plane.directory, 'kubectl')}`;
    execFileSync(kubectl, ['apply', '--kubeconfig', plane.kubeconfig, cache, '--filename=-'], { input });
    return jobIn(items);
  }
  const first = await apply({});
  const printed = await Promise.all([pods.complete(first), pods.complete(first)]);
  expect(printed.join('').match(/generated/g)).toHaveLength(2);
  const generated = await passwords(namespace);
  expect(generated).toEqual(GENERATED);

  await apply({});
  await pods.complete(await apply({ image: { tag: 'next' } }));
  expect(await passwords(namespace)).toEqual(generated);
});

// Without server-side apply, Helm 4 patches as Helm 3 does.
test.each([true, false])(
  'upgrades and rollbacks keep the password and token (server-side: %s)',
  async (mode) => {
    const flag = `--server-side=${mode}`;
    const fresh = `fresh-${mode}`;
    await pods.complete(jobIn(await upgradeIn(fresh, CHART, BARE, flag)));
    const generated = await passwords(fresh);
    expect(generated).toEqual(GENERATED);
    expect(jobIn(await upgradeIn(fresh, CHART, BARE, flag))).toBeUndefined();
    expect(await passwords(fresh)).toEqual(generated);
    await helmIn(fresh, ['rollback', 'longshore', '1']);
    expect(await passwords(fresh)).toEqual(generated);

    // Version 0.1.0 rendered the values as `data`, which Helm removes when it is no longer rendered.
    const released = `released-${mode}`;
    const chart = join(plane.directory, released);
    await mkdir(join(chart, 'templates'), { recursive: true });
    await writeFile(join(chart, 'Chart.yaml'), '{ apiVersion: v2, name: longshore, version: 0.1.0 }');
    for (const [name, data] of [
      ['redis', { password: btoa('"one" {{') }],
      ['api-token', { token: btoa('0123') }],
    ]) {
      const secret = { apiVersion: 'v1', kind: 'Secret', metadata: { name: `longshore-${name}` }, data };
      await writeFile(join(chart, `templates/${name}.yaml`), JSON.stringify(secret, undefined, 1));
    }
    await upgradeIn(released, chart, {}, flag);
    expect(jobIn(await upgradeIn(released, CHART, BARE, flag))).toBeUndefined();
    expect(await passwords(released)).toEqual([{ password: '"one" {{' }, { token: '0123' }]);
    await helmIn(released, ['rollback', 'longshore', '1']);
    expect(await passwords(released)).toEqual([{ password: '"one" {{' }, { token: '0123' }]);
  },
);

test('a release that may create no Role gets its password and token from Helm', async () => {
  const objects = await upgradeIn('no-roles', CHART, { ...BARE, permissions: { create: false } });
  expect(objects.filter(({ kind }) => /Role|Job/.test(kind))).toEqual([]);
  expect(await passwords('no-roles')).toEqual(GENERATED);
});

test("the CRDs of `elastic` are installed only where they are known not to be ECK's", async () => {
  const values = { functions: ['elastic'], profile: 'small', deployedFunctions: { enabled: false } };
  const crdsIn = (objects: any[]) => objects.flatMap(({ spec }) => spec?.names?.kind ?? []);
  await admin.apply(standIn('kibana.k8s.elastic.co', 'v1', 'Kibana'));
  // The second time, it finds its own.
  for (const _ of [1, 2]) expect(crdsIn(await upgradeIn('search', CHART, values))).toEqual(['Elasticsearch']);
  await expect(render(values)).rejects.toThrow('elastic.installCrds must be true or false');
  expect(crdsIn(await render({ ...values, elastic: { installCrds: false } }))).toEqual([]);
  expect(crdsIn(await render({ ...values, elastic: { installCrds: true } }))).toEqual([
    'Elasticsearch',
    'Kibana',
  ]);
});

test('a new project converges from what `longshore build` writes, without the project', async () => {
  const project = join(plane.directory, 'pages');
  const out = join(plane.directory, 'built');
  await runCli(['init', project]);
  expect((await runCli(['build', '--out', out], { cwd: project })).stderr).toBe('');
  const examples = parse(await readFile(join(project, 'examples.yaml'), 'utf8'));
  await rm(project, { recursive: true });

  const objects = await upgradeIn('pages', join(out, 'chart'), {}, '--values', join(out, 'values.yaml'));
  const only = (kind: string) => objects.find((each) => each.kind === kind);
  const own = new LocalPods(plane, admin);
  onTestFinished(() => own.stop());
  await own.complete(jobIn(objects));
  await own.startRedis(
    only('StatefulSet'),
    objects.find(({ spec }) => spec?.ports?.[0].name === 'redis'),
  );
  const image = { program: join(out, 'app/bin/longshore'), cwd: join(out, 'app') };
  const manager = await own.start(only('Deployment'), image);
  await manager.ready();
  await admin.apply({ ...examples, metadata: { name: 'home', namespace: 'shop' } });
  await expect.poll(async () => (await admin.get(examples, 'shop/home')).status?.configMap).toBe('home');
  const { token } = await own.secret('pages', 'longshore-api-token');
  for (const path of ['/', '/api/v1/clusters'])
    expect((await manager.fetch(path, { headers: { authorization: `Bearer ${token}` } })).status).toBe(200);
  expect(await manager.stop()).toBe(0);
});

test('every pod of every function is admitted at the restricted level', async () => {
  const namespace = 'trial';
  const [objects, persistent] = await Promise.all([
    render(EVERY_FUNCTION, { namespace }),
    render({ profile: 'small', redis: { persistence: { enabled: true } } }, { namespace }),
    admin.createNamespace(namespace, RESTRICTED),
  ]);
  // Admission refuses a pod whose ServiceAccount does not exist.
  await admin.create({ apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name: 'default', namespace } });
  const both = [...objects, ...persistent.filter(({ kind }) => kind !== 'StatefulSet')];
  for (const object of both) if (object.kind === 'ServiceAccount') await admin.apply(object);

  const admit = (api: string, plural: string, object: object) =>
    admin.request(
      'POST',
      `${api}/namespaces/${namespace}/${plural}?dryRun=All&fieldValidation=Strict`,
      object,
    );
  const admitPod = ({ metadata, spec }: any) =>
    admit('/api/v1', 'pods', {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata: { ...metadata, name: 'trial' },
      spec,
    });

  const templates = both.map(podOf).filter(Boolean);
  expect(templates).toHaveLength(12);
  await Promise.all(templates.map(admitPod));
  const unrestricted = { ...templates[0], spec: { ...templates[0].spec, securityContext: {} } };
  await expect(admitPod(unrestricted)).rejects.toThrow('violates PodSecurity');

  const { jobTargetRef } = objects.find(({ kind }) => kind === 'ScaledJob').spec;
  const job = { apiVersion: 'batch/v1', kind: 'Job', metadata: { name: 'trial' }, spec: jobTargetRef };
  await admit('/apis/batch/v1', 'jobs', job);
  const statefulSet = persistent.find(({ kind }) => kind === 'StatefulSet');
  await admit('/apis/apps/v1', 'statefulsets', statefulSet);
});
