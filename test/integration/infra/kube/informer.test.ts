// The list-and-watch loop, and the informer that stands on it.
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { findClusterConfig } from '../../../../infra/kube/connect.ts';
import { hasInHistory, lastChangeOf } from '../../../../infra/kube/history.ts';
import { Informer, type InformerOptions } from '../../../../infra/kube/informer.ts';
import { ListWatch, type ListWatchHandler } from '../../../../infra/kube/list-watch.ts';
import { listAll } from '../../../../infra/kube/reads.ts';
import type { Collection, KubeClient } from '../../../../infra/kube/types.ts';
import { behindProxy, currentVersion, testClient, typeOf, unique } from '../../../support/kube-harness.ts';
import {
  admin,
  ConfigMap,
  create,
  newCollection,
  plane,
  startPlane,
  stopPlane,
} from '../../../support/kube-plane.ts';

const CONFIG_MAP = { apiVersion: 'v1', kind: 'ConfigMap' };

beforeAll(startPlane);
afterAll(stopPlane);

function untilTestEnds(collection: Collection) {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  return { ...collection, signal: stop.signal };
}

/** Expires every version so far. That shows at once for Events, which have no watch cache. */
async function compact(namespace: string) {
  const { metadata } = await create(ConfigMap, namespace, unique('later'));
  const body = JSON.stringify({ revision: metadata.resourceVersion, physical: true });
  await fetch(`${plane.etcdUrl}/v3/kv/compaction`, { method: 'POST', body });
}

describe('ListWatch', () => {
  /** Runs a loop whose handler tracks the version and notes each step. */
  function start(
    client: KubeClient,
    collection: Collection,
    version: string,
    handler: Partial<ListWatchHandler> = {},
  ) {
    const steps: string[] = [];
    const loop = new ListWatch(
      { client, collection: untilTestEnds(collection), backoff: { initialMs: 10, maxMs: 100 } },
      {
        resourceVersion: () => version,
        async replace(pages) {
          for await (const page of pages) version = page.resourceVersion;
          steps.push('list');
        },
        onOpen: () => steps.push('open'),
        onEvents(events) {
          for (const { type, object } of events) {
            version = object.metadata.resourceVersion;
            if (type !== 'BOOKMARK') steps.push(`${type} ${object.metadata.name}`);
          }
        },
        onError: (error: any, watch) => void steps.push(`${error.status ?? 'error'} ${watch}`),
        ...handler,
      },
    );
    return { loop, steps, ended: loop.run() };
  }

  test('resumes a broken watch without a list, and misses nothing', async () => {
    const { client, proxy } = await behindProxy(plane);
    const collection = await newCollection();
    const restarts: boolean[] = [];
    const prepare = (isRestart: boolean) => {
      restarts.push(isRestart);
      return false;
    };
    const { steps } = start(client, collection, await currentVersion(client, collection), { prepare });
    await create(ConfigMap, collection.namespace, 'a');
    await expect.poll(() => steps).toEqual(['open', 'ADDED a']);
    proxy.cut();
    await create(ConfigMap, collection.namespace, 'b');
    await expect
      .poll(() => steps.slice(2))
      .toEqual([expect.stringMatching(/^error (brief|lasting)$/), 'open', 'ADDED b']);
    expect(restarts).toEqual([true, true]);
  });

  test('lists after a 410, and when asked to', async () => {
    const { client } = await testClient(plane);
    const collection = { ...(await newCollection()), type: typeOf('v1', 'Event') };
    await compact(collection.namespace);
    const { loop, steps } = start(client, collection, '1');
    await expect.poll(() => steps).toEqual(['open', expect.stringMatching(/^410 /), 'list', 'open']);
    loop.relist();
    await expect.poll(() => steps.slice(4)).toEqual(['list', 'open']);
  });

  test('a list whose version expires between two pages goes on, under the version of its first page', async () => {
    const { client, codes } = await testClient(plane);
    const { namespace } = await newCollection();
    const type = typeOf('v1', 'Event');
    for (const name of ['a', 'b', 'c'])
      await create(type, namespace, name, { involvedObject: { namespace } });
    const pages: string[] = [];
    for await (const { items, resourceVersion } of client.list({ type, namespace }, 1)) {
      pages.push(`${items[0]!.metadata.name} ${resourceVersion}`);
      await compact(namespace);
    }
    const version = pages[0]!.slice(2);
    expect(pages).toEqual(['a', 'b', 'c'].map((name) => `${name} ${version}`));
    expect(codes).toEqual([200, 410, 200, 410, 200]);
  });

  test('pauses for longer after each watch that ends at once', async () => {
    const { client } = await testClient(plane);
    const config = await findClusterConfig({ kubeconfig: plane.kubeconfig });
    const openedAt: number[] = [];
    // A new config ends the client's watches in good order.
    const onOpen = () => {
      openedAt.push(performance.now());
      void client.update({ config });
    };
    const collection = untilTestEnds(await newCollection());
    const options = { client, collection, backoff: { initialMs: 100, maxMs: 5000 } };
    void new ListWatch(options, { resourceVersion: () => '', onOpen, onEvents() {} }).run();
    await expect.poll(() => openedAt.length).toBeGreaterThan(4);
    // The fourth pause is in the upper half of 800 ms.
    expect(openedAt[4]! - openedAt[3]!).toBeGreaterThan(390);
  });

  test('waits as long as the handler asks, and ends when it says so', async () => {
    const { client } = await testClient(plane, { user: { token: plane.adminToken, as: 'nobody' } });
    const errors: { watch: string; at: number }[] = [];
    await start(client, { type: ConfigMap }, '', {
      onError: (_error, watch) =>
        errors.push({ watch, at: performance.now() }) < 2 ? { minMs: 400 } : 'stop',
    }).ended;
    expect(errors.map(({ watch }) => watch)).toEqual(['unopened', 'unopened']);
    expect(errors[1]!.at - errors[0]!.at).toBeGreaterThan(390);
  });
});

test('a change is in the history only with its very content, and nothing is known of one that has expired', async () => {
  const { client } = await testClient(plane);
  const collection = await newCollection();
  await create(ConfigMap, collection.namespace, 'a');
  const [seen] = await listAll(client, collection);
  const at = (resourceVersion: string) => ({ ...seen!, metadata: { ...seen!.metadata, resourceVersion } });
  const elsewhere = await create(ConfigMap, 'default', unique('elsewhere'));
  const changeTo = (object) => lastChangeOf([{ type: 'ADDED', object }]);
  const changes = [seen, { ...seen, data: { undone: 'yes' } }, at(elsewhere.metadata.resourceVersion)];
  const answers = changes.map((object: any) => hasInHistory(client, collection, changeTo(object)));
  expect(await Promise.all(answers)).toEqual([true, false, false]);
  await compact('default');
  expect(await hasInHistory(client, { type: typeOf('v1', 'Event') }, changeTo(seen))).toBeUndefined();
});

describe('Informer', () => {
  function start(
    client: KubeClient,
    collection: Collection,
    transform: InformerOptions<string>['transform'],
  ) {
    const outages: (string | undefined)[] = [];
    const informer = new Informer({
      client,
      collection: untilTestEnds(collection),
      title: 'the maps',
      transform,
      onChange() {},
      onOutage: (problem) => outages.push(problem),
    });
    return { informer, outages };
  }

  test('keeps what the transform makes of each object, through changes and deletions', async () => {
    const { client } = await testClient(plane);
    const { namespace, type } = await newCollection();
    await create(type, namespace, 'a', { data: { text: '1' } });
    await create(type, namespace, 'left-out');
    const { informer } = start(
      client,
      { type, namespace },
      ({ data }: any, previous) => data && (previous ?? '') + data.text,
    );
    expect(informer.unready).toBe('reading the maps');
    await expect.poll(() => informer.values()).toEqual(['1']);
    expect(informer.unready).toBeUndefined();
    await admin.patch(CONFIG_MAP, `${namespace}/a`, { data: { text: '2' } });
    await expect.poll(() => informer.values()).toEqual(['12']);
    await admin.delete(CONFIG_MAP, `${namespace}/a`);
    await create(type, namespace, 'a', { data: { text: '3' } });
    await expect.poll(() => informer.values()).toEqual(['3']);
  });

  test('resumes after an outage, reports it once, and transforms no version twice', async () => {
    const { client, proxy } = await behindProxy(plane);
    const list = vi.spyOn(client, 'list');
    const { namespace, type } = await newCollection();
    const transformed: string[] = [];
    const { informer, outages } = start(client, { type, namespace }, ({ metadata: { name } }) => {
      transformed.push(name);
      return name;
    });
    await expect.poll(() => informer.unready).toBeUndefined();
    for (const name of ['a', 'b']) await create(type, namespace, name);
    await expect.poll(() => informer.values()).toEqual(['a', 'b']);
    proxy.cut();
    await admin.delete(CONFIG_MAP, `${namespace}/b`);
    await expect.poll(() => outages).toEqual([expect.stringContaining('cannot read the maps: '), undefined]);
    await expect.poll(() => informer.values()).toEqual(['a']);
    expect(list).toHaveBeenCalledTimes(1);
    await create(type, namespace, 'c');
    await expect.poll(() => (informer.relist(), list.mock.calls.length)).toBe(2);
    await create(type, namespace, 'd');
    await expect.poll(() => transformed).toEqual(['a', 'b', 'c', 'd']);
  });

  test('says why it is not ready', async () => {
    const { client } = await testClient(plane, { user: { token: plane.adminToken, as: 'nobody' } });
    const { informer } = start(client, { type: ConfigMap }, () => '');
    await expect.poll(() => informer.unready).toContain('cannot list resource "configmaps"');
    expect(informer.isForbidden).toBe(true);
  });
});
