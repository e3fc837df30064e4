import { createHmac } from 'node:crypto';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import { ConfigMap, defineController, Job, onRequest, onSchedule, Pod, Secret } from 'longshore';
import { afterAll, beforeAll, describe, test, type TestContext } from 'vitest';
import { memberOf, SimpleFleet } from '../../../worker/fleet/members.ts';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { loadFunctions } from '../../../worker/manager/loader.ts';
import { startService } from '../../../worker/manager/service.ts';
import { drain } from '../../../worker/pool/drain.ts';
import { planCluster } from '../../../worker/reconcile/plan.ts';
import { readHealth } from '../../../worker/store/health.ts';
import { runOnce } from '../../../worker/testing/run-once.ts';
import cronJob, { CronJob } from '../../examples/cron-job.ts';
import { writeExamples } from '../../support/doc-examples.ts';
import { dumpRedis } from '../../support/dump-redis.ts';
import { type Harness, type Installation, startHarness, SYSTEM_NAMESPACE } from '../../support/harness.ts';
import { dataIn } from '../../support/own-redis.ts';

let harness: Harness;
let redis: Redis;
let examples: Awaited<ReturnType<typeof writeExamples>>;
beforeAll(async () => {
  harness = await startHarness();
  redis = new Redis(harness.redis.url);
  examples = await writeExamples(new URL('../../../docs/controllers/triggers.md', import.meta.url));
});
afterAll(async () => {
  redis.disconnect();
  await Promise.all([harness.stop(), rm(examples.directory, { recursive: true })]);
});

const example = async (name: string): Promise<any> =>
  (await loadFunctions({ functions: [join(examples.directory, `${name}.ts`)] })).controllers[0].controller;
const loseRedis = ({ name }: Installation) =>
  redis.eval(
    `for _, key in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('DEL', key) end`,
    0,
    `${name}:*`,
  );
const dataOf = (app: Installation) => dataIn(redis, app.name, app.runtime.fleet.members()[0].id);

async function install(context: TestContext, controller: any) {
  const app = await harness.install([controller]);
  context.onTestFinished(() => app.stop());
  return app;
}

/** Two members, which are both the harness's cluster. */
function fleetOf(app: Installation) {
  const { home } = app.runtime.fleet;
  const members = ['east', 'west'].map((name) => memberOf({ ...home, name }));
  const fleet = new SimpleFleet(home, members);
  app.runtime.fleet = fleet;
  const change = (index: number, changes: object) => fleet.put({ ...members[index], ...changes });
  return { change, drop: (index: number) => fleet.drop(members[index].id) };
}

/** A job whose key is its time. */
function timed(name: string, schedule: string, more: object = {}) {
  const runs: { cluster: string; time: number; dryRun: boolean }[] = [];
  const controller = defineController({
    name,
    triggers: [onSchedule(schedule, { map: (time) => [{ name: `${time.getTime()}` }] })],
    reconcile: (key, ctx) =>
      void runs.push({ cluster: ctx.cluster.name, time: Number(key.name), dryRun: ctx.dryRun }),
    ...more,
  });
  const times = (where?: string) =>
    runs.flatMap(({ cluster, time }) => ((where ?? cluster) === cluster ? time : []));
  return { controller, runs, times };
}

const RECORD = `${SYSTEM_NAMESPACE}/longshore-schedules`;

/** A controller's entries in the record, as `[key, text]`. */
async function entriesOf(controller: string) {
  const { data = {} } = (await harness.admin.get(ConfigMap, RECORD)) ?? {};
  return Object.entries<string>(data).filter(([key]) => key.startsWith(`${controller}.`));
}

const failuresOf = async (app: Installation, controller: string) =>
  (await dataOf(app).lanes.describe(controller)).failing;

describe.concurrent('a schedule', () => {
  test('fires each time once among several watchers and workers, and across a handover', async (context) => {
    const { expect } = context;
    const { controller, times } = timed('tick', '* * * * * *');
    const app = await install(context, controller);
    const [first] = await Promise.all([app.startWatcher(), app.startPool(), app.startPool()]);
    await expect.poll(() => times().length).toBeGreaterThan(1);
    await Promise.all([app.startWatcher(), app.startWatcher()]);
    await expect.poll(() => times().length).toBeGreaterThan(4);
    await first.stop();
    const handedOverAt = Date.now();
    await expect.poll(() => Math.max(...times())).toBeGreaterThan(handedOverAt + 1000);
    expect(times()).toEqual([...new Set(times())]);
    const [time] = times();
    expect((await dataOf(app).history.ofKey('tick', `/${time}`)).runs).toMatchObject([
      { trigger: `schedule "* * * * * *" at ${new Date(time).toISOString()}` },
    ]);
  });

  test('makes up what a loss of Redis took, wakes a pool at zero, and repeats nothing finished', async (context) => {
    const { expect } = context;
    let runs = 0;
    const controller = defineController({
      name: 'yearly',
      triggers: [onSchedule('@yearly')],
      writes: [ConfigMap],
      async reconcile({ name }, ctx) {
        // The write and the Event leave behind what would make a resync or a relist run another controller's key.
        const metadata = { name, namespace: 'default' };
        const regarding = await ctx.apply(ConfigMap.of({ metadata, data: { runs: `${++runs}` } }));
        ctx.event({ reason: 'Ran', message: name, regarding });
      },
    });
    const app = await install(context, controller);
    const backlog = new BacklogReader(app.runtime);
    context.onTestFinished(() => backlog.close());
    const recorded = async () => (await entriesOf('yearly'))[0]?.[1].split('=').at(-1);
    const resyncs = () => app.metric('longshore_resyncs_total');

    // A new schedule only notes when it began. That is then moved back, as if nothing had run for years.
    const watcher = await app.startWatcher();
    await expect.poll(recorded).toBeDefined();
    await app.settled();
    await watcher.stop();
    const [[key, entry]] = await entriesOf('yearly');
    const longAgo = '2020-06-01T00:00:00.000Z';
    await harness.admin.patch(ConfigMap, RECORD, { data: { [key]: entry.replace(/[^=]+$/, longAgo) } });
    await loseRedis(app);
    await app.startWatcher({ resyncPeriod: 1000 });
    await expect.poll(async () => (await backlog.read()).due).toBe(1);

    await loseRedis(app);
    await expect.poll(async () => (await backlog.read()).due).toBe(1);
    expect(await recorded()).toBe(longAgo);
    await expect.poll(async () => (await drain(app.runtime, { concurrency: 1 }), runs)).toBe(1);
    await expect.poll(recorded).toBe(`${new Date().getUTCFullYear()}-01-01T00:00:00.000Z`);

    await app.startPool({}, { controllers: [{ controller, version: 'new' }] });
    for (const losesRedis of [false, true]) {
      if (losesRedis) await loseRedis(app);
      const before = await resyncs();
      await expect.poll(resyncs).toBeGreaterThan(before + 1);
      await app.settled();
      expect(runs).toBe(1);
    }
  });

  test('fires in each cluster, makes up one time of a pause and none of a disabled controller', async (context) => {
    const { expect } = context;
    const { controller, runs, times } = timed('modes', '@every 1s');
    const app = await install(context, controller);
    const { change } = fleetOf(app);
    await Promise.all([app.startWatcher(), app.startPool()]);
    await expect.poll(() => times('east').length * times('west').length).toBeGreaterThan(0);
    for (const away of [{ mode: 'paused' }, { runs: () => false }]) {
      change(0, away);
      const from = Date.now();
      await expect.poll(() => Math.max(...times('west'))).toBeGreaterThan(from + 3000);
      const until = Date.now();
      change(0, { mode: 'observe' });
      await expect.poll(() => Math.max(...times('east'))).toBeGreaterThan(until);
      const madeUp = times('east').filter((time) => time > from + 1000 && time <= until);
      expect(madeUp.length).toBeLessThanOrEqual('mode' in away ? 1 : 0);
      expect(runs.findLast(({ cluster }) => cluster === 'east')?.dryRun).toBe(true);
    }
  });

  test('shows a map or a record that fails as a failing key, which never runs and holds no secret', async (context) => {
    const { expect } = context;
    const metadata = { name: 'schedule', namespace: 'default' };
    await harness.admin.apply(Secret.of({ metadata, stringData: { token: 'not-for-the-status' } }));
    let isBroken = true;
    async function map(time: Date, mirror: any) {
      const { data } = await mirror.get(Secret, metadata);
      if (isBroken) throw new Error(`bad token ${atob(data.token)}`);
      return [{ name: `${time.getTime()}` }];
    }
    const more = { triggers: [onSchedule('@every 1s', { map })], readsLive: [Secret] };
    const { controller, times } = timed('alone', '@every 1s', more);
    const app = await install(context, controller);
    const backlog = new BacklogReader(app.runtime);
    context.onTestFinished(() => backlog.close());
    const messages = async () => (await failuresOf(app, 'alone')).map(({ message }) => message);
    const [watcher] = await Promise.all([
      app.startWatcher({ systemNamespace: 'default' } as any),
      app.startPool(),
    ]);
    const both = /^cannot read the record.*forbidden.*; cannot fire.*bad token \*\*\*$/;
    await expect.poll(messages).toEqual([expect.stringMatching(both)]);
    await backlog.read();
    expect(await app.metric('longshore_failing_keys')).toBe(1);
    const [{ key }] = await failuresOf(app, 'alone');
    await dataOf(app).workqueue.enqueueFailing('alone', 'requeue');
    await dataOf(app).workqueue.enqueue({ controller: 'alone', keys: [[key, 'requeue']], list: 'fresh' });

    isBroken = false;
    await expect.poll(() => times().length).toBeGreaterThan(1);
    expect(times()).not.toContain(NaN);
    expect(await messages()).toEqual([expect.not.stringContaining('cannot fire')]);
    expect(app.logs.filter(({ level }) => level === 'error').map(({ msg }) => msg)).toEqual([
      expect.stringMatching(/^cannot read the record.*forbidden/),
      expect.stringMatching(/^cannot fire.*bad token \*\*\*$/),
    ]);

    // A version without schedules ends the failure, and one that has them again makes up no time.
    await watcher.stop();
    const triggers = [onRequest('none', { secret: { env: 'NONE' }, map: () => [] })];
    const without = { controller: { ...controller, triggers }, version: 'without' };
    const next = await app.startWatcher({}, { controllers: [without] });
    await expect.poll(messages).toEqual([]);
    const removedAt = Date.now();
    await expect.poll(Date.now).toBeGreaterThan(removedAt + 1000);
    await next.stop();
    const backAt = Date.now();
    await app.startWatcher();
    await expect.poll(() => Math.max(...times())).toBeGreaterThan(backAt);
    expect(times().filter((time) => time > removedAt && time < backAt)).toEqual([]);
  });

  test('keeps one ConfigMap, without the entries of clusters and controllers that have gone', async (context) => {
    const { expect } = context;
    const app = await install(context, timed('tidy', '@yearly').controller);
    const fleet = fleetOf(app);
    const name = ['longshore-schedules'];
    const rules = app.rbac.flatMap(({ rules = [] }) => rules);
    expect(rules.filter(({ resources }) => resources.includes('configmaps'))).toMatchObject([
      { resourceNames: name },
    ]);
    await app.startWatcher();
    await expect.poll(() => entriesOf('tidy')).toHaveLength(2);
    const data = { 'gone.1': 'until=2020-01-01T00:00:00.000Z', 'other.1': 'until=2999-01-01T00:00:00.000Z' };
    await harness.admin.patch(ConfigMap, RECORD, { data });
    fleet.change(0, { runs: () => false });
    await expect.poll(() => entriesOf('tidy')).toHaveLength(1);
    fleet.drop(1);
    await expect.poll(() => entriesOf('tidy')).toEqual([]);
    expect([await entriesOf('gone'), await entriesOf('other')]).toEqual([[], [expect.anything()]]);
  });

  test('is not run again by a relist that ends while it runs', async (context) => {
    const { expect } = context;
    let runs = 0;
    let finish = () => {};
    const controller = defineController({
      name: 'slow',
      triggers: [onSchedule('@yearly')],
      reads: [ConfigMap],
      async reconcile() {
        if (++runs === 1) await new Promise<void>((resolve) => (finish = resolve));
      },
    });
    const app = await install(context, controller);
    const backlog = new BacklogReader(app.runtime);
    context.onTestFinished(() => backlog.close());
    const { watcher } = await app.start();
    await dataOf(app).workqueue.enqueue({ controller: 'slow', keys: [['/slow', 'requeue']], list: 'fresh' });
    await expect.poll(() => runs).toBe(1);
    await watcher.stop();
    // Its period has passed, so it begins with a relist.
    const relister = await app.startWatcher({ resyncPeriod: 1 });
    await expect.poll(() => app.metric('longshore_relists_total', { cause: 'periodic' })).toBeGreaterThan(0);
    await expect
      .poll(async () => (await readHealth(backlog.store.clusters[0])).streams)
      .toMatchObject([{ busy: false }]);
    await relister.stop();
    await app.startWatcher();
    finish();
    await app.settled();
    expect(runs).toBe(1);
  });

  test('of a spec starts Jobs that the API server accepts, in the CronJob example', async (context) => {
    const app = await install(context, cronJob);
    const template = { spec: { restartPolicy: 'Never', containers: [{ name: 'main', image: 'backup' }] } };
    const spec = { schedule: '@every 1s', jobTemplate: { spec: { template } } };
    await harness.admin.apply(CronJob.of({ metadata: { name: 'backup', namespace: 'default' }, spec }));
    await Promise.all([app.startWatcher(), app.startPool()]);
    await context.expect.poll(async () => (await harness.admin.list(Job)).length).toBeGreaterThan(1);
    context.expect(app.logs.filter(({ level }) => level === 'error')).toEqual([]);
  });

  test("the manual's jobs run, and a plan shows the next time", async (context) => {
    const { expect } = context;
    const pods = ['Failed', 'Running'].map((phase) =>
      Pod.of({ metadata: { name: phase }, status: { phase } }),
    );
    const { writes } = await runOnce(await example('janitor'), undefined, { objects: pods });
    expect(writes).toMatchObject([{ action: 'delete', object: { metadata: { name: 'Failed' } } }]);

    const snapshot = await example('snapshot');
    const { fleet, log } = (await install(context, snapshot)).runtime;
    const plan = await planCluster(
      { controllers: [snapshot], cluster: fleet.members()[0], fleet, log },
      true,
    );
    const name = expect.stringMatching(/^settings-\d{4}-/);
    expect(plan).toMatchObject({
      changes: [{ action: 'create', after: { metadata: { name } } }],
      failures: [],
    });
  });
});

describe.concurrent('a request', () => {
  // GitHub's own example of a signature.
  const SECRET = "It's a Secret to Everybody";
  const HELLO = 'sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17';
  const sign = (body: string, secret = SECRET) =>
    `sha256=${createHmac('sha256', secret).update(body).digest('hex')}`;
  const post = (url: string, body: string, headers: object = { 'x-hub-signature-256': sign(body) }) =>
    fetch(url, { method: 'POST', body, headers: { ...headers } });

  test("to `longshore serve` runs the objects that the manual's example looks up", async (context) => {
    const { expect } = context;
    const controller = await example('site');
    const app = await install(context, controller);
    const env = { GITHUB_WEBHOOK_SECRET: SECRET, LONGSHORE_TRIGGER_LISTEN: '127.0.0.1:0' };
    const gateway = app.spawn(['serve', '--functions', join(examples.directory, 'site.ts')], env);
    for (const name of ['shop', 'blog']) {
      const metadata = { name, namespace: 'default' };
      await harness.admin.apply(controller.for.of({ metadata, spec: { repository: `acme/${name}` } }));
    }
    await gateway.ready();
    const { url } = gateway.logs.find(({ msg }) => msg === 'Serving triggers') as any;
    const push = (body: string) =>
      post(`${url}/triggers/site/github`, body, {
        'x-github-event': 'push',
        'x-hub-signature-256': sign(body),
      });
    const body = JSON.stringify({ repository: { full_name: 'acme/shop' } });
    expect((await push(body)).status).toBe(503);

    await app.start();
    const accepted = await push(body);
    expect([accepted.status, await accepted.json()]).toEqual([202, { keys: 1 }]);
    await expect
      .poll(async () => (await dataOf(app).history.ofKey('site', 'default/shop')).runs[0]?.trigger)
      .toBe('request to the trigger github');
    for (const wrong of ['{', '{}']) expect((await push(wrong)).status).toBe(400);
    for (const path of ['/api/v1/clusters', '/metrics', '/'])
      expect((await fetch(url + path)).status).toBe(404);
    expect((await gateway.fetch('/triggers/site/github', { method: 'POST', body })).ok).toBe(false);
    expect(JSON.stringify(gateway.logs) + (await dumpRedis(harness.redis.url, app.name))).not.toContain(
      SECRET,
    );
    expect(await gateway.stop()).toBe(0);
  });

  test('is refused unless it is signed, bounded and stored, and chooses its cluster', async (context) => {
    const { expect } = context;
    const file = join(examples.directory, 'secret');
    const runs: string[] = [];
    function map({ body }: any, mirror: any) {
      if (body === 'hang') return new Promise<never>(() => {});
      if (body === 'live') return mirror.get(Secret, { namespace: 'default', name: 'any' });
      return body && mirror.cluster.name === 'west' ? [{ name: body }] : [];
    }
    const signature = { header: 'X-Signature', algorithm: 'sha512', encoding: 'base64' } as const;
    const controller = defineController({
      name: 'hook',
      triggers: [
        onRequest('plain', { secret: { file }, maxBytes: 20, map }),
        onRequest('other', { secret: { file }, signature, map }),
      ],
      readsLive: [Secret],
      reconcile: ({ name }, ctx) => void runs.push(`${ctx.cluster.name} ${name}`),
    });
    const app = await install(context, controller);
    fleetOf(app);
    const loopback = { host: '127.0.0.1', port: 0 };
    const service = await startService(app.runtime, loopback, () => [], undefined, {
      triggerListen: loopback,
    });
    context.onTestFinished(() => service.stop());
    const url = `${service.triggersUrl}/triggers/hook/plain`;
    const status = async (body: string, headers?: object) => (await post(url, body, headers)).status;
    const signedAs = (text: string) => ({ 'x-hub-signature-256': text });

    expect(await status('a', signedAs(sign('a', '')))).toBe(503);
    await writeFile(file, '\n');
    expect(await status('a', signedAs(sign('a', '')))).toBe(503);
    await writeFile(file, `${SECRET}\r\n`);
    // No watcher has begun the cluster, so Redis would drop the key.
    expect(await status('a')).toBe(503);

    const hanging = status('hang');
    await app.start();
    for (const wrong of [{}, ...['', 'sha256=', HELLO, sign('a', 'other'), `${sign('a')}0`].map(signedAs)])
      expect(await status('a', wrong)).toBe(401);
    expect([await status('a'.repeat(21)), await status('live'), (await fetch(url)).status]).toEqual([
      413, 500, 405,
    ]);
    expect(await status('Hello, World!', signedAs(HELLO))).toBe(202);
    const headers = { 'x-signature': createHmac('sha512', SECRET).update('b').digest('base64') };
    expect((await post(url.replace('plain', 'other'), 'b', headers)).status).toBe(202);
    await expect.poll(() => runs.toSorted()).toEqual(['west Hello, World!', 'west b']);
    expect(await hanging).toBe(500);

    const burst = async () => Promise.all(Array.from({ length: 50 }, () => status('')));
    await expect.poll(burst, { interval: 1 }).toContain(429);
  });
});
