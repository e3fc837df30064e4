import { spawnSync } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { createServer, request as httpsRequest } from 'node:https';
import { setTimeout as delay } from 'node:timers/promises';
import { inspect } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import * as reads from '../../../../infra/kube/reads.ts';
import type { ApiRequest, Collection, ResourceType, Stored } from '../../../../infra/kube/types.ts';
import {
  behindProxy,
  creation,
  currentVersion,
  follow,
  listen,
  testClient,
  typeOf,
  unique,
} from '../../../support/kube-harness.ts';
import {
  admin,
  ConfigMap,
  create,
  newCollection,
  plane,
  readDefault,
  startPlane,
  stopPlane,
} from '../../../support/kube-plane.ts';
import { selfSigned } from '../../../support/self-signed.ts';
import { startTcpProxy } from '../../../support/tcp-proxy.ts';

const Secret = typeOf('v1', 'Secret');
const Widget = typeOf('example.com/v1', 'Widget');

beforeAll(async () => {
  await startPlane();
  await installCrd(Widget);
});
afterAll(stopPlane);

function installCrd({ group, kind, plural }: ResourceType) {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  const version = { name: 'v1', served: true, storage: true, schema, subresources: { status: {} } };
  return admin.apply({
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}` },
    spec: { group, scope: 'Namespaced', names: { kind, plural }, versions: [version] },
  });
}

async function listAll(collection: Collection): Promise<Stored[]> {
  return reads.listAll((await testClient(plane)).client, collection);
}

describe('requests', () => {
  test('every verb and patch type works, over one pooled connection and the one that is pinged', async () => {
    const { client, proxy, codes } = await behindProxy(plane);
    const { namespace } = await newCollection();
    const target = { type: ConfigMap, namespace, name: 'a' };
    const patch = (patchType: ApiRequest['patchType'], body: unknown) =>
      client.request({ ...target, method: 'PATCH', patchType, body, query: { fieldManager: 'a&b c' } });
    const awkward = 'é😀 \u007f\u0085\u2028\ufeff\uffff';

    const created = await client.request(creation(ConfigMap, namespace, 'a'));
    await client.request({ ...target, method: 'PUT', body: { ...created, data: { put: '1' } } });
    await patch('merge', { data: { merge: '2' } });
    await patch('json', [{ op: 'add', path: '/data/json', value: '3' }]);
    await patch('apply', creation(ConfigMap, namespace, 'a', { data: { awkward } }).body);
    expect(await client.request({ ...target, method: 'GET' })).toMatchObject({
      data: { put: '1', merge: '2', json: '3', awkward },
      metadata: { managedFields: expect.arrayContaining([expect.objectContaining({ manager: 'a&b c' })]) },
    });
    const remove = (uid: string) =>
      client.request({ ...target, method: 'DELETE', body: { preconditions: { uid } } });
    await expect(remove('another')).rejects.toMatchObject({
      name: 'ApiError',
      status: 409,
      reason: 'Conflict',
    });
    await remove(created.metadata.uid);

    expect(codes).toEqual([201, 200, 200, 200, 200, 200, 409, 200]);
    await expect.poll(() => proxy.accepted).toBe(2);
    await client.close();
    await expect.poll(() => proxy.open).toBe(0);
    await expect(client.request(readDefault)).rejects.toThrow('is closed');
  });

  test('a name stays a name', async () => {
    const { client, codes } = await testClient(plane);
    const type = typeOf('rbac.authorization.k8s.io/v1', 'ClusterRole', false);
    const name = 'odd: ?x=1#é 😀';
    await create(type, undefined, name);
    expect((await client.request({ method: 'GET', type, name })).metadata.name).toBe(name);
    for (const bad of ['', '.', '..', 'a/status']) {
      await expect(client.request({ method: 'GET', type, name: bad })).rejects.toThrow('not a valid name');
      await expect(client.request({ method: 'GET', type: ConfigMap, namespace: bad })).rejects.toThrow(
        'not a valid namespace',
      );
    }
    await expect(client.request({ method: 'GET', type: ConfigMap, name: 'a' })).rejects.toThrow(
      'needs a namespace',
    );
    expect(codes).toEqual([200]);
  });

  test('a refusal of a Secret keeps field paths and missing permissions, and no value', async () => {
    const { namespace } = await newCollection();
    await create(Secret, namespace, 'stored', { stringData: { a: 'hunter2' } });
    const { client: writer } = await testClient(plane);
    const refusals = await Promise.all(
      [
        writer.request(
          creation(Secret, namespace, 'a', { metadata: { name: 'a', labels: { a: 'hunter2 !' } } }),
        ),
        writer.request({
          method: 'PATCH',
          type: Secret,
          namespace,
          name: 'stored',
          patchType: 'merge',
          body: { data: { b: 'hunter2 !' } },
        }),
        writer.request(creation(Secret, namespace, 'stored')),
      ].map((request) => request.catch((error: unknown) => error)),
    );
    expect(refusals).toMatchObject([
      { status: 422, reason: 'Invalid', message: expect.stringContaining('metadata.labels') },
      { status: 422 },
      { status: 409, message: 'secrets "stored" already exists' },
    ]);
    expect(inspect(refusals)).not.toMatch(/hunter2|aHVudGVyMg/);

    const { client } = await testClient(plane, { user: { token: plane.adminToken, as: 'nobody' } });
    await expect(client.request(creation(Secret, namespace, 'b'))).rejects.toThrow(
      `User "nobody" cannot create resource "secrets" in API group "" in the namespace "${namespace}"`,
    );
  });

  test('a client that only reads, lists and watches has one connection', async () => {
    const { client, proxy } = await behindProxy(plane);
    const collection = await newCollection();
    await Promise.all([client.request(readDefault), client.request(readDefault), follow(client, collection)]);
    await expect(client.request({ ...readDefault, name: 'absent' })).rejects.toMatchObject({ status: 404 });
    expect(proxy.accepted).toBe(1);
  });

  test('a burst is served on a bounded number of connections', async () => {
    const { client, proxy } = await behindProxy(plane, { timeouts: { silence: 30_000, connect: 30_000 } });
    const { signal } = new AbortController();
    const answers = await Promise.all(
      Array.from({ length: 300 }, () => client.request({ ...readDefault, signal })),
    );
    expect(answers.filter(({ metadata }) => metadata.name === 'default')).toHaveLength(300);
    expect(proxy.accepted).toBeLessThanOrEqual(101);
  });
});

describe('the fence', () => {
  test('is asked after connecting, and when it throws nothing is sent', async () => {
    const { client, proxy, codes } = await behindProxy(plane);
    const collection = await newCollection();
    let holdsLock = true;
    const beforeSend = () => {
      if (!holdsLock) throw new Error('lock lost');
    };
    proxy.silence();
    const write = client.request({ ...creation(ConfigMap, collection.namespace, 'late'), beforeSend });
    await expect.poll(() => proxy.accepted).toBe(1);
    holdsLock = false;
    proxy.resume();
    await expect(write).rejects.toThrow('lock lost');
    expect(codes).toEqual([]);
    expect(await admin.list({ apiVersion: 'v1', kind: 'ConfigMap' }, collection)).toEqual([]);
  });

  test.each(['new', 'reused'])(
    'no other code runs between it and the write, on a %s connection',
    async (state) => {
      const { client } = await testClient(plane);
      const { namespace } = await newCollection();
      if (state === 'reused') await client.request(readDefault);
      const wait = ['wait', '--for=create', 'configmap/a', '-n', namespace, '--timeout=20s'];
      let landedWhileBlocked = false;
      const beforeSend = () =>
        process.nextTick(() => {
          const args = ['--kubeconfig', plane.kubeconfig, '--cache-dir', plane.directory, ...wait];
          landedWhileBlocked = spawnSync(plane.kubectl, args).status === 0;
        });
      await client.request({ ...creation(ConfigMap, namespace, 'a'), beforeSend });
      expect(landedWhileBlocked).toBe(true);
    },
  );
});

describe('lists and watches', () => {
  test('a list is paged on demand, from one version', async () => {
    const { client, codes } = await testClient(plane);
    const collection = await newCollection();
    for (const name of ['a', 'b', 'c']) await create(ConfigMap, collection.namespace, name);
    const pages: string[][] = [];
    for await (const { items } of client.list(collection, 2)) {
      pages.push(items.map(({ metadata }) => metadata.name));
      expect(codes).toHaveLength(pages.length);
      await create(ConfigMap, collection.namespace, unique('later'));
    }
    expect(pages).toEqual([['a', 'b'], ['c']]);
    expect(await listAll({ ...collection, labelSelector: 'a in (b, c)' })).toEqual([]);
  });

  test('a page is bounded in bytes, also where large objects follow small ones', async () => {
    const collection = await newCollection();
    const names = 'abcdefghijklmnopqrstuvwxyz'.split('');
    const textOf = (name: string) => ('klmnopq'.includes(name) ? 'x'.repeat(500_000) : '');
    await Promise.all(
      names.map((name) => create(ConfigMap, collection.namespace, name, { data: { text: textOf(name) } })),
    );
    const { client, codes } = await testClient(plane);
    const pages: Stored[][] = [];
    for await (const { items } of client.list(collection, 64)) pages.push(items);
    expect(pages.flat().map(({ metadata }) => metadata.name)).toEqual(names);
    expect(Math.max(...pages.map((page) => JSON.stringify(page).length))).toBeLessThan(2 * 2 ** 20);
    expect(new Set(codes)).toEqual(new Set([200]));
  });

  test('a watch can be held back in the middle of a large event', async () => {
    const { client } = await testClient(plane);
    const collection = await newCollection();
    const version = await currentVersion(client, collection);
    await create(ConfigMap, collection.namespace, 'a', { data: { text: 'x'.repeat(1_000_000) } });
    const heard: number[] = [];
    const refuse = async (bytes: number) => {
      heard.push(bytes);
      if (bytes > 100_000) throw new Error('no room');
    };
    const batches = client.watch(collection, version, undefined, refuse)[Symbol.asyncIterator]();
    await expect(batches.next()).rejects.toThrow('no room');
    expect(heard.at(-1)).toBeLessThan(1_000_000);
  });

  test('discovery finds a CRD installed later', async () => {
    const { client } = await testClient(plane);
    const Gadget = typeOf('later.example.com/v1', 'Gadget');
    expect(await client.serves(Gadget, 'status')).toBe(false);
    await installCrd(Gadget);
    await expect.poll(() => client.serves(Gadget, 'status')).toBe(true);
    expect(await client.serves(Gadget, 'scale')).toBe(false);
  });

  test.each([
    [ConfigMap, false],
    [Secret, true],
    [Widget, false],
    [Widget, true],
  ])('a listed and a watched object are the same text (%#)', async (type, metadataOnly) => {
    const collection = { ...(await newCollection()), type, metadataOnly };
    const watch = await follow((await testClient(plane)).client, collection);
    const created = await create(type, collection.namespace, 'a', { data: { key: 'dmFsdWU=' } });
    await expect.poll(watch.names).toEqual(['a']);
    const [listed] = await listAll(collection);
    expect(JSON.stringify(listed)).toBe(
      JSON.stringify(watch.events.find(({ type }) => type === 'ADDED')?.object),
    );
    expect(listed).toMatchObject({ apiVersion: created.apiVersion, kind: type.kind });
    expect('data' in listed!).toBe(!metadataOnly);
  });

  test('a watch ends in good order at its timeout, and throws when aborted or closed', async () => {
    const collection = await newCollection();
    const brief = await testClient(plane, { timeouts: { watch: 500 } });
    expect(await (await follow(brief.client, collection)).ended).toBe('in good order');

    const { client } = await testClient(plane);
    const stop = new AbortController();
    const [aborted, closed] = [
      await follow(client, { ...collection, signal: stop.signal }),
      await follow(client, collection),
    ];
    stop.abort(new Error('stopped'));
    expect(await aborted.ended).toBe(stop.signal.reason);
    await client.close();
    expect(await closed.ended).toMatchObject({ message: expect.stringContaining('is closed') });
  });

  test('a forbidden watch names the permission and never opens', async () => {
    const { client } = await testClient(plane, { user: { token: plane.adminToken, as: 'nobody' } });
    expect(await (await follow(client, { type: Secret }, '1')).ended).toMatchObject({
      status: 403,
      message: expect.stringContaining('cannot watch resource "secrets"'),
    });
  });

  test('a consumer that does not read is not silence, and holds up nobody', async () => {
    const { client, proxy } = await behindProxy(plane, { timeouts: { silence: 1500 } });
    const collection = await newCollection();
    const version = await currentVersion(client, collection);
    const slow = client.watch(collection, version)[Symbol.asyncIterator]();
    const first = slow.next();
    const quick = await follow(client, collection, version);
    const text = '😀é'.repeat(150_000);
    const names = Array.from({ length: 10 }, (_, index) => `big-${index}`);
    for (const name of names)
      await client.request(creation(ConfigMap, collection.namespace, name, { data: { text } }));
    await expect.poll(quick.names).toEqual(names);
    // Twice the time after which a silent connection is given up.
    await delay(3000);

    const seen: Stored[] = [];
    for (let next = await first; !next.done; next = await slow.next()) {
      seen.push(...next.value.filter(({ type }) => type === 'ADDED').map(({ object }) => object));
      if (seen.length === names.length) break;
    }
    expect(seen).toMatchObject(names.map((name) => ({ metadata: { name }, data: { text } })));
    expect(proxy.accepted).toBe(2);
  });

  test('watches share connections, and open another when one is full', async () => {
    const { client, proxy } = await behindProxy(plane);
    const collection = await newCollection();
    const version = await currentVersion((await testClient(plane)).client, collection);
    const watches = await Promise.all(Array.from({ length: 130 }, () => follow(client, collection, version)));
    await create(ConfigMap, collection.namespace, 'a');
    await expect.poll(() => watches.flatMap(({ names }) => names())).toHaveLength(130);
    expect(proxy.accepted).toBe(2);
  });

  test('a gateway with a path prefix and no HTTP/2 serves both, and a silent watch ends', async () => {
    const ca = await readFile(plane.caFile);
    const pair = selfSigned('gateway');
    const gateway = createServer(pair, (request, response) => {
      const [, path] = request.url!.split('/k8s/c-1');
      const { method, headers } = request;
      const onward = httpsRequest(plane.server + path, { method, headers, ca }, (answer) => {
        response.writeHead(answer.statusCode!, answer.headers).flushHeaders();
        answer.pipe(response);
      });
      request.pipe(onward.on('error', () => response.destroy()));
    });
    const proxy = await startTcpProxy(await listen(gateway));
    onTestFinished(() => proxy.stop());
    const cluster = {
      server: `https://127.0.0.1:${proxy.port}/k8s/c-1/`,
      'certificate-authority': '',
      'certificate-authority-data': btoa(pair.cert),
    };
    const { client } = await testClient(plane, { cluster, timeouts: { watch: 10_000, silence: 1000 } });
    const collection = await newCollection();
    const version = await currentVersion(client, collection);
    await client.request(creation(ConfigMap, collection.namespace, 'a'));
    const whole = await follow(client, collection, version);
    expect(await whole.ended).toBe('in good order');
    expect(whole.names()).toEqual(['a']);

    const cut = await follow(client, collection);
    proxy.cut();
    expect(await cut.ended).toMatchObject({ failure: 'broken' });
    const silent = await follow(client, collection);
    proxy.silence();
    expect(await silent.ended).toMatchObject({ failure: 'silent' });
  });
});
