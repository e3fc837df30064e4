import { readFile } from 'node:fs/promises';
import { request as httpsRequest } from 'node:https';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { startControlPlane } from '../../../../infra/sandbox/control-plane.ts';
import {
  behindProxy,
  creation,
  currentVersion,
  follow,
  testClient,
  typeOf,
} from '../../../support/kube-harness.ts';
import {
  ConfigMap,
  create,
  newCollection,
  plane,
  readDefault,
  startPlane,
  stopPlane,
} from '../../../support/kube-plane.ts';

beforeAll(startPlane);
afterAll(stopPlane);

function blockEventLoop(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

describe('faults', () => {
  test('a stale connection is replaced, with the fence asked again, unless a repeat could count twice', async () => {
    const { client, proxy, codes } = await behindProxy(plane);
    const { namespace } = await newCollection();
    let fenced = 0;
    const cutFirst = () => {
      if (fenced++ === 0) proxy.cut();
    };
    await client.request(creation(ConfigMap, namespace, 'opener'));
    await client.request({ ...creation(ConfigMap, namespace, 'a'), beforeSend: cutFirst });
    expect(fenced).toBe(2);
    expect(codes).toEqual([201, 'error', 201]);

    const generated = creation(ConfigMap, namespace, '', { metadata: { generateName: 'a-' } });
    await expect(client.request({ ...generated, beforeSend: proxy.cut })).rejects.toMatchObject({
      failure: 'stale',
    });
  });

  test('a cut watch throws, and does not pass for an orderly end', async () => {
    const { client, proxy } = await behindProxy(plane);
    const watch = await follow(client, await newCollection());
    proxy.cut();
    expect(await watch.ended).toMatchObject({ name: 'ConnectionError', failure: 'broken' });
  });

  test('silent connections fail their watches and writes, and are replaced', async () => {
    const { client, proxy } = await behindProxy(plane, { timeouts: { silence: 1500 } });
    const collection = await newCollection();
    await client.request(creation(ConfigMap, collection.namespace, 'opener'));
    const watch = await follow(client, collection);
    proxy.silenceOpen();
    await expect(client.request(creation(ConfigMap, collection.namespace, 'lost'))).rejects.toMatchObject({
      failure: 'silent',
    });
    expect(await watch.ended).toMatchObject({ failure: 'silent' });

    const next = await follow(client, collection);
    await client.request(creation(ConfigMap, collection.namespace, 'found'));
    await expect.poll(next.names).toEqual(['found']);
    proxy.silenceOpen();
    expect((await client.request(readDefault)).metadata.name).toBe('default');
  });

  test('a read that shares the connection of the watches is repeated on another', async () => {
    const { client, proxy } = await behindProxy(plane, { timeouts: { silence: 1500 } });
    await client.request(readDefault);
    for (const fault of [proxy.cut, proxy.silenceOpen]) {
      fault();
      expect((await client.request(readDefault)).metadata.name).toBe('default');
    }
    expect(proxy.accepted).toBe(3);
  });

  test('a connection on which a probe has timed out gets no other, although its pings have not failed', async () => {
    const { client, proxy } = await behindProxy(plane, { timeouts: { silence: 600_000 } });
    await client.probe();
    proxy.silenceOpen();
    await expect(client.probe()).rejects.toMatchObject({ failure: 'deadline' });
    await client.probe();
    expect(proxy.accepted).toBe(2);
  });

  test('a client with no watch notices silence too', async () => {
    const { client, proxy } = await behindProxy(plane, { timeouts: { silence: 1500, connect: 1500 } });
    const { namespace } = await newCollection();
    await client.request(creation(ConfigMap, namespace, 'opener'));
    // The sentinel is ready once a watch has run on it.
    const stop = new AbortController();
    await follow(client, { type: ConfigMap, namespace, signal: stop.signal });
    stop.abort();
    proxy.silence();
    await expect(client.request(creation(ConfigMap, namespace, 'a'))).rejects.toMatchObject({
      failure: 'silent',
    });
    await expect(client.request(readDefault)).rejects.toThrow(/Cannot reach .*: no connection within 1.5 s/);
    proxy.resume();
    expect((await client.request(readDefault)).metadata.name).toBe('default');
  });

  test('a blocked event loop is not taken for silence', async () => {
    const { client } = await testClient(plane, { timeouts: { silence: 1000 } });
    const collection = await newCollection();
    const watch = await follow(client, collection);
    blockEventLoop(2000);
    await create(ConfigMap, collection.namespace, 'a');
    await expect.poll(watch.names).toEqual(['a']);
  });

  test('a request ends at its deadline, or when aborted', async () => {
    const { client, proxy } = await behindProxy(plane, { timeouts: { request: 500, silence: 60_000 } });
    const write = creation(ConfigMap, 'default', 'never');
    await expect(client.request({ ...write, beforeSend: proxy.silenceOpen })).rejects.toMatchObject({
      failure: 'deadline',
    });
    proxy.silence();
    await expect(client.request({ ...write, signal: AbortSignal.timeout(50) })).rejects.toMatchObject({
      name: 'TimeoutError',
    });
  });

  test('a 429 holds the whole client back, and is retried behind the fence', async () => {
    const flowControl = (kind: string) => typeOf('flowcontrol.apiserver.k8s.io/v1', kind, false);
    const limited = {
      nominalConcurrencyShares: 0,
      borrowingLimitPercent: 0,
      limitResponse: { type: 'Reject' },
    };
    await create(flowControl('PriorityLevelConfiguration'), undefined, 'tight', {
      spec: { type: 'Limited', limited },
    });
    const subjects = [{ kind: 'User', name: 'eager' }];
    await create(typeOf('rbac.authorization.k8s.io/v1', 'ClusterRoleBinding', false), undefined, 'eager', {
      subjects,
      roleRef: { kind: 'ClusterRole', name: 'cluster-admin' },
    });
    const everything = {
      verbs: ['*'],
      apiGroups: ['*'],
      resources: ['*'],
      namespaces: ['*'],
      clusterScope: true,
    };
    await create(flowControl('FlowSchema'), undefined, 'tight', {
      spec: {
        priorityLevelConfiguration: { name: 'tight' },
        matchingPrecedence: 2,
        rules: [{ subjects: [{ kind: 'User', user: { name: 'eager' } }], resourceRules: [everything] }],
      },
    });
    // A request whose body never comes takes the level's only seat.
    const headers = {
      authorization: `Bearer ${plane.adminToken}`,
      'impersonate-user': 'eager',
      'content-length': 9,
    };
    const ca = await readFile(plane.caFile);
    const seats: ReturnType<typeof httpsRequest>[] = [];
    const release = () => seats.forEach((seat) => seat.destroy());
    onTestFinished(release);
    const setup = { user: { token: plane.adminToken, as: 'eager' } };
    const probe = await testClient(plane, setup);
    await expect
      .poll(async () => {
        const seat = httpsRequest(`${plane.server}/api/v1/namespaces`, {
          method: 'POST',
          headers,
          ca,
          agent: false,
        });
        seats.push(seat.on('error', () => {}));
        seat.flushHeaders();
        await probe.client.request({ ...readDefault, signal: AbortSignal.timeout(300) }).catch(() => {});
        return probe.codes;
      })
      .toContain(429);

    const { client, codes } = await testClient(plane, setup);
    let fenced = 0;
    const first = client.request({
      ...creation(ConfigMap, 'default', 'patient'),
      beforeSend: () => fenced++,
    });
    await expect.poll(() => codes, { interval: 1 }).toEqual([429]);
    const held = client.request({ ...readDefault, signal: AbortSignal.timeout(100) });
    await expect(held).rejects.toMatchObject({ name: 'TimeoutError' });
    expect(codes).toEqual([429]);
    release();
    expect((await first).metadata.name).toBe('patient');
    expect(fenced).toBe(codes.length);
  });

  test('watches that a GOAWAY turns away are opened again, and those it leaves end in good order', async () => {
    const shedding = await startControlPlane({
      controllerManager: false,
      apiServerFlags: ['--goaway-chance=0.02'],
    });
    onTestFinished(() => shedding.stop());
    const { client, codes } = await testClient(shedding, { timeouts: { silence: 2500 } });
    const collection = { type: ConfigMap, namespace: 'default' };
    const version = await currentVersion(client, collection);
    const endings: unknown[] = [];
    const openMore = async () => {
      const watches = await Promise.all(
        Array.from({ length: 50 }, () => follow(client, collection, version)),
      );
      for (const { ended } of watches) void ended.then((ending) => endings.push(ending));
      return codes;
    };
    await expect.poll(openMore).toContain('error');
    await expect.poll(() => endings).not.toEqual([]);
    expect(new Set(endings)).toEqual(new Set(['in good order']));
  });

  test('after a restart of the API server the client carries on, and an old version is a 410', async () => {
    const { client } = await testClient(plane);
    const collection = await newCollection();
    const before = await currentVersion(client, collection);
    const watch = await follow(client, collection, before);
    await create(ConfigMap, collection.namespace, 'a');
    await plane.stopApiServer();
    expect(await watch.ended).toMatchObject({ name: 'ConnectionError' });
    await expect(client.request(readDefault)).rejects.toMatchObject({ failure: 'unreachable' });

    await plane.startApiServer();
    expect(await (await follow(client, collection, before)).ended).toMatchObject({
      status: 410,
      reason: 'Expired',
    });
    const next = await follow(client, collection);
    await client.request(creation(ConfigMap, collection.namespace, 'b'));
    await expect.poll(next.names).toEqual(['b']);

    onTestFinished(() => plane.startApiServer());
    await plane.stopApiServer('SIGTERM');
    expect(await next.ended).toBe('in good order');
  });
});
