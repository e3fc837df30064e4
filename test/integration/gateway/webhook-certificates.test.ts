import { X509Certificate } from 'node:crypto';
import { mkdtemp, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import {
  CustomResourceDefinition,
  defineResource,
  MutatingWebhookConfiguration as Mutating,
  Secret,
  ValidatingWebhookConfiguration as Validating,
  z,
} from 'longshore';
import { afterAll, afterEach, beforeAll, expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../../infra/sandbox/process.ts';
import { issue } from '../../../worker/gateway/certificates/self-signed.ts';
import { certificatesIn } from '../../../worker/sdk/certificates.ts';
import { configurationsOf, registeredCrd } from '../../../worker/manifests/webhooks.ts';
import { compiled } from '../../support/compiled-functions.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { until } from '../../support/until.ts';
import { servedAt, startBalancer } from '../../support/webhook-calls.ts';
import { Backend } from '../../support/webhook-kinds.ts';

const MODULE = compiled('webhook-kinds');
const CRD = 'backends.webhooks.example.com';
const DAY = 86_400_000;

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());
afterEach(async () => {
  await harness.reset();
  for (const kind of [Validating, Mutating]) {
    for (const { metadata } of await harness.admin.list(kind))
      await harness.admin.delete(kind, metadata.name);
  }
  // The tests share the CRD, so what this one registered in it is removed.
  await harness.admin.patch(CustomResourceDefinition, CRD, {
    metadata: { annotations: null },
    spec: { conversion: { strategy: 'None', webhook: null } },
  });
});

const nameOf = (app: Installation) => `${app.name}.longshore-system.longshore.dev`;
const secretOf = (app: Installation) => `longshore-system/${app.name}-webhook-tls`;

/** The CAs that the two configurations and the CRD trust. */
async function bundles(app: Installation) {
  const { admin } = harness;
  const webhooks = [
    (await admin.get(Validating, nameOf(app))).webhooks[0],
    (await admin.get(Mutating, nameOf(app))).webhooks[0],
    (await admin.get(CustomResourceDefinition, CRD)).spec.conversion.webhook,
  ];
  return webhooks.map(({ clientConfig }) => certificatesIn(atob(clientConfig.caBundle ?? '')));
}

async function setBundles(app: Installation, caBundle: string | null) {
  const { admin } = harness;
  for (const kind of [Validating, Mutating]) {
    const patch = [{ op: 'add', path: '/webhooks/0/clientConfig/caBundle', value: caBundle }];
    await admin.request(
      'PATCH',
      `/apis/${kind.apiVersion}/${kind.plural}/${nameOf(app)}`,
      patch,
      'application/json-patch+json',
    );
  }
  await admin.patch(CustomResourceDefinition, CRD, {
    spec: { conversion: { webhook: { clientConfig: { caBundle } } } },
  });
}

/** Takes verbs out of the ClusterRole, and waits until the API server acts on it. */
async function withhold(app: Installation, ...withheld: string[]) {
  const role = app.rbac.find(({ kind }) => kind === 'ClusterRole');
  const rules = role.rules
    .map((rule: any) => ({ ...rule, verbs: rule.verbs.filter((verb: string) => !withheld.includes(verb)) }))
    .filter(({ verbs }: any) => verbs.length > 0);
  await harness.admin.patch(role, role.metadata.name, { rules });
  const resourceAttributes = {
    verb: withheld[0],
    group: Mutating.group,
    resource: Mutating.plural,
    name: nameOf(app),
  };
  const review = {
    apiVersion: 'authorization.k8s.io/v1',
    kind: 'SubjectAccessReview',
    metadata: {},
    spec: { user: app.user, resourceAttributes },
  };
  await expect.poll(async () => (await harness.admin.create(review)).status.allowed).toBe(false);
}

/** A write through the old version, which needs all three webhooks. */
async function write(host = 'db') {
  const stored = await harness.admin.create(
    Backend.versions.v1beta1.of({
      metadata: { generateName: 'steady-', namespace: 'default' } as any,
      spec: { address: `${host}:1` },
    }),
  );
  expect(stored.spec).toEqual({ address: `${host}:1`, owner: expect.any(String) });
}

/** Writes until the result is called, which returns the count and the failures. */
function writeSteadily() {
  const outcome = { written: 0, failures: [] as string[] };
  let isStopped = false;
  const writers = [1, 2].map(async () => {
    while (!isStopped) {
      await write().then(
        () => outcome.written++,
        (error) => outcome.failures.push(error.message),
      );
      await delay(25);
    }
  });
  async function stop() {
    isStopped = true;
    await Promise.all(writers);
    return outcome;
  }
  onTestFinished(() => void stop());
  return stop;
}

test('two replicas rotate their CA, outlive their Secret and stop in turn, with no failed request', async () => {
  const { admin } = harness;
  const app = await harness.install([Backend]);
  const ports = [await freePort(), await freePort()];
  const endpoints = [...ports];
  const balancer = await startBalancer(endpoints);
  onTestFinished(balancer.close);
  const replicas = ports.map((port) =>
    app.spawn(['serve', '--functions', MODULE], {
      REDIS_URL: undefined,
      LONGSHORE_WEBHOOK_URL: `https://127.0.0.1:${balancer.port}`,
      LONGSHORE_WEBHOOK_LISTEN: `127.0.0.1:${port}`,
      LONGSHORE_WEBHOOK_CERT_VALIDITY: '40s',
      LONGSHORE_WEBHOOK_SHUTDOWN_DELAY: '2s',
    }),
  );
  await Promise.all(replicas.map((replica) => replica.ready()));
  const logged = (text: string) =>
    replicas.flatMap(({ logs }) => logs).filter(({ msg }) => msg.startsWith(text)).length;
  await until(write);
  const stopWriting = writeSteadily();
  const [[first]] = await bundles(app);

  const served = [await servedAt(ports[0])];
  const rotated = () =>
    until(async () => {
      const [one, other] = await Promise.all(ports.map(servedAt));
      expect(other).toBe(one);
      expect(served).not.toContain(one);
      served.push(one);
    }, 60_000);
  // Asking for two of the rotations keeps the test short, with a validity that leaves a busy machine time to spare.
  const request = { metadata: { annotations: { 'longshore.dev/rotate': 'true' } } };
  await admin.patch(Secret, secretOf(app), request);
  await rotated();
  await admin.delete(Secret, secretOf(app));
  await expect.poll(() => logged('Restored')).toBe(1);
  await admin.patch(Secret, secretOf(app), request);
  await rotated();
  await rotated();
  expect((await bundles(app)).flat()).not.toContain(first);
  for (const replica of replicas) {
    const metrics = await (await replica.fetch('/metrics')).text();
    expect(metrics).toMatch(
      /^longshore_webhook_requests_total\{.*result="(allowed|patched|converted)"\} [1-9]/m,
    );
    expect(Number(/^longshore_webhook_certificate_expiry.* (\d+)$/m.exec(metrics)![1])).toBeGreaterThan(
      Date.now() / 1000,
    );
  }

  endpoints.shift();
  expect(await replicas[0].stop()).toBe(0);
  const { written, failures } = await stopWriting();
  expect(failures).toEqual([]);
  expect(written).toBeGreaterThan(50);
  expect(logged('Issued')).toBe(1);
  expect(logged('Retiring the old webhook CA')).toBeGreaterThan(0);
  expect(replicas.flatMap(({ logs }) => logs).filter(({ level }) => level !== 'info')).toEqual([]);
});

test('stopping finishes the requests in progress', async () => {
  const app = await harness.install([Backend]);
  const port = await freePort();
  const role = await app.startWebhooks({ address: { url: `https://127.0.0.1:${port}` } });
  await until(write);
  const slow = harness.admin.create(
    Backend.of({ metadata: { name: 'slow', namespace: 'default' }, spec: { host: 'slow', port: 1 } }),
  );
  await expect.poll(() => app.logs.map(({ msg }) => msg)).toContain('Validating slowly');
  await role.stop();
  expect((await slow).metadata.name).toBe('slow');
  await expect(servedAt(port)).rejects.toThrow('ECONNREFUSED');
});

test('replicas that start together agree, and a wiped bundle or damaged Secret heals with the same certificate', async () => {
  const { admin } = harness;
  const app = await harness.install([Backend]);
  const ports = [await freePort(), await freePort(), await freePort()];
  const address = { url: `https://127.0.0.1:${ports[0]}` };
  await Promise.all(ports.map((port) => app.startWebhooks({ address, listen: { host: '127.0.0.1', port } })));
  const { data } = await admin.get(Secret, secretOf(app));
  const [cert, ca] = [atob(data['tls.crt']), atob(data['ca.crt'])];
  expect(await Promise.all(ports.map(servedAt))).toEqual([cert, cert, cert]);

  await setBundles(app, null);
  await expect.poll(() => bundles(app)).toEqual([[ca], [ca], [ca]]);
  const stranger = await issue(['127.0.0.1'], DAY);
  for (const damage of [
    { 'tls.key': btoa(stranger.key) },
    { 'ca.crt': btoa(stranger.ca) },
    { 'tls.crt': null },
  ]) {
    await admin.patch(Secret, secretOf(app), { data: damage });
    await expect.poll(async () => (await admin.get(Secret, secretOf(app))).data).toEqual(data);
  }
  await until(write);

  await admin.patch(Secret, secretOf(app), { metadata: { annotations: { 'longshore.dev/rotate': 'now' } } });
  await expect.poll(async () => (await bundles(app)).map(({ length }) => length)).toEqual([2, 2, 2]);
  expect(await servedAt(ports[0])).toBe(cert);
});

test('a start with no Secret, or with another address, goes on trusting the CA that other replicas may serve', async () => {
  const app = await harness.install([Backend]);
  await (await app.startWebhooks()).stop();
  const [[old]] = await bundles(app);
  await harness.admin.delete(Secret, secretOf(app));
  await (await app.startWebhooks()).stop();
  await until(async () => expect((await bundles(app))[2]).toHaveLength(2));

  const port = await freePort();
  await app.startWebhooks({
    address: { url: `https://localhost:${port}` },
    listen: { host: '127.0.0.1', port },
  });
  expect(new X509Certificate(await servedAt(port)).subjectAltName).toBe(
    'DNS:localhost, IP Address:127.0.0.1',
  );
  expect((await bundles(app))[0]).toContain(old);
  await until(write);
});

async function save(directory: string, { cert, key, ca }: { cert: string; key: string; ca: string }) {
  const files = Object.entries({ 'ca.crt': ca, 'tls.key': key, 'tls.crt': cert });
  for (const [name, text] of files)
    await writeFile(join(directory, name), `\uFEFF${text.replaceAll('\n', '\r\n')}`);
}

test('files are reloaded, a bad pair leaves the last good one, and a new CA is published before it is used', async () => {
  const app = await harness.install([Backend]);
  const [certDir, port] = [await mkdtemp(join(harness.plane.directory, 'tls-')), await freePort()];
  const [first, second, misnamed] = await Promise.all(
    ['127.0.0.1', '127.0.0.1', 'other.example.com'].map((host) => issue([host], DAY)),
  );
  await save(certDir, first);
  await app.startWebhooks({ address: { url: `https://127.0.0.1:${port}` }, certDir });
  await until(write);
  const stopWriting = writeSteadily();

  const causes = () => app.logs.map(({ cause }) => cause).join();
  await save(certDir, misnamed);
  await expect.poll(causes).toMatch('tls.crt is not valid for 127.0.0.1');
  await save(certDir, { ...second, ca: first.ca });
  await expect.poll(causes).toMatch('no valid certificate in ca.crt signs tls.crt');
  expect(await servedAt(port)).toBe(first.cert);
  expect(await app.metric('longshore_webhook_registered')).toBe(0);

  await save(certDir, second);
  await expect.poll(() => servedAt(port)).toBe(second.cert);
  await write();
  expect((await stopWriting()).failures).toEqual([]);
  expect((await bundles(app))[2]).toEqual([first.ca, second.ca].sort());
  expect((await app.requests()).filter(({ resource }) => resource === 'secrets')).toEqual([]);
});

test('with no permission to register, what GitOps applies is enough, and a new CA is used once it is there', async () => {
  const app = await harness.install([Backend], { crds: false });
  await withhold(app, 'patch', 'create', 'delete');
  const [certDir, port] = [await mkdtemp(join(harness.plane.directory, 'tls-')), await freePort()];
  const [first, second] = [await issue(['127.0.0.1'], DAY), await issue(['127.0.0.1'], DAY)];
  const address = { url: `https://127.0.0.1:${port}` };
  async function sync(bundle: string) {
    const identity = { systemNamespace: 'longshore-system', serviceAccount: app.name };
    const registration = { ...identity, address, namespaces: undefined, bundle };
    for (const object of [registeredCrd(Backend, registration), ...configurationsOf([Backend], registration)])
      await harness.admin.apply(object, 'gitops');
  }
  await Promise.all([save(certDir, first), sync(first.ca)]);
  await app.startWebhooks({ address, certDir });
  await until(write);
  expect(app.logs.filter(({ level }) => level === 'warn')).toEqual([]);
  expect(await app.metric('longshore_webhook_registered')).toBe(1);

  const both = [first.ca, second.ca].sort().join('');
  await save(certDir, { ...second, ca: both });
  await expect.poll(() => app.logs.map(({ cause }) => cause).join()).toMatch('cannot patch');
  expect(await servedAt(port)).toBe(first.cert);
  await sync(both);
  await expect.poll(() => servedAt(port)).toBe(second.cert);
  await write();
});

test('a release with no webhooks deletes the leftovers under narrowed permissions, or warns that it cannot look', async () => {
  const app = await harness.install([Backend]);
  await (await app.startWebhooks()).stop();
  const plain = [
    defineResource({ group: 'plain.example.com', version: 'v1', kind: 'Plain', spec: z.object({}) }),
  ];
  const options = { address: { url: `https://127.0.0.1:${await freePort()}` } };
  const warnings = () => app.logs.filter(({ level }) => level === 'warn');

  await withhold(app, 'patch', 'create', 'watch');
  await (await app.startWebhooks({}, plain)).stop();
  expect([await harness.admin.list(Validating), await harness.admin.list(Mutating)]).toEqual([[], []]);
  expect(warnings()).toEqual([]);

  await withhold(app, 'get');
  await app.startWebhooks(options, plain);
  expect(warnings()).toMatchObject([
    { objects: expect.arrayContaining([`${Validating.kind} ${nameOf(app)}`]) },
  ]);
});

test("with cert-manager, objects are annotated and the injector's bundle is kept through a repair", async () => {
  const { admin } = harness;
  const app = await harness.install([Backend]);
  const certDir = await mkdtemp(join(harness.plane.directory, 'tls-'));
  const issued = await issue(['127.0.0.1'], DAY);
  await save(certDir, issued);
  await app.startWebhooks({ certDir, certManager: 'longshore-system/webhooks' });
  for (const object of [
    await admin.get(Mutating, nameOf(app)),
    await admin.get(CustomResourceDefinition, CRD),
  ]) {
    expect(object.metadata.annotations['cert-manager.io/inject-ca-from']).toBe('longshore-system/webhooks');
  }
  expect((await bundles(app))[0]).toEqual([]);

  await setBundles(app, btoa(issued.ca));
  const { webhooks } = await admin.get(Validating, nameOf(app));
  await admin.patch(Validating, nameOf(app), { webhooks: [{ ...webhooks[0], failurePolicy: 'Ignore' }] });
  await expect.poll(async () => (await admin.get(Validating, nameOf(app))).webhooks).toEqual(webhooks);
  await until(write);
});
