// Runs the modules of docs/controllers/examples.md and certificates.md, as the pages have them.
import { readFile, rm } from 'node:fs/promises';
import {
  ConfigMap,
  Deployment,
  Namespace,
  Node,
  Pod,
  PodDisruptionBudget,
  Secret,
  Service,
  ServiceAccount,
} from 'longshore';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { type Sandbox, startSandbox } from '../../worker/testing/index.ts';
import { readExamples, writeExamples } from '../support/doc-examples.ts';
import { handshake, rsaCa } from '../support/openssl.ts';
import { until } from '../support/until.ts';

const PAGE = new URL('../../docs/controllers/examples.md', import.meta.url);

let sandbox: Sandbox;
beforeAll(async () => {
  const { directory, files } = await writeExamples(PAGE, new URL('certificates.md', PAGE));
  const modules = await Promise.all(files.map((file) => import(file)));
  await rm(directory, { recursive: true });
  sandbox = await startSandbox({ controllers: modules.flatMap((module) => module.default) });
});
afterAll(() => sandbox.stop());

describe('the replicator', () => {
  const asking = (name: string, from?: string) =>
    sandbox.apply(Namespace.of({ metadata: { name, labels: { 'example.com/secrets-from': from } } }));
  const share = (value: string, shared = 'true') =>
    sandbox.apply(
      Secret.of({
        metadata: { name: 'token', labels: { 'example.com/shared': shared } },
        stringData: { value },
      }),
    );
  async function copies() {
    await sandbox.settled();
    const all = (await sandbox.list(Secret)).filter(
      ({ metadata }) => metadata.name === 'token' && metadata.namespace !== 'default',
    );
    return all.map(({ metadata, data }) => `${metadata.namespace} ${atob(data.value)}`);
  }

  test('keeps copies where they are asked for, and takes them back', async () => {
    await Promise.all([asking('blog', 'default'), asking('shop', 'default'), asking('other', 'Else_where')]);
    await share('one');
    expect(await copies()).toEqual(['blog one', 'shop one']);
    await Promise.all([share('two'), asking('blog')]);
    expect(await copies()).toEqual(['shop two']);
    await share('two', 'false');
    expect(await copies()).toEqual([]);
    await sandbox.delete(Secret, 'token');
  });

  test('ends in the same state whatever goes wrong', async () => {
    const { replays } = await sandbox.crashTest([() => share('one'), () => sandbox.delete(Secret, 'token')]);
    expect(replays).toMatchObject({ 'cut-off': 2, refused: 2, 'lost-answer': 2 });
  });
});

test('the reloader rolls a labelled Deployment for a change to its ConfigMap, and for nothing else', async () => {
  const configure = (name: string, value: string) =>
    sandbox.apply(ConfigMap.of({ metadata: { name }, data: { value } }));
  const containers = [{ name: 'web', image: 'web:1', envFrom: [{ configMapRef: { name: 'used' } }] }];
  for (const name of ['reloaded', 'plain']) {
    const [labels, matchLabels] = [{ 'example.com/reload': String(name === 'reloaded') }, { name }];
    const template = { metadata: { labels: matchLabels }, spec: { containers } };
    await sandbox.apply(
      Deployment.of({
        metadata: { name, labels },
        spec: { replicas: 0, selector: { matchLabels }, template },
      }),
    );
  }
  async function generations() {
    await sandbox.settled();
    return (await sandbox.list(Deployment)).map(({ metadata }) => `${metadata.name} ${metadata.generation}`);
  }
  expect(await generations()).toEqual(['plain 1', 'reloaded 2']);
  await configure('unused', 'one');
  expect(await generations()).toEqual(['plain 1', 'reloaded 2']);
  await configure('used', 'one');
  expect(await generations()).toEqual(['plain 1', 'reloaded 3']);
});

test('the drainer evicts what the budgets allow, and uncordons when its label goes', async () => {
  const namespace = 'drained';
  await sandbox.apply(Namespace.of({ metadata: { name: namespace } }));
  await sandbox.apply(ServiceAccount.of({ metadata: { namespace, name: 'default' } }));
  await Promise.all(['a', 'b'].map((name) => sandbox.apply(Node.of({ metadata: { name } }))));
  for (const [name, nodeName] of [
    ['free', 'a'],
    ['guarded', 'a'],
    ['other', 'b'],
  ]) {
    const spec = { nodeName, terminationGracePeriodSeconds: 0, containers: [{ name, image: 'web:1' }] };
    await sandbox.apply(Pod.of({ metadata: { namespace, name, labels: { name } }, spec }));
    const status = { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }] };
    await sandbox.patch(Pod, { namespace, name }, { status }, { subresource: 'status' });
  }
  const budget = { namespace, name: 'budget' };
  const spec = { minAvailable: 1, selector: { matchLabels: { name: 'guarded' } } };
  await sandbox.apply(PodDisruptionBudget.of({ metadata: budget, spec }));
  async function state() {
    await sandbox.settled();
    const pods = (await sandbox.list(Pod, { namespace })).map(({ metadata }) => metadata.name);
    const { spec, metadata } = await sandbox.get(Node, 'a');
    return { pods, cordoned: spec?.unschedulable, finalizers: metadata.finalizers };
  }

  await sandbox.patch(Node, 'a', { metadata: { labels: { 'example.com/drain': 'true' } } });
  expect(await state()).toMatchObject({ pods: ['guarded', 'other'], cordoned: true });
  await sandbox.delete(PodDisruptionBudget, budget);
  await sandbox.fireTimers({ controller: 'drainer' });
  expect(await state()).toMatchObject({ pods: ['other'], cordoned: true });
  await sandbox.patch(Node, 'a', { metadata: { labels: { 'example.com/drain': null } } });
  expect(await state()).toEqual({ pods: ['other'] });
});

describe('the Pod policy', () => {
  const OWN_IMAGE = 'registry.example.com/shop/web:1';
  const pod = (namespace: string, name: string, image: string) =>
    Pod.of({ metadata: { namespace, name }, spec: { containers: [{ name: 'web', image }] } });

  beforeAll(async () => {
    for (const name of ['store', 'default', 'kube-system']) {
      await sandbox.apply(
        Namespace.of({ metadata: { name, labels: name === 'default' ? {} : { team: 'shop' } } }),
      );
      await sandbox.apply(ServiceAccount.of({ metadata: { namespace: name, name: 'default' } }));
    }
    // The API server calls a webhook only once its own watch has delivered the registration.
    const probe = (image: string) => sandbox.apply(pod('store', 'probe', image), { dryRun: true });
    await until(() => expect(probe('nginx')).rejects.toThrow('pod-policy'));
    await until(async () => expect((await probe(OWN_IMAGE)).metadata.labels).toBeDefined());
  });

  test("a Pod gets its Namespace's team, and no image from elsewhere, even as a debug container", async () => {
    expect((await sandbox.apply(pod('store', 'web', OWN_IMAGE))).metadata.labels).toEqual({ team: 'shop' });
    await expect(sandbox.apply(pod('store', 'other', 'nginx'))).rejects.toThrow(
      'nginx is not from registry.example.com/shop/',
    );
    const debug = { spec: { ephemeralContainers: [{ name: 'debug', image: 'busybox' }] } };
    await expect(
      sandbox.patch(Pod, { namespace: 'store', name: 'web' }, debug, { subresource: 'ephemeralcontainers' }),
    ).rejects.toThrow('busybox is not from');
  });

  test('a change to the Namespace counts at once, and leaves the images of an existing Pod alone', async () => {
    await sandbox.apply(Namespace.of({ metadata: { name: 'moved' } }));
    await sandbox.apply(ServiceAccount.of({ metadata: { namespace: 'moved', name: 'default' } }));
    await sandbox.apply(pod('moved', 'old', 'nginx'));
    await sandbox.patch(Namespace, 'moved', { metadata: { labels: { team: 'shop' } } });
    await until(() =>
      expect(sandbox.apply(pod('moved', 'probe', 'nginx'), { dryRun: true })).rejects.toThrow('/shop/'),
    );
    await sandbox.patch(Namespace, 'moved', { metadata: { labels: { team: 'bank' } } });
    const key = { namespace: 'moved', name: 'old' };
    const { metadata } = await sandbox.patch(Pod, key, { metadata: { labels: { a: 'b' } } });
    expect(metadata.labels).toEqual({ a: 'b', team: 'bank' });
  });

  test.each(['default', 'kube-system'])('a Pod in %s is left alone', async (namespace) => {
    expect((await sandbox.apply(pod(namespace, 'free', 'nginx'))).metadata.labels).toBeUndefined();
  });
});

test('a labelled Service gets a certificate that TLS accepts, and keeps it', async () => {
  const { cert, key } = rsaCa(10);
  await sandbox.apply(
    Secret.of({ metadata: { name: 'ca' }, stringData: { 'tls.crt': cert, 'tls.key': key } }),
  );
  async function issuedAfter(port: number) {
    await sandbox.apply(
      Service.of({
        metadata: { name: 'db', labels: { 'example.com/tls': 'true' } },
        spec: { ports: [{ port }] },
      }),
    );
    await sandbox.settled();
    return (await sandbox.get(Secret, 'db-tls')).data;
  }
  const data = await issuedAfter(80);
  await handshake(
    { cert: atob(data['tls.crt']), key: atob(data['tls.key']) },
    { ca: cert, servername: 'db.default.svc' },
  );
  expect(await issuedAfter(81)).toEqual(data);
});

test.each(['pod-policy.ts', 'cron-job.ts'])('%s is the file that other tests use', async (name) => {
  const code = await readFile(new URL(name, import.meta.url), 'utf8');
  expect(await readExamples(PAGE)).toContainEqual({ name, code });
});
