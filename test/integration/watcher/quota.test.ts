// Tenants' clusters are namespaces of the hub's own API server, and their data is spread over a Redis Cluster.
import { setTimeout as delay } from 'node:timers/promises';
import { ConfigMap, defineController } from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { startRedis } from '../../../infra/sandbox/redis.ts';
import { parseQuotaRules } from '../../../worker/model/quota.ts';
import { readHealth } from '../../../worker/store/health.ts';
import { openStore } from '../../../worker/store/store.ts';
import { type FleetRig, startFleetRig } from '../../support/fleet.ts';
import { startCluster } from '../../support/redis-topologies.ts';
import { inRedis } from '../../support/site-fleet.ts';
import { publish, Site } from '../../support/sites.ts';

let rig: FleetRig;
beforeAll(async () => void (rig = await startFleetRig({ members: 0 })));
afterAll(() => rig.stop());

const site = defineController({ name: 'site', for: Site, owns: [ConfigMap], reconcile: publish });

/** Each cluster `TENANT/NAME` is the namespace NAME. The hub's own is `hub-NAME` of the first. */
async function hubWith(clusters: string[], { onTestFinished, expect }, redis?: Record<string, string>) {
  const refs = clusters.map((each) => each.split('/') as [string, string]);
  const tenants = [...new Set(refs.map(([tenant]) => tenant))];
  const app = await rig.install([site], {
    namespaces: [`hub-${refs[0]![1]}`],
    redis,
    fleet: { hub: true, allowedServers: '127.0.0.1', tenants },
  });
  const registered = {};
  for (const [tenant, name] of refs) {
    registered[name] = await rig.register(rig, { tenant, name, namespaces: [name], definitions: [site] });
  }
  const store = openStore(app.runtime);
  onTestFinished(() => Promise.all([app.stop(), store.close()]));
  await expect.poll(() => store.clusters.length).toBe(clusters.length + 1);
  await store.whenConnected(10_000);
  const cluster = (name: string) => store.clusters.find(({ ref }) => ref.name === name)!;
  const put = (namespace: string, name: string, text = '') =>
    rig.admin.apply(Site.of({ metadata: { namespace, name }, spec: { text } }));
  let texts = 0;
  return {
    app,
    registered,
    cluster,
    put,
    health: (name: string) => readHealth(cluster(name)),
    problem: async (name: string) => (await cluster(name).quota.read()).problem,
    watch: (rules: string) => app.startWatcher({ quotas: parseQuotaRules(rules) }),
    /** Adds ConfigMaps that no run reads. */
    async fill(namespace: string, count: number, bytes = 100_000) {
      for (let i = 0; i < count; i++) {
        const data = { text: 'x'.repeat(bytes) };
        await rig.admin.apply(ConfigMap.of({ metadata: { namespace, name: `large-${i}` }, data }));
      }
    },
    async expectServed(namespace: string) {
      const text = `text ${++texts}`;
      await put(namespace, 'probe', text);
      await expect
        .poll(async () => (await rig.admin.get(ConfigMap, `${namespace}/probe`))?.data.text)
        .toBe(text);
    },
  };
}

describe.concurrent('quotas', () => {
  test('by default stop a cluster that would fill Redis, until Redis is given more', async (context) => {
    const { expect } = context;
    const server = await startRedis();
    context.onTestFinished(() => server.stop());
    const onServer = (use) => inRedis({ ...rig, redis: server }, use);
    await onServer((redis) => redis.config('SET', 'maxmemory', '16mb'));
    const hub = await hubWith(['a/flood', 'b/quiet'], context, { REDIS_URL: server.url });
    // The hub itself has more than a tenant's cluster may.
    await Promise.all([hub.fill('flood', 64, 250_000), hub.fill('hub-flood', 18, 250_000)]);
    await Promise.all([hub.watch(''), hub.app.startPool()]);

    await expect.poll(() => hub.problem('flood')).toMatch(/the cluster needs more than 4 MiB of Redis/);
    await hub.put('flood', 'waits', 'text');
    await Promise.all([hub.expectServed('quiet'), hub.expectServed('hub-flood')]);
    // It is tried again after 5 s and then after 10 s, and reads as synced at no time.
    const lists = () => hub.app.metric('longshore_relists_total', { cluster: 'a/flood', kind: 'ConfigMap' });
    for (let isRetried = false; !isRetried; await delay(20)) {
      isRetried = (await lists()) > 1;
      const { streams } = await hub.health('flood');
      expect(streams.map(({ synced, problem }) => [synced, problem.slice(0, 18)])).toEqual(
        Array(2).fill([false, 'Stopped over quota']),
      );
    }
    await delay(1000);
    expect(await lists()).toBeLessThan(4);
    expect(await rig.admin.get(ConfigMap, 'flood/waits')).toBeUndefined();
    expect(await onServer((redis) => redis.info('errorstats'))).not.toContain('OOM');

    await onServer((redis) => redis.config('SET', 'maxmemory', '128mb'));
    await expect.poll(() => rig.admin.get(ConfigMap, 'flood/waits')).toBeDefined();
    // Redis's own account of the mirror is the measure of the count, after a flush too.
    await onServer((redis) => redis.flushall());
    await hub.expectServed('flood');
    const real = await onServer(async (redis) => {
      const keys = await redis.keys(`*{${encodeURIComponent(hub.cluster('flood').id)}}*`);
      const sizes = await Promise.all(keys.map((key) => redis.memory('USAGE', key, 'SAMPLES', 0)));
      return sizes.reduce((sum, size) => sum + size);
    });
    const { bytes } = await hub.cluster('flood').quota.measure(['site'], 1e6);
    expect(bytes / Number(real)).toBeGreaterThan(0.8);
    expect(bytes / Number(real)).toBeLessThan(1.1);
  });

  test('by default keep several tenants from filling Redis together, and leave a small one room', async (context) => {
    const { expect } = context;
    const server = await startRedis();
    context.onTestFinished(() => server.stop());
    await inRedis({ ...rig, redis: server }, (redis) => redis.config('SET', 'maxmemory', '16mb'));
    const hub = await hubWith(['f/early', 'g/also', 'h/late', 'i/small'], context, { REDIS_URL: server.url });
    await Promise.all(['early', 'also'].map((name) => hub.fill(name, 13, 250_000)));
    await Promise.all([hub.watch(''), hub.app.startPool()]);
    await Promise.all(['early', 'also', 'late'].map(hub.expectServed));

    // This is within the 4 MiB of a cluster, and the 6.4 MiB of a tenant with no large neighbour.
    await hub.fill('late', 14, 250_000);
    await expect
      .poll(() => hub.problem('late'))
      .toMatch(/its tenant's clusters together need more than [23]/);
    await hub.fill('small', 2);
    await Promise.all(['early', 'also', 'small'].map(hub.expectServed));
    const stops = hub.app.logs.filter(({ msg }) => msg.startsWith('Stopped over quota'));
    expect(new Set(stops.map(({ cluster }) => cluster))).toEqual(new Set(['h/late']));
  });

  test("hold a tenant's clusters to one sum across shards, and free it as they shrink or leave", async (context) => {
    const { expect } = context;
    const shards = await startCluster();
    context.onTestFinished(() => shards.stop());
    const hub = await hubWith(['c/first', 'c/second', 'd/other'], context, shards.env);
    await Promise.all([hub.fill('first', 6), hub.fill('other', 6)]);
    await Promise.all([hub.watch('*:bytes=1Mi'), hub.app.startPool()]);
    await Promise.all(['first', 'second', 'other'].map(hub.expectServed));
    // Both grew at once, and neither's reservation left the other without room.
    const stops = () => hub.app.logs.filter(({ msg }) => msg.startsWith('Stopped over quota'));
    expect(stops()).toEqual([]);

    await hub.fill('second', 6);
    await expect
      .poll(() => hub.problem('second'))
      .toMatch(/its tenant's clusters together need more than 1 MiB/);
    await Promise.all(['first', 'other'].map(hub.expectServed));
    for (let i = 1; i < 6; i++) await rig.admin.delete(ConfigMap, `second/large-${i}`);
    await hub.expectServed('second');

    await hub.registered['first'].remove();
    await expect.poll(() => hub.app.logs.some(({ msg }) => msg.startsWith('cleared the data'))).toBe(true);
    await hub.fill('second', 8);
    await hub.expectServed('second');
    expect(new Set(stops().map(({ cluster }) => cluster))).toEqual(new Set(['c/second']));
  });

  test('count keys that outlive their objects, and withheld writes', async (context) => {
    const { expect } = context;
    const hub = await hubWith(['e/churns', 'e/observed'], context);
    await Promise.all([
      hub.registered['churns'].setMode('paused'),
      hub.registered['observed'].setMode('observe'),
    ]);
    const [watcher] = await Promise.all([hub.watch('e/churns:keys=10;*/*:withheld=3'), hub.app.startPool()]);
    await hub.app.settled();
    for (let i = 0; i < 12; i++) {
      await hub.put('churns', `brief-${i}`);
      await rig.admin.delete(Site, `churns/brief-${i}`);
    }
    await expect.poll(() => hub.problem('churns')).toMatch(/more than 10 keys in its queues/);
    await expect.poll(async () => (await hub.health('churns')).lanes[0].pending).toBe(0);
    await expect(hub.cluster('churns').requeue('site', 'churns/a', 'test')).rejects.toThrow('over quota');

    for (let i = 0; i < 4; i++) await hub.put('observed', `site-${i}`);
    await expect.poll(() => hub.problem('observed')).toMatch(/more than 3 keys with withheld writes/);
    await watcher.stop();
    await hub.watch('');
    await expect
      .poll(async () => (await hub.health('observed')).quota)
      .toMatchObject({ problem: undefined, usage: { cluster: { used: { withheld: 4 } } } });
  });
});
