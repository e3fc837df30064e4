import { ConfigMap, generationChanged } from 'longshore';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { type Harness, startHarness } from '../../support/harness.ts';
import { startProxiedWatcher } from '../../support/proxied-watcher.ts';
import { gate, publish, Site, sitesIn } from '../../support/sites.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

test('an expired checkpoint leads to a relist that runs only what differs', async () => {
  const held = gate();
  const reconcile = async (site, ctx) => {
    if (site.metadata.name === 'fleeting') await held.opened;
    return publish(site, ctx);
  };
  const { app, put, text, condition, runsOf, namespace } = await sitesIn(harness, {
    reconcile,
    when: generationChanged,
  });
  await Promise.all([put('same'), put('changed'), put('orphaned', 'kept')]);
  const { watcher } = await app.start();
  await put('fleeting', 'unseen');
  await expect.poll(() => runsOf('fleeting')).toBe(1);
  await watcher.stop();
  // This child comes and goes while nobody watches, so it is in neither the mirror nor the list.
  held.open();
  await expect.poll(() => condition('fleeting')).toBeDefined();
  await harness.admin.delete(ConfigMap, `${namespace}/fleeting`);
  const runs = runsOf('same');
  await put('changed', 'new');
  await harness.admin.delete(ConfigMap, `${namespace}/orphaned`);
  await harness.plane.stopApiServer();
  await harness.plane.startApiServer();
  await app.startWatcher();

  await expect
    .poll(() => Promise.all(['changed', 'orphaned', 'fleeting'].map((name) => text(name))))
    .toEqual(['new', 'kept', 'unseen']);
  await app.settled();
  expect(await app.metric('longshore_relists_total', { cause: 'expired' })).toBeGreaterThan(0);
  expect(runsOf('same')).toBe(runs);
});

test('an etcd restored to an older revision begins a new epoch', async () => {
  const { app, put, text, runs, namespace } = await sitesIn(harness);
  await put('a', 'before');
  await app.start();
  const snapshot = await harness.plane.snapshot();
  await put('undone');
  for (let i = 0; i < 200; i++)
    await harness.admin.patch(Site, `${namespace}/a`, { spec: { text: `after ${i}` } });
  await expect.poll(() => text('a')).toBe('after 199');
  await app.settled();

  runs.length = 0;
  await harness.plane.restore(snapshot);
  await expect.poll(() => runs).toEqual([{ name: 'a', namespace, text: 'before' }]);
  await put('a', 'restored');
  await expect.poll(() => text('a')).toBe('restored');
  expect(await text('undone')).toBeUndefined();
});

test('watches resume after a brief outage, and after a long one if the server still has their last change', async () => {
  const { app, put, text } = await sitesIn(harness);
  const proxy = await startProxiedWatcher(harness, app);
  await app.startPool();
  await app.settled();
  async function outage(isOver: () => boolean, name: string) {
    proxy.refuse();
    await expect.poll(isOver, { interval: 5 }).toBe(true);
    proxy.resume();
    await put(name, 'resumed');
    await expect.poll(() => text(name)).toBe('resumed');
    await app.settled();
    expect(await app.metric('longshore_relists_total')).toBe(2);
  }

  // Both streams are empty, so they have no last change.
  const { accepted } = proxy;
  await outage(() => proxy.accepted > accepted, 'brief');
  const until = performance.now() + 3000;
  await outage(() => performance.now() > until, 'long');
});

test('a watcher whose connections go silent reconnects, and one that stays cut off yields its streams', async () => {
  const { app, put, text } = await sitesIn(harness);
  const proxy = await startProxiedWatcher(harness, app);
  await app.startPool();
  await app.settled();

  proxy.silenceOpen();
  await put('a', 'heard');
  await expect.poll(() => text('a')).toBe('heard');
  expect(await app.metric('longshore_relists_total')).toBe(2);

  proxy.refuse();
  await app.startWatcher();
  await put('a', 'heard by the other');
  await expect.poll(() => text('a')).toBe('heard by the other');
});
