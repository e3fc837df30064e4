import { setTimeout as delay } from 'node:timers/promises';
import { ConfigMap } from 'longshore';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { connectCluster } from '../../../infra/kube/connect.ts';
import { writeKubeconfig } from '../../../infra/sandbox/kubeconfig.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { readHealth } from '../../../worker/store/health.ts';
import { keyspaceOf } from '../../../worker/store/keyspace.ts';
import { openStore, sharedData } from '../../../worker/store/store.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { startCluster } from '../../support/redis-topologies.ts';
import { inRedis, siteFleet } from '../../support/site-fleet.ts';
import { gate, publish, Site } from '../../support/sites.ts';
import { startTcpProxy } from '../../support/tcp-proxy.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());

const said = (app, text: string) => app.logs.filter(({ msg }) => msg.includes(text));

describe.concurrent('a fleet that changes', () => {
  test('gains a cluster, and loses one wholly, even with a run under way and a slower worker', async ({
    expect,
  }) => {
    const [began, release] = [gate(), gate()];
    const reconcile = (site, ctx) =>
      site.spec.text === 'slow' ? (began.open(), release.opened) : publish(site, ctx);
    const { app, fleet, fleetOf, member, put, text, keysOf, work } = await siteFleet(
      harness,
      ['stays', 'goes'],
      { reconcile },
    );
    const { id } = member('goes');
    fleet.drop(id);
    const slower = fleetOf(['stays', 'goes']);
    await app.startWatcher();
    const pool = await app.startPool({}, { fleet: slower });
    await Promise.all([put('a', 'one', 'stays'), put('a', 'two', 'goes'), put('b', 'slow', 'goes')]);
    fleet.put(member('goes'));
    await expect.poll(() => text('a', 'goes')).toBe('two');
    await began.opened;
    await work();

    fleet.drop(id);
    await expect.poll(() => keysOf('goes')).toEqual([]);
    release.open();
    await put('a', 'three', 'stays');
    await expect.poll(() => text('a', 'stays')).toBe('three');
    await pool.stop();
    expect(await keysOf('goes')).toEqual([]);
    expect(await text('a', 'goes')).toBe('two');
    await work();
    expect(await app.metrics.registry.metrics()).not.toMatch(/(streams|due_work).*"goes"/);
    await app.stop();
  });

  test('goes on serving a cluster that leaves and is back at once, from its checkpoints', async ({
    expect,
  }) => {
    const { app, fleet, member, put, text } = await siteFleet(harness, ['flapping', 'constant']);
    // A worker that shared these would forget the cluster's series as it leaves.
    const metrics = new Metrics();
    await Promise.all([app.startWatcher({}, { metrics }), app.startPool()]);
    await app.settled();
    for (let i = 0; i < 2; i++) {
      fleet.drop(member('flapping').id);
      fleet.put(member('flapping'));
    }
    await put('a', 'back', 'flapping');
    await expect.poll(() => text('a', 'flapping')).toBe('back');
    expect((await metrics.relists.get()).values.map(({ value }) => value)).toEqual([1, 1, 1, 1]);
    await app.stop();
  });

  test('is cleared of a cluster that left while no watcher ran, but not by a watcher with another view', async ({
    expect,
  }) => {
    const { app, fleet, fleetOf, member, put, keysOf, work } = await siteFleet(harness, [
      'kept',
      'missed',
      'aside',
    ]);
    fleet.drop(member('aside').id);
    await put('a', '', 'missed');
    const first = await app.startWatcher();
    await expect.poll(work).toMatchObject({ due: 1 });
    await first.stop();

    const unknown = Object.assign(fleetOf([]), { unready: () => 'the hub has not answered' });
    const strangers = [unknown, fleetOf(['aside'], 'other flags')];
    const roles = await Promise.all(strangers.map((fleet) => app.startWatcher({}, { fleet })));
    await expect.poll(() => keysOf('aside')).toContain('streams');
    await Promise.all(roles.map((role) => role.stop()));
    expect(await work()).toMatchObject({ due: 1 });

    fleet.drop(member('missed').id);
    await app.startWatcher();
    await expect.poll(() => said(app, 'cleared the data')).toHaveLength(1);
    expect(await keysOf('missed')).toEqual([]);
    for (const name of ['kept', 'aside']) expect(await keysOf(name)).toContain('meta');
    await app.stop();
  });

  test('keeps a cluster that one watcher has dropped for as long as another works there', async ({
    expect,
  }) => {
    const { app, fleet, fleetOf, member, put, text, keysOf } = await siteFleet(harness, ['both', 'torn']);
    const [other, metrics] = [fleetOf(['both', 'torn']), new Metrics()];
    await Promise.all([app.start(), app.startWatcher({}, { fleet: other, metrics })]);
    await app.startPool({}, { fleet: other });
    fleet.drop(member('torn').id);
    await put('a', 'served', 'torn');
    await expect.poll(() => text('a', 'torn')).toBe('served');
    expect(said(app, 'new epoch')).toEqual([]);
    other.drop(member('torn').id);
    await expect.poll(() => keysOf('torn')).toEqual([]);
    await app.stop();
  });

  test('empties the lane and mirrors of a disabled controller, and runs every key once it is enabled', async ({
    expect,
  }) => {
    const { app, fleet, member, put, text, keysOf, runsIn } = await siteFleet(harness, ['toggled', 'beside']);
    await put('steady', 'old', 'toggled');
    await (await app.start()).pool.stop();
    await Promise.all(Array.from({ length: 30 }, (_, i) => put(`waiting-${i}`, 'new', 'toggled')));
    await expect.poll(() => keysOf('toggled')).toContain('lane:site:keys');

    fleet.put(member('toggled', { runs: () => false }));
    const work = /^(objects|stream):|^lane:site:(keys|fresh|ring)/;
    await expect.poll(async () => (await keysOf('toggled')).filter((key) => work.test(key))).toEqual([]);
    await app.startPool();
    await app.settled();
    expect(runsIn('toggled')).toBe(1);

    fleet.put(member('toggled'));
    await expect.poll(() => text('waiting-29', 'toggled')).toBe('new');
    await expect.poll(() => runsIn('toggled')).toBeGreaterThanOrEqual(32);
    await app.stop();
  });

  test("follows a cluster's namespaces, and runs its keys again when its labels change", async ({
    expect,
  }) => {
    const { app, fleet, member, put, text, keysOf, runsIn } = await siteFleet(harness, ['from', 'to']);
    fleet.drop(member('to').id);
    await Promise.all([put('a', 'one', 'from'), put('a', 'two', 'to')]);
    await app.start();
    fleet.put(member('from', { namespaces: ['to'] }));
    await expect.poll(() => text('a', 'to')).toBe('two');
    await expect.poll(async () => (await keysOf('from')).filter((key) => key.endsWith('@from'))).toEqual([]);
    await app.settled();
    const runs = runsIn('to');
    fleet.put(member('from', { namespaces: ['to'], labels: { env: 'test' } }));
    await expect.poll(() => runsIn('to')).toBeGreaterThan(runs);
    await app.stop();
  });

  test('enqueues the keys of a paused cluster and gives them no ticket, until it is resumed', async ({
    expect,
  }) => {
    const { app, fleet, member, put, text, work } = await siteFleet(harness, ['resting', 'working']);
    fleet.put(member('resting', { mode: 'paused' }));
    await app.start();
    await Promise.all([put('a', 'waited', 'resting'), put('a', 'ran', 'working')]);
    await expect.poll(() => text('a', 'working')).toBe('ran');
    const resting = { cluster: 'resting', pending: 1, queued: 0 };
    await expect.poll(work).toMatchObject({ due: 0, settled: true, controllers: [resting, {}] });
    fleet.put(member('resting'));
    await expect.poll(() => text('a', 'resting')).toBe('waited');
    await app.stop();
  });

  test('has work due in a cluster that left observe mode while no process ran', async ({ expect }) => {
    const { app, fleet, member, put, text, work, runsIn } = await siteFleet(harness, ['watched']);
    fleet.put(member('watched', { mode: 'observe' }));
    await put('a', 'withheld', 'watched');
    const { watcher, pool } = await app.start();
    await Promise.all([watcher.stop(), pool.stop()]);
    expect([runsIn('watched'), await text('a', 'watched')]).toEqual([1, undefined]);
    fleet.put(member('watched'));
    await app.startWatcher();
    await expect.poll(work).toMatchObject({ due: 1 });
    await app.startPool();
    await expect.poll(() => text('a', 'watched')).toBe('withheld');
    await app.stop();
  });

  test("runs a hub controller's keys again for a worker that hears of a change late", async ({ expect }) => {
    const seen: string[] = [];
    const reconcile = (_, ctx) =>
      void seen.push(
        ctx
          .clusters()
          .map(({ name }) => name)
          .join(),
      );
    const options = { hubOnly: true, remote: { reads: [ConfigMap] }, reconcile };
    const { app, fleet, fleetOf, member, put } = await siteFleet(harness, ['centre'], options);
    const late = fleetOf(['centre']);
    await put('a', '', 'centre');
    await Promise.all([app.startWatcher(), app.startPool({}, { fleet: late })]);
    await app.settled();
    const joiner = member('joiner', { ref: { tenant: 'centre', name: 'joiner' }, runs: () => false });
    seen.length = 0;
    fleet.put(joiner);
    await expect.poll(() => seen).toEqual(['']);
    late.put(joiner);
    await expect.poll(() => seen).toContain('joiner');
    await app.stop();
  });

  test('is served, and ready, while many of its clusters hang', async ({ expect, onTestFinished }) => {
    const { app, fleet, member, put, text } = await siteFleet(harness, ['sound']);
    const { plane } = harness;
    const proxy = await startTcpProxy(Number(new URL(plane.server).port));
    proxy.silence();
    const kubeconfig = `${app.kubeconfig}.hung`;
    await writeKubeconfig(kubeconfig, {
      server: `https://127.0.0.1:${proxy.port}`,
      caFile: plane.caFile,
      token: 'unused',
    });
    const client = await connectCluster({ kubeconfig });
    onTestFinished(() => client.close().then(() => proxy.stop()));
    fleet.drop(member('sound').id);
    for (let i = 0; i < 40; i++) fleet.put(member(`hung-${i}`, { client }));
    const roles = await Promise.all([app.startWatcher(), app.startPool()]);
    await expect.poll(() => proxy.accepted).toBeGreaterThan(0);
    fleet.put(member('sound'));
    await put('a', 'unhindered', 'sound');
    await expect.poll(() => text('a', 'sound')).toBe('unhindered');
    expect(roles.map((role) => role.unready())).toEqual([undefined, undefined]);
    await app.stop();
  });

  test('says first why a cluster cannot be reached', async ({ expect, onTestFinished }) => {
    const { app, fleet, member } = await siteFleet(harness, ['near']);
    const proxy = await startTcpProxy(Number(new URL(harness.plane.server).port));
    proxy.refuse();
    const [kubeconfig, server] = [`${app.kubeconfig}.far`, `https://127.0.0.1:${proxy.port}`];
    await writeKubeconfig(kubeconfig, { server, caFile: harness.plane.caFile, token: 'unused' });
    const client = await connectCluster({ kubeconfig });
    const store = openStore(app.runtime);
    onTestFinished(() => (store.redis.disconnect(), client.close().then(() => proxy.stop())));
    fleet.put(member('far', { client }));
    await app.startWatcher();
    await expect
      .poll(async () => (await readHealth(store.cluster(member('far').id)!)).streams[0]!.problem)
      .toMatch(/^Cannot reach .+ \(following \S+\)$/);
    await app.stop();
  });

  test('never resumes a mirror that is of another cluster', async ({ expect }) => {
    const { app, fleet, member, put, text } = await siteFleet(harness, ['rebuilt', 'confined']);
    const client = await connectCluster({ kubeconfig: harness.plane.kubeconfig });
    fleet.put(member('rebuilt', { client }));
    await Promise.all([put('a', 'true', 'rebuilt'), put('a', 'true', 'confined')]);
    await (await app.start()).watcher.stop();
    // What an earlier cluster would have left: its UID where that is readable, and objects with other UIDs.
    await inRedis(harness, async (redis) => {
      const base = (name: string) => keyspaceOf(redis, app.name, member(name).id).base;
      expect(await redis.hset(`${base('rebuilt')}meta`, 'uid', 'earlier')).toBe(0);
      const earlier = Site.of({ metadata: { name: 'a', namespace: 'confined', uid: 'earlier' }, spec: {} });
      const [objects] = await redis.keys(`${base('confined')}objects:sites*`);
      await redis.hset(objects!, 'confined/a', JSON.stringify(earlier));
    });
    await app.startWatcher();
    await expect
      .poll(() =>
        said(app, 'new epoch')
          .map(({ cluster }) => cluster)
          .sort(),
      )
      .toEqual(['confined', 'rebuilt']);
    await put('a', 'after', 'confined');
    await expect.poll(() => text('a', 'confined')).toBe('after');
    await app.stop();
    await client.close();
  });

  test('is spread over a Redis Cluster, where the trouble and the removal of a cluster stay its own', async ({
    expect,
    onTestFinished,
  }) => {
    const redis = await startCluster();
    onTestFinished(() => redis.stop());
    const names = ['s1', 's2', 's3', 's4'];
    const { app, fleet, member, put, text, work } = await siteFleet(harness, names, {}, { redis: redis.env });
    const keysOf = async (name: string) =>
      (await Promise.all(redis.masters().map((node) => node.call('KEYS', `*{${name}.*`)))).flat();
    await Promise.all(names.map((name) => put('a', 'first', name)));
    const { watcher, pool } = await app.start();

    const meta = `${app.name}:{${member('s1').id}}:meta`;
    await (await redis.masterOf(meta)).call('HSET', meta, 'layout', '3');
    await put('a', 'second', 's2');
    await expect.poll(() => text('a', 's2')).toBe('second');
    expect((await work()).unreadable).toMatchObject([{ cluster: 's1' }]);
    expect([watcher.unready(), pool.unready()]).toEqual([undefined, undefined]);
    await (await redis.masterOf(meta)).call('HSET', meta, 'layout', '2');

    for (const name of names.slice(0, 3)) fleet.drop(member(name).id);
    await expect.poll(() => Promise.all(names.slice(0, 3).map(keysOf))).toEqual([[], [], []]);
    expect(await keysOf('s4')).not.toEqual([]);
    await app.stop();
  });
});

test('watchers divide the clusters, and a worker that has worked for few leaves the rest alone', async ({
  expect,
}) => {
  const names = Array.from({ length: 12 }, (_, i) => `part-${i}`);
  const { app, member, put, text } = await siteFleet(harness, names);
  const other = new Metrics();
  await Promise.all([app.startWatcher(), app.startWatcher({}, { metrics: other })]);
  const pool = await app.startPool();
  async function shares() {
    const series = await Promise.all([app.metrics, other].map(({ streams }) => streams.get()));
    return series.flatMap(({ values }) => values.filter(({ labels }) => labels.state === 'watching'));
  }
  await expect.poll(async () => (await shares()).map(({ value }) => value)).toEqual(names.map(() => 2));
  await put('a', 'worked for', 'part-3');
  await expect.poll(() => text('a', 'part-3')).toBe('worked for');
  await app.settled();

  const wakeUps = `${app.name}:{fleet}:notices`;
  await inRedis(harness, (redis) => redis.del(wakeUps));
  await pool.stop();
  const woken = await inRedis(harness, (redis) => redis.zrange(wakeUps, 0, -1));
  expect(woken).toContain(member('part-3').id);
  expect(woken.length).toBeLessThan(names.length / 2);
  expect(woken).not.toContain('*');
  await app.stop();
});

test('200 idle clusters are left alone, yet all begin again after Redis loses its data', async ({
  expect,
}) => {
  const { app, fleet, member, put, text, keysOf } = await siteFleet(harness, ['live']);
  // With no controller enabled a cluster has no stream, but the same upkeep in Redis.
  for (let i = 0; i < 200; i++) fleet.put(member(`idle-${i}`, { runs: () => false }));
  await app.start();
  const scripts = async () => {
    const stats = await inRedis(harness, (redis) => redis.info('commandstats'));
    return Number(/cmdstat_evalsha:calls=(\d+)/.exec(stats)![1]);
  };
  async function scriptsInASecond() {
    const before = await scripts();
    await delay(1000);
    return (await scripts()) - before;
  }
  await expect.poll(scriptsInASecond).toBeLessThan(200);

  await inRedis(harness, (redis) => redis.flushall());
  await put('a', 'recovered', 'live');
  await expect.poll(() => text('a', 'live')).toBe('recovered');
  expect(said(app, 'new epoch').length).toBeGreaterThanOrEqual(201);
  expect(await keysOf('idle-199')).toContain('meta');
  const live = await inRedis(harness, (redis) => sharedData(redis, app.name).membership.live());
  expect([live.watchers.length, live.workers.length]).toEqual([1, 1]);
  await app.stop();
});
