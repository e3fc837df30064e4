import assert from 'node:assert/strict';
import { Redis } from 'ioredis';
import {
  ConfigMap,
  defineController,
  defineIndex,
  defineResource,
  on,
  ServiceAccount,
  TerminalError,
  z,
} from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { connectCluster } from '../../../infra/kube/connect.ts';
import { SimpleFleet } from '../../../worker/fleet/members.ts';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { openStore } from '../../../worker/store/store.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { inRedis } from '../../support/site-fleet.ts';
import { gate, publish, Site, sitesIn } from '../../support/sites.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());

const warnings = (app) => app.logs.filter(({ level }) => level === 'warn').map(({ msg }) => msg);
const watching = async (metrics: Metrics) =>
  (await metrics.streams.get()).values.find(({ labels }) => labels.state === 'watching')?.value ?? 0;

describe.concurrent('a watcher', () => {
  test('serves the other namespaces while one is forbidden, and that one once it is granted', async ({
    expect,
  }) => {
    const { app, put, text } = await sitesIn(harness, {}, { extraNamespaces: ['guarded'] });
    const binding = app.rbac.find(
      ({ kind, metadata }) => kind === 'RoleBinding' && metadata.namespace === 'guarded',
    );
    await harness.admin.delete(binding, `guarded/${binding.metadata.name}`);
    await Promise.all([put('a', 'open'), put('a', 'closed', 'guarded'), put('a', 'unwatched', 'default')]);
    await app.start();
    expect(await text('a')).toBe('open');
    expect(await text('a', 'guarded')).toBeUndefined();

    await harness.admin.apply(binding);
    await expect.poll(() => text('a', 'guarded')).toBe('closed');
    expect(await text('a', 'default')).toBeUndefined();
    expect(warnings(app).sort()).toEqual([
      expect.stringContaining('missing permission to list and watch configmaps in namespace guarded'),
      expect.stringContaining(
        'missing permission to list and watch sites.test.longshore.dev in namespace guarded',
      ),
    ]);
  });

  test('picks up a CRD that is installed after it started', async ({ expect }) => {
    const Late = defineResource({
      group: 'late.longshore.dev',
      version: 'v1',
      kind: 'Late',
      spec: z.object({}),
    });
    const names: string[] = [];
    const late = defineController({
      name: 'late',
      for: Late,
      reconcile: ({ metadata }) => void names.push(metadata.name),
    });
    const app = await harness.install([late], { crds: false });
    await app.start();
    expect(warnings(app)).toEqual([expect.stringContaining('waiting for its CRD')]);
    await harness.admin.apply(Late.crd());
    await harness.admin.apply(Late.of({ metadata: { name: 'arrival', namespace: 'default' }, spec: {} }));
    await expect.poll(() => names).toContain('arrival');
  });

  test('resumes from its checkpoint, and runs only what changed meanwhile', async ({ expect }) => {
    const { app, put, text, runsOf, namespace } = await sitesIn(harness);
    await Promise.all([put('same'), put('changed'), put('orphaned', 'kept')]);
    const { watcher, pool } = await app.start();
    await Promise.all([watcher.stop(), pool.stop()]);
    const [lists, runs] = [await app.metric('longshore_relists_total'), runsOf('same')];

    await put('changed', 'new');
    await harness.admin.delete(ConfigMap, `${namespace}/orphaned`);
    await app.start();
    await expect.poll(async () => [await text('changed'), await text('orphaned')]).toEqual(['new', 'kept']);
    expect([await app.metric('longshore_relists_total'), runsOf('same')]).toEqual([lists, runs]);
  });

  test('shares the streams with another, and takes them over with no relist', async ({ expect }) => {
    const extraNamespaces = Array.from({ length: 11 }, (_, i) => `shared-${i}`);
    const { app, put, text } = await sitesIn(harness, {}, { extraNamespaces });
    const { watcher } = await app.start();
    await expect.poll(() => watching(app.metrics)).toBe(24);
    const metrics = new Metrics();
    await app.startWatcher({}, { metrics });
    await expect.poll(() => watching(metrics)).toBeGreaterThan(0);
    await expect.poll(async () => (await watching(app.metrics)) + (await watching(metrics))).toBe(24);
    expect(await watching(app.metrics)).toBeGreaterThan(0);

    await watcher.stop();
    await put('a', 'handed over');
    await expect.poll(() => text('a')).toBe('handed over');
    await expect.poll(() => watching(metrics)).toBe(24);
    expect((await metrics.relists.get()).values).toEqual([]);
    await app.stop();
  });

  test('has every key run when it stops before a mapper has seen a change', async ({ expect }) => {
    const [called, never] = [gate(), gate()];
    const map = () => (called.open(), never.opened.then(() => []));
    const { app, put, runs, namespace } = await sitesIn(harness, {
      watches: [on(ServiceAccount, { map })],
      reconcile() {},
    });
    await put('a');
    const { watcher } = await app.start();
    // A slow start can run a key twice.
    runs.length = 0;
    await harness.admin.create(ServiceAccount.of({ metadata: { name: 'trigger', namespace } }));
    await called.opened;
    await watcher.stop();
    expect(runs).toHaveLength(0);
    await app.startWatcher();
    await expect.poll(() => runs).toHaveLength(1);
    never.open();
  });

  test('runs a recent change before the other keys after Redis has lost its data', async ({ expect }) => {
    const runs: string[] = [];
    const controller = defineController({
      name: 'reader',
      for: ConfigMap,
      reconcile: ({ metadata }) => void runs.push(metadata.name),
    });
    const app = await harness.install([controller], { namespaces: ['recent'] });
    const put = (name: string) =>
      harness.admin.apply(ConfigMap.of({ metadata: { name, namespace: 'recent' } }));
    await Promise.all(['a', 'b', 'c'].map(put));
    await app.startWatcher();
    await app.startPool({ concurrency: 1 });
    await app.settled();

    runs.length = 0;
    await inRedis(harness, async (redis) => redis.del(await redis.keys(`${app.name}:*`)));
    await put('z');
    await expect.poll(() => runs.toSorted()).toEqual(['a', 'b', 'c', 'z']);
    // The first turn may be the one in four that a resync gets.
    expect(runs.slice(0, 2)).toContain('z');
  });

  test('runs every key again each resync period, with no write', async ({ expect }) => {
    const { app, put, runs, condition } = await sitesIn(harness);
    await put('a');
    await Promise.all([app.startWatcher({ resyncPeriod: 300 }), app.startPool()]);
    await expect.poll(() => condition('a')).toBeDefined();
    await expect.poll(() => runs.length).toBeGreaterThan(5);
    expect(await app.writes()).toHaveLength(2);
    await app.stop();
  });

  test('leaves the results of the version that outlives the other', async ({ expect }) => {
    const saying = (note: string) => ({
      controller: defineController({
        name: 'site',
        for: Site,
        owns: [ConfigMap],
        reconcile: () => ({ status: { note } }),
      }),
      version: note,
    });
    const { app, put, namespace } = await sitesIn(harness);
    const notes = async () =>
      (await harness.admin.list(Site, { namespace })).map(({ status }) => status?.note);
    await app.startWatcher();
    const old = await app.startPool({}, { controllers: [saying('old')] });
    await Promise.all([put('a'), put('b')]);
    await expect.poll(notes).toEqual(['old', 'old']);
    await app.startPool({}, { controllers: [saying('new')] });
    await Promise.all(['c', 'd', 'e', 'f'].map((name) => put(name)));
    await expect.poll(notes).not.toContain(undefined);
    await old.stop();
    await expect.poll(notes).toEqual(Array(6).fill('new'));
  });

  test('drops the waiting keys of a namespace that it leaves, and runs them if it returns', async ({
    expect,
  }) => {
    const { app, put, text, namespace } = await sitesIn(harness, {}, { extraNamespaces: ['left'] });
    const { watcher, pool } = await app.start();
    await pool.stop();
    await put('a', 'waited', 'left');
    await expect.poll(() => app.metric('longshore_watch_events_total')).toBe(1);
    await watcher.stop();

    const narrow = { fleet: new SimpleFleet({ ...app.runtime.fleet.home, namespaces: [namespace] }) };
    const roles = await Promise.all([app.startWatcher({}, narrow), app.startPool({}, narrow)]);
    const report = new BacklogReader({ ...app.runtime, ...narrow, metrics: new Metrics() });
    await expect.poll(() => report.read()).toMatchObject({ due: 0, settled: true });
    report.close();
    expect(await text('a', 'left')).toBeUndefined();

    await Promise.all(roles.map((role) => role.stop()));
    await app.start();
    expect(await text('a', 'left')).toBe('waited');
  });

  test('keeps a slower worker from a mirror that it has left, and loses no edit', async ({ expect }) => {
    const { app, put, text, namespace } = await sitesIn(harness, { backoff: { max: 500 } });
    // The same namespace, in a stream of another name.
    const wide = await connectCluster({ kubeconfig: harness.plane.kubeconfig });
    const before = {
      fleet: new SimpleFleet({ ...app.runtime.fleet.home, client: wide, namespaces: undefined }),
    };
    const confined = defineController({
      ...app.runtime.controllers[0]!.controller,
      // It returns no status, so that the child is its only write.
      async reconcile(site, ctx) {
        if (site.metadata.namespace === namespace) await publish(site, ctx);
      },
      standardStatus: false,
    });
    const old = { ...before, controllers: [{ controller: confined, version: 'test' }] };
    const [watcher, pool] = await Promise.all([app.startWatcher({}, old), app.startPool({}, old)]);
    await put('a', 'first');
    // Were its write not in the mirror, the key's next run would read from the API server.
    const store = openStore({ ...app.runtime, ...old });
    await expect.poll(() => store.clusters[0]!.mirror.contains('configmaps.v1', `${namespace}/a`)).toBe(true);
    store.redis.disconnect();

    await watcher.stop();
    await app.startWatcher();
    await put('a', 'edited');
    await expect
      .poll(() => app.metric('longshore_reconciles_total', { result: 'unsynced' }))
      .toBeGreaterThan(0);
    expect(await text('a')).toBe('first');
    await pool.stop();
    await app.startPool();
    await expect.poll(() => text('a')).toBe('edited');
    await app.stop();
    await wide.close();
  });

  test('has every key run again when the workers follow it into more namespaces', async ({ expect }) => {
    const seen: number[] = [];
    const reconcile = (_, ctx) => void seen.push(ctx.namespaces.length);
    const { app, put, namespace } = await sitesIn(harness, { reconcile }, { extraNamespaces: ['gained'] });
    const narrow = { fleet: new SimpleFleet({ ...app.runtime.fleet.home, namespaces: [namespace] }) };
    await put('a');
    const [, pool] = await Promise.all([app.startWatcher(), app.startPool({}, narrow)]);
    await app.settled();
    await pool.stop();
    await app.startPool();
    await expect.poll(() => [...new Set(seen)]).toEqual([1, 2]);
  });

  test('clears, at a resync, the failure of an object whose deletion it never saw', async ({ expect }) => {
    const reconcile = () => Promise.reject(new TerminalError('wrong'));
    const { app, put, namespace } = await sitesIn(harness, { reconcile });
    await put('a');
    await (await app.start()).watcher.stop();
    const redis = new Redis(harness.redis.url);
    const left = () => redis.keys(`${app.name}:*:lane:site:[fmw]*`);
    expect(await left()).toHaveLength(3);

    await harness.admin.delete(Site, `${namespace}/a`);
    await redis.hdel((await redis.keys(`${app.name}:{*.*}:meta`))[0]!, 'epoch');
    await app.startWatcher();
    await expect.poll(left).toEqual([]);
    redis.disconnect();
  });
});

// By itself, since it keeps Redis busy.
test('a stream goes on past an object that is deep, too long for a watch, or too much for an index or a predicate', async ({
  expect,
}) => {
  const Odd = defineResource({ group: 'odd.longshore.dev', version: 'v1', kind: 'Odd', spec: z.object({}) });
  const define = (item: object) => {
    const crd: any = Odd.crd();
    const properties = { items: { type: 'array', items: { type: 'object', properties: { item } } } };
    const spec = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true, properties };
    crd.spec.versions[0].schema.openAPIV3Schema.properties.spec = spec;
    return harness.admin.apply(crd);
  };
  const byName = defineIndex(Odd, 'name', ({ metadata: { name } }) => {
    if (name === 'deep') throw new Error('no value');
    return name === 'wide' ? Array.from({ length: 130_000 }, (_, i) => `${i}`) : [name];
  });
  const when = () => assert.fail('no verdict');
  let seen: string[][] = [];
  const namesOf = (objects) => objects.map(({ metadata }) => metadata.name);
  const census = defineController({
    name: 'census',
    watches: [on(Odd, { when, map: () => [{ namespace: 'odd', name: 'all' }] })],
    indexes: [byName],
    reconcile: async (_, ctx) =>
      void (seen = [await ctx.list(Odd), await ctx.find(byName, '129999')].map(namesOf)),
  });
  const app = await harness.install([census], { namespaces: ['odd'], crds: false });
  const client = await connectCluster({ kubeconfig: harness.plane.kubeconfig });
  const create = (name: string, spec = {}) =>
    client.request({
      method: 'POST',
      type: Odd,
      namespace: 'odd',
      body: { ...Odd.of({ metadata: { name }, spec: {} }), spec },
    });
  await define({ type: 'string' });
  await create('long', { items: Array(170).fill({}) });
  // A default is added as the object is read, so it can be far larger than etcd would store.
  await define({ type: 'string', default: 'x'.repeat(100_000) });
  await expect
    .poll(async () => (await harness.admin.get(Odd, 'odd/long')).spec.items[0].item?.length)
    .toBe(100_000);
  await app.start();
  expect(seen).toEqual([['long'], []]);

  await create('deep', { nested: JSON.parse('['.repeat(5000) + ']'.repeat(5000)) });
  await harness.admin.delete(Odd, 'odd/long');
  await create('wide');
  await expect.poll(() => seen).toEqual([['deep', 'wide'], ['wide']]);
  expect(await app.metric('longshore_relists_total', { cause: 'stuck' })).toBeGreaterThan(0);
  expect(warnings(app)).toContain('Odd odd/deep fails the index "name": no value');
  await app.stop();
  await client.close();
});
