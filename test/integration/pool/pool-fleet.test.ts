import { ConfigMap, defineController, dropFields, Secret, TerminalError } from 'longshore';
import { afterAll, beforeAll, describe, test, type TestContext } from 'vitest';
import { createClient } from '../../../infra/kube/client.ts';
import { renderCluster } from '../../../worker/cli/commands/status.ts';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { describeClusters } from '../../../worker/gateway/api/clusters.ts';
import { FleetData } from '../../../worker/gateway/api/fleet-data.ts';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { drain } from '../../../worker/pool/drain.ts';
import { breakerOf } from '../../../worker/store/membership/workers.ts';
import { examineRedis } from '../../../worker/tools/doctor/redis.ts';
import { type Harness, type Installation, startHarness } from '../../support/harness.ts';
import { inRedis } from '../../support/site-fleet.ts';
import { aborted, gate, publish, Site, sitesIn } from '../../support/sites.ts';
import { twoMembers } from '../../support/two-members.ts';

let harness: Harness;
beforeAll(async () => {
  harness = await startHarness();
  await harness.install([Site]);
});
afterAll(() => harness.stop());

const PAGE = { limit: 100 };
const names = (count: number) => Array.from({ length: count }, (_, i) => `site-${i}`);
const due = async ({ data }) => (await data.lanes.count(['site'])).lanes[0]!.due;
const summary = ({ action, kind, fields = [] }: any) => [action, kind, ...fields].join(' ');

describe.concurrent('modes', () => {
  test('a pause stops a run before its next write, and outlasts a loss of Redis', async (context) => {
    const { expect } = context;
    const held = gate();
    const reconcile = async (site, ctx) => (await held.opened, publish(site, ctx));
    const { app, east, west, runs, loseRedis } = await twoMembers(harness, context, { reconcile });
    await app.start();
    await east.put('a', 'kept back');
    await expect.poll(() => runs).toHaveLength(1);
    east.change({ mode: 'paused' });
    held.open();
    await expect
      .poll(async () => (await east.history('a')).runs)
      .toMatchObject([{ result: 'interrupted', error: 'the cluster is paused', writes: [] }]);

    await loseRedis();
    await west.put('b', 'goes on');
    await expect.poll(() => west.text('b')).toBe('goes on');
    await expect.poll(() => due(east)).toBe(1);
    expect(await drain(app.runtime, { concurrency: 4 })).toMatchObject({ remaining: 0 });
    expect(runs.filter(({ name }) => name === 'a')).toHaveLength(1);
    expect((await app.writes()).filter(({ namespace }) => namespace === east.namespace)).toEqual([]);

    east.change({ mode: 'active' });
    await expect.poll(() => east.text('a')).toBe('kept back');
  });

  test('observing shows every write, sends none, settles, and skips none later', async (context) => {
    const { expect } = context;
    const Quiet = dropFields(ConfigMap, 'binaryData');
    const dryRuns: boolean[] = [];
    async function reconcile({ metadata: { name }, spec: { text } }, ctx) {
      dryRuns.push(ctx.dryRun);
      const binaryData = { 'hidden-name': btoa(`hidden-${text}`) };
      await ctx.apply(Quiet.of({ metadata: { name }, data: { text }, binaryData }));
      await ctx.apply(Secret.of({ metadata: { name }, stringData: { 'hidden-name': `hidden-${text}` } }));
      ctx.event({ reason: 'Published', message: text });
      if (name === 'impatient' && ctx.dryRun) throw new Error('its child is not there');
      return { status: { size: text.length }, requeueAfter: ctx.dryRun ? 0 : undefined };
    }
    const options = { reconcile, owns: [Quiet, Secret], finalize() {}, backoff: { initial: 1 } };
    const { app, east, site, events, runsOf, redis, loseRedis } = await twoMembers(harness, context, options);
    await east.put('old', 'one');
    await app.start();
    const sent = (await app.writes()).length;
    east.change({ mode: 'observe' });
    dryRuns.length = 0;
    await Promise.all([east.put('old', 'three'), east.put('new', 'two')]);
    await loseRedis();
    await expect.poll(async () => (await east.data.lanes.observed('site', PAGE)).total).toBe(2);
    await east.put('impatient');
    await expect.poll(east.failing).toMatchObject([{ count: 3, retrying: false }]);
    await app.settled();

    const { items } = await east.data.lanes.observed('site', PAGE);
    const shown = (name: string) => items.find(({ key }) => key.endsWith(`/${name}`))!.writes.map(summary);
    expect(shown('old')).toEqual([
      'update ConfigMap data.text binaryData',
      'update Secret data',
      'status Site status.conditions status.observedGeneration status.size',
      'event Site',
    ]);
    expect(shown('new').map((line) => line.replace(/ status\..*/, ''))).toEqual([
      'update Site metadata.finalizers',
      'create ConfigMap',
      'create Secret',
      'status Site',
      'event Site',
    ]);
    expect((await east.history('new')).runs[0]).toMatchObject({ observed: true, result: 'success' });
    expect(app.logs).toContainEqual(
      expect.objectContaining({ msg: `would update Secret ${east.namespace}/old`, fields: ['data'] }),
    );
    const stored = await Promise.all(
      ['runs', 'observed'].map((hash) => redis.hvals(`${east.data.base}lane:site:${hash}`)),
    );
    expect(JSON.stringify([stored, app.logs])).not.toMatch(/hidden-|aGlkZGVu/);
    expect(runsOf('new')).toBeLessThan(4);
    expect(new Set(dryRuns)).toEqual(new Set([true]));
    expect(await app.writes()).toHaveLength(sent);

    east.change({ mode: 'active' });
    await expect
      .poll(() => Promise.all(['old', 'new', 'impatient'].map(east.text)))
      .toEqual(['three', 'two', '']);
    await app.settled();
    expect((await site('new')).metadata.finalizers).toHaveLength(1);
    expect((await events()).map(({ message }) => message)).toEqual(expect.arrayContaining(['two', 'three']));
    expect(await east.data.lanes.observed('site', PAGE)).toMatchObject({ total: 0 });
  });

  const visiting = {
    remote: { writes: [ConfigMap] },
    standardStatus: false,
    async reconcile({ metadata: { name }, spec: { text } }, ctx) {
      const [target] = ctx.clusters();
      await target.apply(
        ConfigMap.of({ metadata: { name, namespace: target.namespaces[0] }, data: { text } }),
      );
    },
  };

  test('a write to another cluster follows that cluster’s mode', async (context) => {
    const { expect } = context;
    const { app, east, west } = await twoMembers(harness, context, visiting);
    west.change({ mode: 'observe', grants: ['site'] });
    await east.put('a', 'visit');
    await app.start();
    const write = { action: 'create', kind: 'ConfigMap', name: 'a' };
    expect((await west.data.lanes.observedRemote(PAGE)).items).toMatchObject([
      { cluster: 'east', controller: 'site', writes: [write] },
    ]);
    expect((await east.history('a')).runs[0]!.writes).toMatchObject([{ cluster: 'west', withheld: true }]);
    expect(await app.writes()).toEqual([]);

    west.change({ mode: 'active' });
    await expect.poll(() => west.text('a')).toBe('visit');
    await expect.poll(() => west.data.lanes.observedRemote(PAGE)).toMatchObject({ total: 0 });
  });

  test('a worker that is behind on an idle cluster’s mode stops writing to it from others', async (context) => {
    const { expect } = context;
    const { app, east, west, fleet } = await twoMembers(harness, context, visiting);
    west.change({ grants: ['site'] });
    await app.start();
    // Another process hears of a new mode, and this one's knowledge only grows older.
    Object.assign(fleet, { ageOf: () => performance.now() });
    await west.data.workqueue.sweep({ lanes: [], workers: undefined }, { mode: 'observe' });
    let edits = 0;
    await expect
      .poll(async () => (await east.put('a', `${++edits}`), east.failing()), {
        timeout: 30_000,
        interval: 500,
      })
      .toMatchObject([{ message: expect.stringContaining('current registration of the cluster west') }]);
  });
});

describe.concurrent('members', () => {
  test('a worker announces a new version in an idle cluster when a peer controller comes', async (context) => {
    const { expect } = context;
    const peer = defineController({ name: 'peer', for: Site, reconcile() {} });
    const { app, west, redis } = await twoMembers(harness, context, {}, [peer]);
    const controllers = app.runtime.controllers.filter(({ controller }) => controller !== peer);
    const announced = () => redis.hget(`${west.data.base}resync:site`, 'workers');
    await app.startWatcher({}, { controllers });
    await expect.poll(() => redis.hget(`${west.data.base}meta`, 'epoch')).not.toBeNull();
    const pool = await app.startPool({}, { controllers });
    await expect.poll(() => pool.unready()).toBeUndefined();
    await expect.poll(announced).not.toBeNull();
    const before = await announced();
    await app.startWatcher();
    await expect.poll(announced, { timeout: 30_000 }).toContain(`${before}.`);
  });

  test('a worker follows clusters that come, change and go', async (context) => {
    const { expect } = context;
    const held = gate();
    async function reconcile(site, ctx) {
      if (site.spec.text === 'slow') await held.opened;
      if (site.spec.text === 'endless') await aborted(ctx.signal);
      return publish(site, ctx);
    }
    const { app, east, west, fleet, config, runsOf, workers } = await twoMembers(harness, context, {
      reconcile,
    });
    const seen = new SimpleFleet(fleet.home, [east.member]);
    await Promise.all([east.put('a', 'slow'), west.put('b', 'early')]);
    await Promise.all([app.startWatcher(), app.startPool({}, { fleet: seen })]);
    await expect.poll(async () => (await west.history('b')).state).toBe('queued');
    await expect.poll(() => runsOf('a')).toBe(1);

    await east.member.client.update({ config, limits: { rate: 50 } });
    seen.put({ ...east.member, labels: { tier: 'gold' } });
    seen.put({ ...west.member, runs: () => false });
    // The new config goes round the proxy.
    await east.proxy.stop();
    held.open();
    await expect.poll(() => east.text('a')).toBe('slow');
    await expect.poll(async () => (await east.history('a')).runs.at(-1)?.result).toBe('success');
    expect(runsOf('b')).toBe(0);
    seen.put(west.member);
    await expect.poll(() => west.text('b')).toBe('early');

    await west.put('c', 'endless');
    await expect.poll(workers).toMatchObject([
      {
        controllers: [{ name: 'site' }],
        running: 1,
        runs: [{ cluster: west.member.id, key: `${west.namespace}/c` }],
      },
    ]);
    for (const each of [fleet, seen]) each.drop(west.member.id);
    await expect
      .poll(() => app.logs.map(({ msg }) => msg))
      .toContain('reconcile interrupted: the cluster was removed');
    await expect.poll(() => app.metrics.registry.metrics()).not.toContain('cluster="west"');
    expect(await west.text('c')).toBeUndefined();
  });

  test('a key’s history tells why each run happened', async (context) => {
    const { expect } = context;
    const echo = defineController({ name: 'echo', watches: [{ kind: Site, map: () => [] }], reconcile() {} });
    let failures = 4;
    function reconcile(site, ctx) {
      if (site.spec.text === 'invalid') throw new TerminalError('never');
      if (site.spec.text === 'flaky' && failures-- > 0) throw new Error('not yet');
      ctx.enqueue('echo', { name: 'a b:@%' });
      return publish(site, ctx);
    }
    const options = { reconcile, backoff: { initial: 1 } };
    const { app, east, west, workers } = await twoMembers(harness, context, options, [echo]);
    const key = `${east.namespace}/a`;
    const { pool } = await app.start();
    await east.put('a', 'flaky');
    await expect.poll(() => east.text('a')).toBe('flaky');
    await app.settled();
    await harness.admin.delete(ConfigMap, key);
    await expect.poll(() => east.text('a')).toBe('flaky');
    await east.put('b', 'invalid');
    await expect.poll(east.failing).toMatchObject([{ message: 'never', count: 1, retrying: false }]);
    await app.settled();

    const { runs } = await east.history('a');
    expect(runs.map(({ trigger, result, repeats }) => [trigger, result, repeats]).reverse()).toEqual([
      [`Site ${key} created`, 'error', 0],
      ['retry after a failure', 'error', 2],
      ['retry after a failure', 'success', 0],
      [`ConfigMap ${key} deleted`, 'success', 0],
    ]);
    expect(runs[0]).toMatchObject({ worker: (await workers())[0]!.id, observed: false });
    expect(runs[0]!.writes.map(summary)).toEqual(['create ConfigMap']);
    expect((await east.data.history.ofKey('echo', '/a b:@%')).runs[0]!.trigger).toBe(
      `enqueued by site ${key}`,
    );

    const { steps } = await east.data.history.activity();
    const total = (field: string) => steps.reduce((sum, step) => sum + step[field], 0);
    expect([total('runs'), total('failures')]).toEqual([await app.metric('longshore_reconciles_total'), 5]);
    expect((await west.data.history.activity()).steps).toEqual([]);
    await pool.stop();
    expect(await workers()).toEqual([]);
  });
});

describe.concurrent('isolation', () => {
  test.for(['silence', 'refuse'] as const)(
    'after %s a breaker opens, spares the keys, and closes',
    async (fault, context) => {
      const { expect } = context;
      const cut = gate();
      const reconcile = async (site, ctx) => (await cut.opened, publish(site, ctx));
      const { app, east, west, runs, workers } = await twoMembers(harness, context, {
        reconcile,
        concurrency: 4,
      });
      const breaker = async () => breakerOf(await workers(), east.member.id)?.state;
      await Promise.all(names(20).map((name) => east.put(name, 'late')));
      await Promise.all([app.startWatcher(), app.startPool()]);
      await expect.poll(() => runs).toHaveLength(2);
      east.proxy[fault]();
      cut.open();
      await west.put('a', 'fine');
      await expect.poll(() => west.text('a')).toBe('fine');

      await expect.poll(breaker).toBe('open');
      await expect
        .poll(() => east.data.lanes.count(['site']))
        .toMatchObject({ lanes: [{ due: 20, running: 0, failing: 0 }] });
      await expect.poll(async () => (await east.data.lanes.count(['site'])).heldMs).toBeGreaterThan(0);
      expect(await app.metric('longshore_breaker_state', { cluster: 'east' })).toBe(2);
      expect(await drain(app.runtime, { concurrency: 4, deadline: 3000 })).toMatchObject({ failed: 0 });

      east.proxy.resume();
      await expect.poll(() => Promise.all(names(20).map(east.text))).toEqual(Array(20).fill('late'));
      await expect.poll(breaker).toBeUndefined();
      expect(await app.metric('longshore_reconciles_total', { result: 'error' })).toBe(0);
      expect(await app.metric('longshore_breaker_trips_total', { cluster: 'west' })).toBe(0);
    },
  );

  test('a failing webhook fails its keys, and opens no breaker', async (context) => {
    const { expect } = context;
    const { app, east, west } = await twoMembers(harness, context, { backoff: { initial: 1 } });
    west.proxy.refuse();
    await harness.admin.apply({
      apiVersion: 'admissionregistration.k8s.io/v1',
      kind: 'ValidatingWebhookConfiguration',
      metadata: { name: 'down' },
      webhooks: [
        {
          name: 'down.test.longshore.dev',
          admissionReviewVersions: ['v1'],
          sideEffects: 'None',
          clientConfig: { url: `https://127.0.0.1:${west.proxy.port}` },
          namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': east.namespace } },
          rules: [{ apiGroups: [''], apiVersions: ['v1'], operations: ['*'], resources: ['configmaps'] }],
        },
      ],
    });
    await Promise.all([east.put('a'), app.startWatcher(), app.startPool()]);
    await expect.poll(async () => (await east.failing())[0]?.count).toBeGreaterThan(5);
    expect((await east.failing())[0]!.message).toContain('failed calling webhook');
    expect(await app.metric('longshore_breaker_trips_total')).toBe(0);
  });

  test('a client keeps to its rate and its number in flight, a probe passes both, and a new config ends a watch', async (context) => {
    const { expect } = context;
    const { east, config } = await twoMembers(harness, context);
    const { client } = east.member;
    const list = (signal?: AbortSignal) =>
      client.request({ method: 'GET', type: ConfigMap, namespace: east.namespace, signal });
    await client.update({ limits: { rate: 50, burst: 5, inFlight: 2 } });
    const startedAt = performance.now();
    await Promise.all(names(30).map(() => list()));
    expect(performance.now() - startedAt).toBeGreaterThan(490);
    // One more connection carries the pings.
    expect(east.proxy.accepted).toBeLessThanOrEqual(3);

    await client.update({ limits: { rate: 0.001, burst: 1, inFlight: 1 } });
    const abort = new AbortController();
    const waiting = Promise.all([list(abort.signal), list(abort.signal)]);
    await client.probe();
    abort.abort(new Error('still waiting'));
    await expect(waiting).rejects.toThrow('still waiting');

    await client.update({ limits: {} });
    const watch = client.watch(
      { type: ConfigMap, namespace: east.namespace },
      '',
      () => void client.update({ config }),
    );
    expect(await watch[Symbol.asyncIterator]().next()).toMatchObject({ done: true });

    const stranger = await createClient({ ...config, login: { type: 'token', token: 'revoked' } });
    await expect(stranger.probe()).rejects.toMatchObject({ status: 401 });
    await stranger.close();
  });
});

/** What `status`, `doctor` and the metrics say of an installation, until the test ends. */
function observers(app: Installation, context: TestContext) {
  const [data, report] = [new FleetData(app.runtime), new BacklogReader(app.runtime)];
  context.onTestFinished(async () => {
    report.close();
    await Promise.all([data.close(), app.stop()]);
  });
  return {
    data,
    status: async () => (await describeClusters(data, app.runtime.fleet.registrations())).items[0]!,
    metric: (name: string, labels?: Record<string, string>) =>
      report.read().then(() => app.metric(name, labels)),
    doctor: async () =>
      (await examineRedis(app.runtime.redis, AbortSignal.timeout(30_000))).findings.filter(
        ({ check }) => check === 'processes',
      ),
  };
}

const only = (app: Installation, name: string, version = 'test') => ({
  controllers: app.runtime.controllers
    .filter(({ controller }) => controller.name === name)
    .map((loaded) => ({ ...loaded, version })),
});

describe.concurrent('runs that never settle', () => {
  test('do not hold the places of other namespaces, and show by key', async (context) => {
    const { expect } = context;
    const release = gate();
    const stuck = Array.from({ length: 5 }, (_, i) => `stuck-${i}`);
    const reconcile = (site, ctx) =>
      stuck.includes(site.metadata.namespace) ? release.opened : publish(site, ctx);
    const patient = defineController({
      name: 'patient',
      for: Site,
      standardStatus: false,
      timeout: 3_600_000,
      reconcile: ({ metadata }) => (metadata.name === 'long' ? release.opened : undefined),
    });
    const options = { reconcile, concurrency: 1, standardStatus: false };
    const { app, put, text, runsOf } = await sitesIn(harness, options, {
      extraNamespaces: stuck,
      others: [patient],
    });
    const { data, status, metric } = observers(app, context);
    const { home } = app.runtime.fleet;
    const fleet = new SimpleFleet(home, [
      app.runtime.fleet.members()[0],
      memberOf({ ...home, name: 'idle', namespaces: [] }),
    ]);
    await Promise.all(stuck.flatMap((into) => names(8).map((name) => put(name, '', into))));
    await put('long', 'written');
    await Promise.all([app.startWatcher({}, { fleet }), app.startPool({}, { fleet })]);
    await expect.poll(() => text('long')).toBe('written');
    await expect
      .poll(() => app.metric('longshore_reconciles_total', { result: 'interrupted' }))
      .toBeGreaterThan(0);

    await data.requireCluster(fleet.members()[0]).requeueAll('site');
    await expect.poll(() => runsOf('long')).toBe(2);
    await put('late', 'first');
    await expect.poll(() => text('late')).toBe('first');
    await expect.poll(status).toMatchObject({ health: 'degraded', problem: expect.stringMatching(/stuck/) });
    const cluster = await status();
    const [oldest] = cluster.stuck!.runs;
    const key = `${oldest.namespace}/${oldest.name}`;
    expect(key).toMatch(/^stuck-\d\/site-\d$/);
    expect(renderCluster(cluster)).toMatch(new RegExp(`STUCK KEY.*\n${key} +site`));
    expect(await metric('longshore_stuck_run_seconds', { key })).toBeGreaterThan(15);
    expect(await metric('longshore_stuck_runs', { controller: 'site' })).toBeGreaterThan(0);
    expect(cluster.lanes).toMatchObject([
      { controller: 'site' },
      { controller: 'patient', counts: { running: 1 } },
    ]);
    expect(cluster.lanes![0].counts.running).toBeLessThanOrEqual(3);
    await expect.poll(() => metric('longshore_stuck_runs', { controller: 'site' })).toBeGreaterThan(1);
    expect(await metric('longshore_stuck_runs', { controller: 'patient' })).toBe(0);

    release.open();
    await expect
      .poll(status)
      .toMatchObject({ health: 'healthy', stuck: { total: 0 }, counts: { due: 0, running: 0 } });
  });
});

describe.concurrent('a drain', () => {
  test('runs the resync that its version causes, and counts one that it cannot wait for', async (context) => {
    const { expect } = context;
    const { app, put, runs } = await sitesIn(harness, { standardStatus: false, reconcile() {} });
    context.onTestFinished(() => app.stop());
    const drainAs = (version: string) =>
      drain({ ...app.runtime, ...only(app, 'site', version) }, { concurrency: 4 });
    await Promise.all(names(3).map((name) => put(name)));
    await app.startWatcher();
    await expect.poll(() => drainAs('1').then(() => runs.length)).toBeGreaterThanOrEqual(3);

    expect(await drainAs('2')).toEqual({ runs: 3, failed: 0, remaining: 0 });
    expect(await drainAs('2')).toEqual({ runs: 0, failed: 0, remaining: 0 });

    const standing = await app.startPool({}, only(app, 'site', '2'));
    await expect.poll(() => standing.unready()).toBeUndefined();
    expect(await drainAs('3')).toEqual({ runs: 0, failed: 0, remaining: 1 });
  });

  test('returns when no watcher can make its resync, and says why', async (context) => {
    const { expect } = context;
    const extra = defineController({ name: 'extra', for: Site, standardStatus: false, reconcile() {} });
    const { app } = await sitesIn(harness, {}, { others: [extra] });
    context.onTestFinished(() => app.stop());
    const watcher = await app.startWatcher({}, only(app, 'site'));
    await expect.poll(() => watcher.unready()).toBeUndefined();
    expect(await drain({ ...app.runtime, ...only(app, 'extra') }, { concurrency: 1 })).toEqual({
      runs: 0,
      failed: 0,
      remaining: 1,
    });
    expect(app.logs).toContainEqual(
      expect.objectContaining({
        level: 'warn',
        msg: expect.stringContaining('No watcher has the controller extra'),
      }),
    );
  });
});

describe.concurrent('pools with different functions', () => {
  test('show a function that no watcher has until one has it, and keys that no worker takes', async (context) => {
    const { expect } = context;
    const extra = defineController({ name: 'extra', for: Site, standardStatus: false, reconcile() {} });
    const { app, put, namespace } = await sitesIn(harness, {}, { others: [extra] });
    const { status, metric, doctor } = observers(app, context);
    const problem = expect.stringContaining('No watcher has the controller extra');
    await Promise.all([
      app.startWatcher({}, only(app, 'site')),
      app.startPool({}, only(app, 'extra', 'newer')),
    ]);
    await expect.poll(status).toMatchObject({ health: 'degraded', problem });
    expect(app.logs).toContainEqual(expect.objectContaining({ level: 'warn', msg: problem }));
    await expect.poll(doctor).toMatchObject([{ status: 'error', message: problem }]);
    await expect.poll(() => metric('longshore_worker_mismatches')).toBe(1);

    await Promise.all([app.startWatcher(), put('a')]);
    await expect.poll(status).toMatchObject({ health: 'healthy', lanes: [{ counts: { queued: 1 } }, {}] });
    await expect
      .poll(doctor)
      .toMatchObject([{ status: 'warning', message: expect.stringMatching(/settings of extra$/) }]);
    await expect.poll(() => metric('longshore_worker_mismatches')).toBe(0);

    const keys = `${app.name}:{${encodeURIComponent(app.runtime.fleet.members()[0].id)}}:lane:site:keys`;
    await inRedis(harness, async (redis) => {
      const state = await redis.hget(keys, `${namespace}/a`);
      await redis.hset(
        keys,
        `${namespace}/a`,
        state!.replace(/\d+/, (since) => String(Number(since) - 360_000)),
      );
    });
    await expect.poll(status).toMatchObject({
      health: 'degraded',
      problem: expect.stringContaining('No worker has the controller site'),
    });
  });

  test("enqueue each other's keys where those are enabled, for as long as a watcher has them", async (context) => {
    const { expect } = context;
    const called: string[] = [];
    const follower = defineController({
      name: 'follower',
      watches: [{ kind: Site, map: () => [] }],
      reconcile: ({ name }) => void called.push(name),
    });
    const reconcile = ({ metadata, spec }, ctx) => ctx.enqueue(spec.text, metadata);
    const { app, east, west } = await twoMembers(harness, context, { reconcile, standardStatus: false }, [
      follower,
    ]);
    west.change({ runs: (name) => name !== 'follower' });
    // A worker's fleet knows only whether its own controllers are enabled.
    const members = [east, west].map(({ member }) => ({ ...member, runs: (name) => name === 'site' }));
    await app.startPool(
      {},
      { ...only(app, 'site'), fleet: new SimpleFleet(app.runtime.fleet.home, members) },
    );
    await app.startPool({}, only(app, 'follower'));
    await Promise.all([east.put('a', 'follower'), east.put('typo', 'folower'), west.put('b', 'follower')]);
    const watcher = await app.startWatcher();

    await expect.poll(() => called).toContain('a');
    await expect.poll(async () => (await west.history('b')).runs).toMatchObject([{ result: 'success' }]);
    expect((await east.history('a')).runs).toMatchObject([{ result: 'success' }]);
    expect((await west.data.lanes.count(['follower'])).lanes).toMatchObject([{ due: 0 }]);
    const unknown = (name: string) =>
      expect.objectContaining({ message: expect.stringContaining(`Cannot enqueue for "${name}"`) });
    await expect.poll(east.failing).toEqual([unknown('folower')]);

    await app.startWatcher({}, only(app, 'site'));
    await watcher.stop();
    let count = 0;
    await expect
      .poll(() => east.put(`c-${count++}`, 'follower').then(east.failing), { interval: 500 })
      .toContainEqual(unknown('follower'));
  });
});
