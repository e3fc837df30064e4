import { Queue } from 'bullmq';
import { Redis } from 'ioredis';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { BacklogReader } from '../../../worker/gateway/backlog.ts';
import { Metrics } from '../../../worker/model/metrics.ts';
import { drain } from '../../../worker/pool/drain.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { aborted, gate, publish, Site, sitesIn } from '../../support/sites.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

const names = (prefix: string, count: number) => Array.from({ length: count }, (_, i) => `${prefix}-${i}`);
const quiet = { standardStatus: false, reconcile() {} };

async function lane(app) {
  const report = new BacklogReader(app.runtime);
  return report
    .read()
    .then(({ controllers }) => controllers[0]!)
    .finally(() => report.close());
}

test('1,000 changes to 100 objects wait as 100 keys and one job, and converge when a worker returns', async () => {
  const { app, put, runs, namespace } = await sitesIn(harness, quiet);
  await (await app.start()).pool.stop();
  await Promise.all(
    names('site', 100).map(async (name) => {
      await put(name);
      for (let i = 1; i < 10; i++)
        await harness.admin.patch(Site, `${namespace}/${name}`, { spec: { text: `${i}` } });
    }),
  );
  await expect.poll(() => app.metric('longshore_watch_events_total', { kind: 'Site' })).toBe(1000);
  const connection = new Redis(harness.redis.url);
  const queue = new Queue('{site}', { connection, prefix: `${app.name}:queue` });
  // If the first ticket was lost with the worker, a sweep sends the next.
  await expect.poll(() => queue.count()).toBe(1);
  connection.disconnect();
  expect(await lane(app)).toMatchObject({ due: 100 });

  await app.startPool();
  await app.settled();
  expect(runs.map(({ text }) => text)).toEqual(Array(100).fill('9'));
});

test('a fresh change passes a resync backlog and another namespace’s flood, and neither starves', async () => {
  const { app, put, runs } = await sitesIn(
    harness,
    { ...quiet, concurrency: 1 },
    { extraNamespaces: ['flooded'] },
  );
  await Promise.all(names('old', 200).map((name) => put(name)));
  await app.startWatcher();
  await expect.poll(() => lane(app)).toMatchObject({ due: 200, queued: 200 });
  await Promise.all(names('flood', 400).map((name) => put(name, '', 'flooded')));
  await put('old-99', 'fresh');
  await expect.poll(() => app.metric('longshore_watch_events_total', { kind: 'Site' })).toBe(401);

  await app.startPool();
  await app.settled();
  const order = runs.map(({ name }) => name);
  expect(order).toHaveLength(600);
  expect(order.indexOf('old-99')).toBeLessThan(30);
  const duringFlood = order.slice(
    0,
    order.findLastIndex((name) => name.startsWith('flood')),
  );
  const backlogServed = duringFlood.filter((name) => name.startsWith('old')).length;
  expect(backlogServed).toBeGreaterThan(50);
  expect(backlogServed).toBeLessThan(200);
});

test('a namespace whose runs hang fills its own slots and no others', async () => {
  const release = gate();
  const reconcile = ({ metadata }) => (metadata.namespace === 'stuck' ? release.opened : undefined);
  const options = { ...quiet, reconcile, concurrency: 2 };
  const { app, put, runs, namespace } = await sitesIn(harness, options, { extraNamespaces: ['stuck'] });
  const runsIn = (wanted: string) => runs.filter((run) => run.namespace === wanted).length;
  await app.start();
  await Promise.all(names('hang', 40).map((name) => put(name, '', 'stuck')));
  await expect.poll(() => runsIn('stuck')).toBe(2);
  await Promise.all(names('fine', 40).map((name) => put(name)));
  await expect.poll(() => runsIn(namespace)).toBe(40);
  expect(runsIn('stuck')).toBe(2);
  release.open();
  await app.settled();
  expect(runsIn('stuck')).toBe(40);
});

test('a slow key holds up none of the keys that were dequeued with it', async () => {
  const release = gate();
  const reconcile = ({ metadata }) => (metadata.name === 'a-slow' ? release.opened : undefined);
  const { app, put, runs } = await sitesIn(harness, { ...quiet, reconcile });
  await Promise.all(['a-slow', ...names('quick', 40)].map((name) => put(name)));
  await Promise.all([app.startWatcher(), app.startPool()]);
  await expect.poll(() => runs).toHaveLength(41);
  await expect.poll(() => lane(app)).toMatchObject({ due: 0, running: 1 });
  release.open();
});

test('single changes go to all workers in turn, and a requeueAfter of null asks for no more', async () => {
  const { app, put, runs } = await sitesIn(harness, { ...quiet, reconcile: () => ({ requeueAfter: null }) });
  const metrics = new Metrics();
  await app.startPool({}, { metrics });
  await app.start();
  const counts = () =>
    Promise.all([metrics, app.metrics].map(async ({ reconciles }) => (await reconciles.get()).values.length));
  let count = 0;
  await expect.poll(() => put(`site-${count++}`).then(counts)).toEqual([1, 1]);
  await expect.poll(() => runs).toHaveLength(count);
  await app.settled();
  expect(runs).toHaveLength(count);
});

test('a worker with more keys than slots brings in the others', async () => {
  const release = gate();
  const { app, put, runs } = await sitesIn(harness, {
    ...quiet,
    concurrency: 2,
    reconcile: () => release.opened,
  });
  await Promise.all([app.startPool(), app.startPool()]);
  await app.start();
  await Promise.all(names('site', 9).map((name) => put(name)));
  await expect.poll(() => runs).toHaveLength(6);
  release.open();
  await app.settled();
  expect(runs).toHaveLength(9);
});

test('a stopping worker finishes a short run and hands a long one to another', async () => {
  const finish = gate();
  let stopping = false;
  async function reconcile(site, ctx) {
    if (!stopping) await (site.metadata.name === 'short' ? finish.opened : aborted(ctx.signal));
    return publish(site, ctx);
  }
  const { app, put, text, runs } = await sitesIn(harness, { reconcile });
  const { pool } = await app.start();
  await Promise.all([put('short', 'done'), put('long', 'done')]);
  await expect.poll(() => runs).toHaveLength(2);
  stopping = true;
  const stopped = pool.stop();
  finish.open();
  await stopped;
  expect([await text('short'), await text('long')]).toEqual(['done', undefined]);
  expect(await lane(app)).toMatchObject({ running: 0, failing: 0 });
  await app.startPool();
  await expect.poll(() => text('long')).toBe('done');
});

test('a drain runs what is due, leaves what is not, and abandons nothing at its deadline', async () => {
  async function reconcile({ spec }, ctx) {
    if (spec.text === 'endless') await aborted(ctx.signal);
    if (spec.text === 'later') return { requeueAfter: 3_600_000 };
  }
  const { app, put } = await sitesIn(harness, { ...quiet, reconcile });
  await Promise.all([put('later', 'later'), ...names('now', 20).map((name) => put(name))]);
  await app.startWatcher();
  await expect.poll(() => lane(app)).toMatchObject({ due: 21 });
  expect(await drain(app.runtime, { concurrency: 4 })).toEqual({ runs: 21, failed: 0, remaining: 0 });
  expect(await lane(app)).toMatchObject({ due: 0, delayed: 1, running: 0 });

  await put('endless', 'endless');
  await expect.poll(() => lane(app)).toMatchObject({ due: 1 });
  expect(await drain(app.runtime, { concurrency: 4, deadline: 3000 })).toMatchObject({ remaining: 1 });
  expect(await lane(app)).toMatchObject({ due: 1, running: 0, failing: 0 });
});

test('a delay that ends counts as due work while no process runs', async () => {
  const { app, put, runs } = await sitesIn(harness, { ...quiet, reconcile: () => ({ requeueAfter: 2000 }) });
  await put('a');
  await Promise.all([app.startWatcher(), app.startPool()]).then(async (roles) => {
    await expect.poll(() => runs).not.toEqual([]);
    await Promise.all(roles.map((role) => role.stop()));
  });
  await expect.poll(() => lane(app)).toMatchObject({ due: 1 });
  expect(await app.metric('longshore_due_work')).toBe(1);
});
