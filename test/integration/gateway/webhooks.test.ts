import { execFile } from 'node:child_process';
import { request } from 'node:https';
import { promisify } from 'node:util';
import {
  ClusterRole,
  ClusterRoleBinding,
  ConfigMap,
  CustomResourceDefinition,
  defineAdmission,
  defineResource,
  Deployment,
  Namespace,
  Node,
  Pod,
  Role,
  Secret,
  ServiceAccount,
  TerminalError,
  MutatingWebhookConfiguration as Mutating,
  ValidatingWebhookConfiguration as Validating,
  z,
} from 'longshore';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import rbac, { RBACDefinition } from '../../../functions/rbac/index.ts';
import { connectCluster } from '../../../infra/kube/connect.ts';
import { listAll } from '../../../infra/kube/reads.ts';
import { decodeJson, encodeJson } from '../../../infra/primitives/json.ts';
import { freePort } from '../../../infra/sandbox/process.ts';
import { STAMP_ANNOTATION } from '../../../worker/gateway/webhooks/registrations.ts';
import { runCli } from '../../support/cli-process.ts';
import { compiled } from '../../support/compiled-functions.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { until } from '../../support/until.ts';
import { post } from '../../support/webhook-calls.ts';
import { Backend, backendIn } from '../../support/webhook-kinds.ts';

const MODULE = compiled('webhook-kinds');

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());

const nameOf = (app: Installation) => `${app.name}.longshore-system.longshore.dev`;
const backend = (kind: any, name: string, spec: object, namespace = 'default') =>
  kind.of({ metadata: { name, namespace }, spec });
const warnings = (logs: any[]) => logs.filter(({ level }) => level === 'warn');

async function uninstall() {
  await harness.reset();
  for (const kind of [Validating, Mutating]) {
    for (const { metadata } of await harness.admin.list(kind))
      await harness.admin.delete(kind, metadata.name);
  }
}

/** Everything that kubectl prints when it creates the object. */
const kubectlCreate = (object: object, ...flags: string[]) => kubectlWith('create', object, ...flags);

async function kubectlWith(verb: string, object: object, ...flags: string[]) {
  const { kubectl, kubeconfig, directory } = harness.plane;
  const args = [
    '--kubeconfig',
    kubeconfig,
    '--cache-dir',
    directory,
    verb,
    ...(verb === 'delete' ? [] : ['--validate=false']),
    '-f',
    '-',
    ...flags,
  ];
  const running = promisify(execFile)(kubectl, args);
  running.child.stdin!.end(JSON.stringify(object));
  const { stdout, stderr } = await running.catch((error) => error);
  return stdout + stderr;
}

describe('with two groups', () => {
  const [Strict, Lenient] = [backendIn('strict.example.com'), backendIn('lenient.example.com', 'Ignore')];
  const Old = Strict.versions.v1beta1;
  let app: Installation;
  let role: Awaited<ReturnType<Installation['startWebhooks']>>;
  /** Waits until the API server calls every kind of webhook, as it does some time after they are registered. */
  async function untilCalled() {
    for (const kind of [Strict, Lenient]) {
      const probe = (address: string) =>
        kubectlCreate(backend(kind.versions.v1beta1, 'probe', { address }), '--dry-run=server', '-o=yaml');
      await until(async () => expect(await probe('a:0')).toMatch('must be positive'));
      await until(async () => expect(await probe('a:1')).toMatch('owner: '));
    }
  }

  beforeAll(async () => {
    app = await harness.install([Strict, Lenient]);
    role = await app.startWebhooks();
    await untilCalled();
    return uninstall;
  });

  test('mutate sees the user and the old object, and validate compares with it', async () => {
    const { admin } = harness;
    const { spec } = await admin.create(backend(Strict, 'owned', { host: 'a', port: 1 }));
    const whoami = await admin.create({
      apiVersion: 'authentication.k8s.io/v1',
      kind: 'SelfSubjectReview',
      metadata: {},
    });
    expect(spec.owner).toBe(whoami.status.userInfo.username);
    expect((await admin.patch(Strict, 'default/owned', { spec: { owner: null, port: 2 } })).spec).toEqual({
      ...spec,
      port: 2,
    });
    await expect(admin.patch(Strict, 'default/owned', { spec: { owner: 'x' } })).rejects.toThrow(
      `spec.owner: was ${spec.owner}`,
    );
  });

  test('kubectl shows field paths and warnings, and a dry run is marked', async () => {
    expect(await kubectlCreate(backend(Strict, 'bad', { host: 'a', port: 0 }))).toBe(
      'The Backend "bad" is invalid: spec.port: must be positive\n',
    );
    expect(await kubectlCreate(backend(Strict, 'dry', { host: 'a', port: 80 }), '--dry-run=server')).toMatch(
      'Warning: port 80 is not encrypted (dry run)',
    );
  });

  test('a function that throws or hangs meets the failure policy, and a TerminalError always refuses', async () => {
    const create = (kind: any, host: string) => harness.admin.create(backend(kind, host, { host, port: 1 }));
    const errors = () => app.metric('longshore_webhook_requests_total', { result: 'error' });
    const before = await errors();
    await Promise.all([
      expect(create(Strict, 'throws')).rejects.toThrow('The webhook failed: a bug'),
      expect(create(Strict, 'hangs')).rejects.toThrow('it took longer than 2000 ms'),
      expect(create(Lenient, 'throws')).resolves.toBeDefined(),
      expect(create(Lenient, 'hangs')).resolves.toBeDefined(),
      expect(create(Lenient, 'terminal')).rejects.toThrow('never this host'),
    ]);
    expect(await errors()).toBe(before + 4);
  });

  test('versions convert in every group, through applies by two managers and lists', async () => {
    const { admin } = harness;
    for (const kind of [Strict, Lenient]) {
      const old = kind.versions.v1beta1;
      await admin.apply(backend(old, 'both', { address: 'db:5432' }), 'first');
      await admin.patch(kind, 'default/both', { status: { note: 'kept', observedGeneration: 1 } }, 'status');
      await admin.apply(backend(kind, 'both', { host: 'db', port: 1 }), 'second');
      await admin.apply(backend(old, 'both', { address: 'cache:6379' }), 'first');
      await admin.apply(backend(kind, 'both', { host: 'cache', port: 2 }), 'first');
      expect((await admin.list(old)).find(({ metadata }) => metadata.name === 'both')).toMatchObject({
        spec: { address: 'cache:2' },
        status: { note: 'kept', observedGeneration: 1 },
      });
    }
    await expect(admin.create(backend(Old, 'odd', { address: 'unconvertible' }))).rejects.toThrow(
      'Backend default/odd cannot be converted to strict.example.com/v1: no port',
    );
  });

  test('a write through an old version cannot pass a required field off with a blank', async () => {
    await expect(harness.admin.create(backend(Old, 'blank', {}))).rejects.toThrow(
      'spec.address: Required value',
    );
  });

  test('malformed, oversized and deeply nested requests are refused with the cause', async () => {
    const { url, caBundle } = (await harness.admin.get(Validating, nameOf(app))).webhooks[0].clientConfig;
    const { port, pathname } = new URL(url);
    const refusal = async (body: string, options?: object, path = pathname) => {
      const answer = await post(Number(port), atob(caBundle), path, body, options);
      return `${answer.status} ${answer.body.message}`;
    };
    const review = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview' };
    expect(await refusal('{"a":')).toBe('400 The request is not JSON');
    expect(await refusal('null')).toMatch('400 The request is no AdmissionReview v1');
    expect(await refusal(JSON.stringify({ ...review, request: {} }))).toMatch(/^400 .* request.uid/);
    expect(await refusal(JSON.stringify(review), {}, '/convert/strict.example.com/backends')).toMatch(
      '400 The request is no ConversionReview v1',
    );
    expect(await refusal('['.repeat(100_000))).toBe('400 The request is nested more than 10003 levels deep');
    expect(await refusal(JSON.stringify(['\\"', '['.repeat(1000)]))).toMatch('no AdmissionReview');
    expect(await refusal('', { headers: { 'content-length': 9 * 2 ** 20 } })).toBe(
      '413 The request is larger than 8 MiB',
    );
    expect(await refusal('{}', { headers: { 'content-type': 'text/plain' } })).toMatch('415');
    expect(await refusal('', { method: 'GET' })).toMatch('405');
    expect(await refusal('{}', {}, '/validate/other')).toBe('404 This Longshore has no webhook at this path');
  });

  test('slow senders hold a bounded sum of bytes, and reviews are still answered', async () => {
    const { url, caBundle } = (await harness.admin.get(Validating, nameOf(app))).webhooks[0].clientConfig;
    const { port, pathname } = new URL(url);
    const most = Buffer.alloc(8 * 2 ** 20 - 1, ' ');
    const headers = { 'content-type': 'application/json', 'content-length': most.length + 1 };
    const refusals: unknown[] = [];
    for (let sender = 0; sender < 12; sender++) {
      const slow = request({
        host: '127.0.0.1',
        port,
        path: pathname,
        ca: atob(caBundle),
        method: 'POST',
        headers,
      });
      slow
        .on('error', () => {})
        .on('response', (answer) =>
          refusals.push([sender, answer.statusCode, answer.headers['retry-after']]),
        );
      onTestFinished(() => void slow.destroy());
      await new Promise((resolve) => slow.write(most, resolve));
    }
    await expect
      .poll(() => refusals.slice(0, 2))
      .toEqual([
        [0, 429, '1'],
        [1, 429, '1'],
      ]);
    const { spec } = await harness.admin.create(backend(Strict, 'amid-slow', { host: 'a', port: 1 }));
    expect(spec.owner).toBeDefined();
  });

  test('drift is repaired, and with none a second replica writes nothing', async () => {
    const { admin } = harness;
    const crd = 'backends.strict.example.com';
    const read = async () => [
      (await admin.get(Validating, nameOf(app))).webhooks,
      (await admin.get(Mutating, nameOf(app)))?.webhooks,
      (await admin.get(CustomResourceDefinition, crd)).spec.conversion,
    ];
    const before = await read();
    const [entry] = before[0];
    await admin.patch(Validating, nameOf(app), {
      webhooks: [
        { ...entry, failurePolicy: 'Fail' },
        { ...entry, name: 'stale.example.com' },
      ],
    });
    await admin.delete(Mutating, nameOf(app));
    await admin.patch(CustomResourceDefinition, crd, {
      spec: { conversion: { strategy: 'None', webhook: null } },
    });
    await expect.poll(read).toEqual(before);
    await untilCalled();

    const written = (await app.writes()).length;
    const address = { url: new URL(entry.clientConfig.url).origin };
    await (await app.startWebhooks({ address, listen: { host: '127.0.0.1', port: 0 } })).stop();
    expect((await app.writes()).slice(written)).toEqual([]);
    expect((await app.requests()).filter(({ code }) => code === 403)).toEqual([]);
  });

  test('status, finalizers and deletion work while no webhook answers', async () => {
    const { admin } = harness;
    await admin.create(backend(Strict, 'held', { host: 'a', port: 1 }));
    await role.stop();
    onTestFinished(async () => {
      role = await app.startWebhooks();
      await untilCalled();
    });
    await expect(admin.patch(Strict, 'default/held', { spec: { port: 2 } })).rejects.toThrow(
      'failed calling webhook',
    );
    await expect(admin.patch(Strict, 'default/held', { metadata: { labels: { a: 'b' } } })).rejects.toThrow(
      'failed calling webhook',
    );
    await admin.patch(Strict, 'default/held', { status: { note: 'written' } }, 'status');
    await admin.patch(Strict, 'default/held', { metadata: { finalizers: ['example.com/hold'] } });
    await admin.delete(Strict, 'default/held');
    await expect(admin.patch(Strict, 'default/held', { spec: { port: 2 } })).rejects.toThrow(
      'failed calling webhook',
    );
    await admin.patch(Strict, 'default/held', { metadata: { finalizers: null } });
    expect(await admin.get(Strict, 'default/held')).toBeUndefined();
  });
});

describe('an admission', () => {
  afterEach(uninstall);

  const refuseAll = (name: string, kind: any, options: object = {}) =>
    defineAdmission({ name, for: kind, validate: () => [{ message: `${name} refuses` }], ...options });
  const configMap = (namespace: string, name = 'a') => ConfigMap.of({ metadata: { namespace, name } });
  const dryRun = (object: object, ...flags: string[]) => kubectlCreate(object, '--dry-run=server', ...flags);
  const untilRefused = (object: object) => expect.poll(() => dryRun(object)).toMatch(' refuses');
  async function podIn(namespace: string, name: string, labels = {}, spec = {}) {
    await harness.admin.createNamespace(namespace);
    await harness.admin.apply(ServiceAccount.of({ metadata: { namespace, name: 'default' } }));
    const containers = [{ name: 'web', image: 'web', resources: { requests: { cpu: '1' } } }];
    return Pod.of({ metadata: { namespace, name, labels }, spec: { containers, ...spec } });
  }

  test('sees a deletion, an eviction, a resize and a scaling as writes to the whole object', async () => {
    const { admin } = harness;
    const objectSelector = { matchLabels: { guarded: 'yes' } };
    const validate = (object: any, { operation, subresource, old, dryRun }: any) => {
      const details = [operation, subresource, object.metadata.name, old.spec.replicas, object.spec.replicas];
      return [
        { message: `<${[...details, dryRun].filter((each) => each !== undefined).join(' ')}> refuses` },
      ];
    };
    const kept = await admin.create(await podIn('guarded', 'kept', objectSelector.matchLabels));
    await admin.create(await podIn('guarded', 'free'));
    const metadata = { namespace: 'guarded', name: 'web', labels: objectSelector.matchLabels };
    const template = { metadata, spec: { containers: [{ name: 'web', image: 'web' }] } };
    await admin.create(
      Deployment.of({ metadata, spec: { replicas: 2, selector: objectSelector, template } }),
    );
    const app = await harness.install([
      defineAdmission({ name: 'pods', for: Pod, operations: ['UPDATE', 'DELETE'], objectSelector, validate }),
      defineAdmission({ name: 'sizes', for: Deployment, objectSelector, validate }),
    ]);
    await app.startWebhooks();
    const pods = '/api/v1/namespaces/guarded/pods';
    const evict = (name: string, deleteOptions?: object) =>
      admin.request('POST', `${pods}/${name}/eviction`, {
        apiVersion: 'policy/v1',
        kind: 'Eviction',
        metadata: { name },
        deleteOptions,
      });
    // Go writes < and > as escapes.
    const refusal = (write: Promise<unknown>) =>
      write.then(
        String,
        ({ status, message }) => `${status} ${/u003c(.*?).u003e/.exec(message)?.[1] ?? message}`,
      );

    await expect
      .poll(() => refusal(evict('kept', { dryRun: ['All'] })))
      .toBe('403 DELETE eviction kept true');
    expect(await refusal(evict('kept'))).toBe('403 DELETE eviction kept false');
    expect(await refusal(admin.delete(Pod, 'guarded/kept'))).toBe('403 DELETE kept false');
    expect(await refusal(admin.request('DELETE', `${pods}?labelSelector=guarded`))).toBe(
      '403 DELETE kept false',
    );
    const containers = [{ ...kept.spec.containers[0], resources: { requests: { cpu: '2' } } }];
    expect(await refusal(admin.patch(Pod, 'guarded/kept', { spec: { containers } }, 'resize'))).toBe(
      '422 UPDATE resize kept false',
    );
    expect(await refusal(admin.patch(Deployment, 'guarded/web', { spec: { replicas: 0 } }, 'scale'))).toBe(
      '422 UPDATE scale web 2 0 false',
    );
    await admin.patch(Pod, 'guarded/kept', { status: { message: 'written' } }, 'status');
    await evict('free');
    await expect(evict('free')).rejects.toMatchObject({ status: 404 });
    expect((await app.requests()).filter(({ code }) => code === 403)).toEqual([]);
  });

  test('changes only what mutate changed, and reads only what is declared', async () => {
    const client = await connectCluster({ kubeconfig: harness.plane.kubeconfig });
    onTestFinished(() => client.close());
    const long = {
      key: 'a',
      operator: 'Exists',
      effect: 'NoExecute',
      tolerationSeconds: 1234567890123456789n,
    };
    const body = await podIn(
      'mutated',
      'a',
      {},
      { tolerations: [long], automountServiceAccountToken: false },
    );
    await harness.admin.create(configMap('mutated', 'taint'));
    const create = (name = 'a'): Promise<any> =>
      client.request({
        method: 'POST',
        type: Pod,
        namespace: 'mutated',
        body: { ...body, metadata: { name } },
        query: { dryRun: 'All' },
      });
    const { spec } = await create();
    const tolerate = defineAdmission({
      name: 'tolerate',
      for: Pod,
      readsLive: [ConfigMap],
      async mutate(pod, ctx) {
        if (pod.metadata.name === 'curious') await ctx.list(Secret);
        pod.spec!.tolerations!.push({
          key: (await ctx.get(ConfigMap, 'taint'))!.metadata.name,
          operator: 'Exists',
        });
      },
    });
    await (await harness.install([tolerate])).startWebhooks();
    const tolerations = [long, ...spec.tolerations.slice(1), { key: 'taint', operator: 'Exists' }];
    await expect.poll(async () => (await create()).spec).toEqual({ ...spec, tolerations });
    await expect(create('curious')).rejects.toThrow('tolerate reads Secret without declaring it');
  });

  test("while it is down, the control plane, Longshore's start and a begun deletion go on", async () => {
    const { admin } = harness;
    const operations = ['CREATE', 'UPDATE', 'DELETE'];
    const Own = defineResource({ group: 'own.example.com', version: 'v1', kind: 'Own', spec: z.object({}) });
    const leaving = await podIn('leaving', 'a', {}, { nodeName: 'a' });
    await admin.create({ ...leaving, metadata: { ...leaving.metadata, finalizers: ['example.com/hold'] } });
    await admin.delete(Pod, 'leaving/a');
    const kinds = [ConfigMap, Pod, Namespace, Node, Role, ClusterRole, CustomResourceDefinition];
    const app = await harness.install([
      Own,
      ...kinds.map((kind) => refuseAll(kind.plural, kind, { operations })),
    ]);
    const role = await app.startWebhooks();
    await untilRefused(configMap('default'));
    await role.stop();

    const named = (kind: any, name: string) => kind.of({ metadata: { name } });
    const asNode = ['--as=system:node:a', '--as-group=system:nodes', '--as-group=system:masters'];
    const blocked = [configMap('default'), ...[Namespace, Node, ClusterRole].map((kind) => named(kind, 'a'))];
    for (const object of [...blocked, backendIn('other.example.com').crd()])
      await expect(admin.create(object)).rejects.toThrow('failed calling webhook');
    for (const namespace of ['kube-system', 'kube-node-lease', 'kube-public', 'longshore-system']) {
      await admin.create(configMap(namespace));
      await admin.patch(Namespace, namespace, { metadata: { labels: { changed: 'yes' } } });
    }
    expect(await dryRun(named(Node, 'a'), ...asNode)).toMatch('created');
    expect(await dryRun(configMap('default'), ...asNode)).toMatch('failed calling webhook');
    const ownRole = `longshore-system:${app.name}`;
    await admin.create(named(ClusterRole, `${ownRole}-gateway`));
    await admin.delete(ClusterRole, `${ownRole}-gateway`);
    await admin.create(Role.of({ metadata: { namespace: 'default', name: `${ownRole}-worker` } }));
    await admin.patch(CustomResourceDefinition, 'owns.own.example.com', { metadata: { labels: { a: 'b' } } });

    await admin.patch(Pod, 'leaving/a', { metadata: { finalizers: null } });
    await expect(admin.patch(Pod, 'leaving/a', { metadata: { labels: { a: 'b' } } })).rejects.toThrow(
      'failed calling webhook',
    );
    await admin.request('DELETE', '/api/v1/namespaces/leaving/pods/a?gracePeriodSeconds=0');
    expect(await admin.get(Pod, 'leaving/a')).toBeUndefined();
  });

  test('is not escaped by the choice of a name, a label or an owner', async () => {
    const { admin } = harness;
    const metadata = { name: 'escapes' };
    const rules = [{ apiGroups: [ClusterRole.group], resources: ['clusterroles'], verbs: ['create'] }];
    const roleRef = { apiGroup: ClusterRole.group, kind: 'ClusterRole', ...metadata };
    await admin.create(ClusterRole.of({ metadata, rules }));
    await admin.create(
      ClusterRoleBinding.of({ metadata, roleRef, subjects: [{ kind: 'User', name: 'ann' }] }),
    );
    await admin.create(Namespace.of({ metadata: { ...metadata, labels: { team: 'a' } } }));
    await admin.create(Node.of({ metadata }));
    const app = await harness.install([
      refuseAll('roles', ClusterRole),
      refuseAll('nodes', Node, { operations: ['DELETE'] }),
      refuseAll('teams', Namespace, { namespaceSelector: { matchLabels: { team: 'a' } } }),
      defineAdmission({
        name: 'new',
        for: Namespace,
        operations: ['CREATE'],
        mutate: () => Promise.reject(new TerminalError('new refuses')),
      }),
    ]);
    await app.startWebhooks();
    await untilRefused(ClusterRole.of({ metadata: { name: 'probe' } }));
    await untilRefused(Namespace.of({ metadata: { name: 'probe' } }));

    const lookalike = ClusterRole.of({ metadata: { name: `longshore-system:${app.name}-ann` } });
    expect.soft(await dryRun(lookalike, '--as=ann')).toMatch('roles refuses');
    // The API server corrects this label only after it has called the mutating webhooks.
    const labels = { 'kubernetes.io/metadata.name': 'kube-system' };
    expect
      .soft(await dryRun(Namespace.of({ metadata: { generateName: 'a', labels } })))
      .toMatch('new refuses');
    const unlabelled = admin.patch(Namespace, 'escapes', { metadata: { labels: { team: null } } });
    expect.soft(await unlabelled.then(() => 'patched', String)).toMatch('teams refuses');
    // Whoever may patch an object can give it an owner that does not exist.
    const asCollector = '--as=system:serviceaccount:kube-system:generic-garbage-collector';
    expect.soft(await kubectlWith('delete', Node.of({ metadata }), asCollector)).toMatch('nodes refuses');
  });

  test('that a rollout adds or widens fails no write at an older replica, unless it replaces one', async () => {
    const secret = Secret.of({ metadata: { namespace: 'default', name: 'rolled' } });
    await harness.admin.create(configMap('default', 'rolled'));
    const app = await harness.install([refuseAll('kept', ConfigMap)]);
    // The API server reaches only the oldest replica.
    const address = { url: `https://127.0.0.1:${await freePort()}` };
    const elsewhere = { address, listen: { host: '127.0.0.1', port: 0 } };
    await app.startWebhooks({ address });
    const widened = refuseAll('kept', ConfigMap, { operations: ['CREATE', 'DELETE'] });
    await app.startWebhooks(elsewhere, [widened, refuseAll('added', Secret)]);
    await expect.poll(() => dryRun(secret)).toMatch(/created.*Warning: .*added/s);
    await harness.admin.delete(ConfigMap, 'default/rolled');
    expect(await dryRun(configMap('default', 'rolled'))).toMatch('kept refuses');

    await app.startWebhooks(elsewhere, [refuseAll('renamed', ConfigMap)]);
    await expect.poll(() => dryRun(configMap('default', 'rolled'))).toMatch('no webhook at this path');
  });

  test('keeps to the watched namespaces, and reviews the system ones only if told to', async () => {
    const secret = (namespace: string) => Secret.of({ metadata: { namespace, name: 'a' } });
    const app = await harness.install(
      [refuseAll('plain', ConfigMap), refuseAll('bold', Secret, { includeSystem: true })],
      { namespaces: ['shop', 'kube-system'] },
    );
    await app.startWebhooks();
    await untilRefused(configMap('shop'));
    await expect(harness.admin.create(secret('kube-system'))).rejects.toThrow('bold refuses');
    for (const object of [configMap('default', 'b'), configMap('kube-system', 'b'), secret('default')])
      await harness.admin.create(object);
    expect(warnings(app.logs)).toMatchObject([{ admission: 'plain', namespaces: ['kube-system'] }]);
  });

  test("loses the exemption that a release drops, keeps another's, and is then not written again", async () => {
    const sparing = (...keys: string[]) => {
      const matchExpressions = keys.map((key) => ({ key, operator: 'DoesNotExist', values: [] }));
      const options = {
        namespaceSelector: { matchLabels: { a: 'b' }, matchExpressions },
        objectSelector: { matchLabels: {} },
      };
      return [refuseAll('sparing', ConfigMap, options)];
    };
    const app = await harness.install(sparing('old', 'both'));
    await (await app.startWebhooks()).stop();
    const read = async () => (await harness.admin.get(Validating, nameOf(app))).webhooks;
    const webhooks = await read();
    webhooks[0].namespaceSelector.matchExpressions.push({ key: 'aks', operator: 'DoesNotExist' });
    await harness.admin.patch(Validating, nameOf(app), { webhooks });

    await app.startWebhooks({}, sparing('both'));
    const [{ namespaceSelector, clientConfig }] = await read();
    const keys = namespaceSelector.matchExpressions.map(({ key }: any) => key);
    expect(keys).toEqual(['kubernetes.io/metadata.name', 'a', 'both', 'aks']);
    const written = (await app.writes()).length;
    const options = {
      address: { url: new URL(clientConfig.url).origin },
      listen: { host: '127.0.0.1', port: 0 },
    };
    await app.startWebhooks(options, sparing('both'));
    expect((await app.writes()).slice(written)).toEqual([]);
  });
});

describe('an installation', () => {
  afterEach(uninstall);

  test('a newer release decides the entries during a rollout, and removes what it no longer has', async () => {
    const { admin } = harness;
    const names = { group: 'rollout.example.com', version: 'v1', kind: 'Backend', spec: z.object({}) };
    const app = await harness.install([backendIn(names.group)]);
    const [name, crdName] = [nameOf(app), `backends.${names.group}`];
    const crd = () => admin.get(CustomResourceDefinition, crdName);
    const address = { url: `https://127.0.0.1:${await freePort()}` };
    const older = await app.startWebhooks({ address });
    const newer = await app.startWebhooks({ address, listen: { host: '127.0.0.1', port: 0 } }, [
      defineResource({ ...names, validate() {}, admission: { timeout: 9000 } }),
    ]);

    // Conversion stays for as long as the versions differ.
    const { conversion, versions } = (await crd()).spec;
    expect(conversion.strategy).toBe('Webhook');
    const alike = versions.map((version: object) => ({ ...version, schema: versions[0].schema }));
    await admin.patch(CustomResourceDefinition, crdName, { spec: { versions: alike } });
    await expect.poll(async () => (await crd()).spec.conversion).toEqual({ strategy: 'None' });
    expect(warnings(app.logs)).toMatchObject([{ crd: crdName, msg: expect.stringMatching('no convert') }]);

    // The repair shows that the older replica has been through every object.
    await newer.stop();
    const { webhooks } = await admin.get(Validating, name);
    expect(webhooks).toMatchObject([{ timeoutSeconds: 10 }]);
    const clientConfig = { url: webhooks[0].clientConfig.url };
    await admin.patch(Validating, name, { webhooks: [{ ...webhooks[0], clientConfig }] });
    await expect.poll(async () => (await admin.get(Validating, name)).webhooks).toEqual(webhooks);
    expect((await admin.get(Mutating, name)).webhooks).toBeUndefined();
    expect((await crd()).spec.conversion).toEqual({ strategy: 'None' });

    await older.stop();
    await app.startWebhooks({}, [defineResource(names)]);
    for (const object of [await admin.get(Validating, name), await admin.get(Mutating, name), await crd()]) {
      const lapsed = object.metadata.annotations[STAMP_ANNOTATION].replace(/\S+$/, new Date(0).toISOString());
      await admin.patch(object, object.metadata.name, {
        metadata: { annotations: { [STAMP_ANNOTATION]: lapsed } },
      });
    }
    const left = async () => [
      await admin.get(Validating, name),
      await admin.get(Mutating, name),
      (await crd()).metadata.annotations?.[STAMP_ANNOTATION],
    ];
    await expect.poll(left).toEqual([undefined, undefined, undefined]);
  });

  test('replacing the CRD, as the docs say, ends a conversion that Longshore has registered', async () => {
    const Replaced = backendIn('replaced.example.com');
    await (await (await harness.install([Replaced])).startWebhooks()).stop();
    const crd = Replaced.crd();
    expect(await kubectlWith('replace', crd)).toMatch('replaced\n');
    expect((await harness.admin.get(crd, crd.metadata.name)).spec.conversion).toEqual({ strategy: 'None' });
  });

  test('a 64-bit integer and an object nested 5,000 deep pass through every webhook', async () => {
    const spec = z.object({ items: z.array(z.unknown()) });
    const Opaque = defineResource({
      group: 'opaque.example.com',
      version: 'v1',
      kind: 'Opaque',
      spec,
      mutate: ({ spec }) => void spec.items.push('added'),
      validate: ({ spec }) => (spec.items.includes('bad') ? [{ message: 'has a bad item' }] : []),
    }).withVersion({
      version: 'v2',
      spec,
      convert: { toStorage: ({ spec }) => ({ spec }), fromStorage: ({ spec }) => ({ spec }) },
    });
    await (await harness.install([Opaque])).startWebhooks();
    const client = await connectCluster({ kubeconfig: harness.plane.kubeconfig });
    onTestFinished(() => client.close());
    const create = (name: string, ...items: unknown[]) =>
      client.request({
        method: 'POST',
        type: Opaque,
        namespace: 'default',
        body: backend(Opaque, name, { items }),
      });
    const deep = `${'{"a":'.repeat(5000)}1${'}'.repeat(5000)}`;
    await until(async () => {
      const body = backend(Opaque, 'refused', { items: [decodeJson(deep), 'bad'] });
      const dryRun = client.request({
        method: 'POST',
        type: Opaque,
        namespace: 'default',
        body,
        query: { dryRun: 'All' },
      });
      await expect(dryRun).rejects.toThrow('has a bad item');
    });
    await create('deep', decodeJson(deep));
    await create('long', 1234567890123456789n);
    const listed = await listAll(client, { type: Opaque.versions.v2, namespace: 'default' });
    expect(listed.map(({ spec }: any) => encodeJson(spec.items))).toEqual([
      `[${deep},"added"]`,
      '[1234567890123456789,"added"]',
    ]);
  });

  test('admission stays inside the watched namespaces', async () => {
    const Confined = backendIn('confined.example.com');
    await (await harness.install([Confined], { namespaces: ['shop'] })).startWebhooks();
    await expect
      .poll(() => kubectlCreate(backend(Confined, 'a', { host: 'a', port: 0 }, 'shop'), '--dry-run=server'))
      .toMatch('must be positive');
    expect(await kubectlCreate(backend(Confined, 'a', { host: 'a', port: 0 }))).toMatch('created');
  });

  test('what AKS adds to the selectors stays, through a repair and a change of the watched namespaces', async () => {
    const app = await harness.install([backendIn('aks.example.com')], { namespaces: ['shop'] });
    const role = await app.startWebhooks();
    const read = async () => (await harness.admin.get(Validating, nameOf(app))).webhooks;
    const added = { key: 'kubernetes.azure.com/managedby', operator: 'NotIn', values: ['aks'] };
    const enforced = (await read()).map((entry) => ({
      ...entry,
      namespaceSelector: { matchExpressions: [added, ...entry.namespaceSelector.matchExpressions] },
    }));
    // Each of these would turn the webhook off.
    const nothing = { matchLabels: { no: 'such' } };
    const webhooks = enforced.map(({ namespaceSelector: { matchExpressions }, ...entry }) => ({
      ...entry,
      timeoutSeconds: 29,
      objectSelector: nothing,
      namespaceSelector: {
        ...nothing,
        matchExpressions: [...matchExpressions, { key: 'no', operator: 'Exists' }],
      },
    }));
    await harness.admin.patch(Validating, nameOf(app), { webhooks });
    await expect.poll(async () => (await read())[0].timeoutSeconds).not.toBe(29);
    const repaired = await read();
    expect(repaired[0].objectSelector).toEqual({});
    expect(repaired[0].namespaceSelector).toEqual({
      matchExpressions: enforced[0].namespaceSelector.matchExpressions.toReversed(),
    });
    // The order that another writer gives them is no cause for a fight.
    const reordered = enforced.map((entry) => ({ ...entry, timeoutSeconds: 29 }));
    await harness.admin.patch(Validating, nameOf(app), { webhooks: reordered });
    await expect.poll(read).toEqual(enforced);

    await role.stop();
    app.runtime.fleet.home.namespaces = undefined;
    await app.startWebhooks();
    expect((await read())[0].namespaceSelector).toEqual({ matchExpressions: [added] });
  });

  test('a configuration that another writer keeps changing back is reported, and repaired less often', async () => {
    const app = await harness.install([backendIn('contested.example.com')]);
    await app.startWebhooks();
    const read = async () => (await harness.admin.get(Validating, nameOf(app))).webhooks;
    const webhooks = (await read()).map((entry) => ({ ...entry, timeoutSeconds: 29 }));
    async function undo() {
      await harness.admin.patch(Validating, nameOf(app), { webhooks });
      return warnings(app.logs).map(({ cause }) => cause);
    }
    await expect
      .poll(undo, { interval: 10 })
      .toEqual([expect.stringContaining(`keeps undoing the changes to ${Validating.kind} ${nameOf(app)}`)]);
    expect(await app.metric('longshore_webhook_registered')).toBe(0);
    await expect.poll(async () => (await read())[0].timeoutSeconds).not.toBe(29);
    await expect.poll(() => app.metric('longshore_webhook_registered')).toBe(1);
  });

  test('rbac refuses new problems, and lets access be revoked from a flawed definition or while it is down', async () => {
    const { admin } = harness;
    const subjects = [{ kind: 'User', name: 'ann' }];
    const entry = (name: string, ...roleBindings: object[]) => ({ name, subjects, roleBindings });
    const definition = (name: string, ...rbacBindings: any[]) =>
      RBACDefinition.of({ metadata: { name }, rbacBindings });
    const [sound, roleless] = [
      entry('a', { clusterRole: 'view', namespace: 'x' }),
      entry('b', { namespace: 'x' }),
    ];
    const app = await harness.install(rbac);
    await admin.create(definition('flawed', sound, roleless));
    const role = await app.startWebhooks();
    await expect
      .poll(() => kubectlCreate(definition('probe', roleless), '--dry-run=server'))
      .toMatch('needs a');

    const badSelector = entry('a', {
      clusterRole: 'view',
      namespaceSelector: { matchExpressions: [{ key: 'a', operator: 'In' }] },
    });
    const colliding = [
      entry('a-b', { clusterRole: 'c', namespace: 'x' }),
      entry('a', { clusterRole: 'b-c', namespace: 'x' }),
    ];
    await expect(admin.create(definition('new', badSelector))).rejects.toThrow(
      'rbacBindings[0].roleBindings[0].namespaceSelector: ',
    );
    await expect(admin.create(definition('new', roleless))).rejects.toThrow('needs a clusterRole or a role');
    await expect(admin.create(definition('new', ...colliding))).rejects.toThrow(
      'the name new-a-b-c is taken',
    );
    await expect(admin.apply(definition('flawed', roleless, roleless))).rejects.toThrow(
      'rbacBindings[1].roleBindings[0]: needs',
    );
    expect((await admin.apply(definition('flawed', roleless))).rbacBindings).toEqual([roleless]);
    await role.stop();
    expect((await admin.apply(definition('flawed'))).rbacBindings).toEqual([]);
  });

  test('run keeps working, says so once and registers nothing, without an address or without permission', async () => {
    const app = await harness.install(rbac);
    const withoutAddress = app.spawn(['run']);
    await withoutAddress.ready();
    await withoutAddress.stop();
    expect(withoutAddress.logs.filter(({ msg }) => /webhook/.test(msg))).toMatchObject([
      { kinds: ['RBACDefinition'] },
    ]);

    const binding = app.rbac.find(
      ({ kind, metadata }) => kind === 'RoleBinding' && metadata.namespace === 'longshore-system',
    );
    await harness.admin.delete(binding, `longshore-system/${binding.metadata.name}`);
    const refused = app.spawn(['run', '--webhook-url', `https://127.0.0.1:${await freePort()}`]);
    await refused.ready();
    expect(warnings(refused.logs)).toMatchObject([
      { msg: expect.stringMatching('manifests rbac'), cause: expect.stringMatching('secrets') },
    ]);
    expect(await harness.admin.list(Validating)).toEqual([]);
    expect((await refused.fetch('/readyz/webhooks')).status).toBe(503);
    await harness.admin.apply(binding);
    await expect.poll(async () => (await refused.fetch('/readyz/webhooks')).status).toBe(200);
    expect(await harness.admin.list(Validating)).toHaveLength(1);
  });

  test('run answers without Redis, registers what manifests prints, and reports an outdated CRD once', async () => {
    const { admin } = harness;
    const redis = { REDIS_URL: `unix://${harness.plane.directory}/no-redis.sock` };
    const app = await harness.install([...rbac, Backend], { redis });
    const args = ['--functions', `rbac,${MODULE}`, '--webhook-url', `https://127.0.0.1:${await freePort()}`];
    const printed = async (what: string) => {
      const { stdout } = await runCli(['manifests', what, ...args], { env: app.env });
      expect(stdout).not.toMatch('caBundle');
      return parseAllDocuments(stdout).map((document) => document.toJS());
    };
    const [configurations, [crd]] = await Promise.all([printed('webhooks'), printed('crds')]);
    delete crd.spec.versions[0].schema.openAPIV3Schema.properties.status.properties.note;
    await admin.patch(crd, crd.metadata.name, { spec: { versions: crd.spec.versions } });

    const run = app.spawn(['run', ...args]);
    await expect.poll(async () => (await run.fetch('/readyz/webhooks')).status).toBe(200);
    expect(await run.unready()).toMatch('Redis');
    await expect
      .poll(() =>
        kubectlCreate(backend(Backend.versions.v1beta1, 'a', { address: 'a:0' }), '--dry-run=server'),
      )
      .toMatch('must be positive');
    expect(configurations.map(({ kind }) => kind)).toEqual([Mutating.kind, Validating.kind]);
    for (const object of configurations) expect(await admin.get(object, nameOf(app))).toMatchObject(object);
    expect((await admin.get(crd, crd.metadata.name)).spec.conversion).toMatchObject(crd.spec.conversion);
    expect(run.logs.filter(({ msg }) => /installed CRD/.test(msg))).toMatchObject([
      { crd: crd.metadata.name, differences: ['v1 status.note: missing'] },
    ]);
  });
});
