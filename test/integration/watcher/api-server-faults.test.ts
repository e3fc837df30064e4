import { readFile } from 'node:fs/promises';
import { createServer, type ServerResponse } from 'node:http';
import { request } from 'node:https';
import { pipeline } from 'node:stream';
import { ConfigMap, generationChanged } from 'longshore';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { SimpleFleet } from '../../../worker/fleet/members.ts';
import { type Harness, startHarness } from '../../support/harness.ts';
import { listen, testClient } from '../../support/kube-harness.ts';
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

describe('behind a balancer', () => {
  type Fault = (response: ServerResponse, isWatch: boolean) => unknown;

  /** Starts a watcher of one Site. A fault answers a request in the API server's place, unless it returns false. */
  async function start() {
    const sites = await sitesIn(harness);
    const { app } = sites;
    const { server, caFile, adminToken } = harness.plane;
    const ca = await readFile(caFile);
    let fault: Fault | undefined;
    const balancer = createServer((incoming, response) => {
      const url = incoming.url!;
      if (url.includes('/sites?') && fault?.(response, url.includes('watch=true'))) return;
      const headers = { accept: incoming.headers.accept!, authorization: `Bearer ${adminToken}` };
      const upstream = request(server + url, { ca, headers }, (answer) => {
        response.writeHead(answer.statusCode!, answer.headers).flushHeaders();
        pipeline(answer, response, () => {});
      });
      upstream.on('error', () => response.destroy()).end();
    });
    const cluster = { server: `http://127.0.0.1:${await listen(balancer)}` };
    onTestFinished(() => balancer.closeAllConnections());
    const { client } = await testClient(harness.plane, { cluster });
    await sites.put('listed');
    await app.startWatcher({}, { fleet: new SimpleFleet({ ...app.runtime.fleet.home, client }) });
    await app.startPool();
    await app.settled();
    /** Cuts the watches, and has `next` meet the requests for Sites. */
    function fail(next: Fault) {
      fault = next;
      balancer.closeAllConnections();
    }
    const hasLogged = (text: string) => app.logs.some(({ msg }) => msg.includes(text));
    const relists = (cause: string) => app.metric('longshore_relists_total', { kind: 'Site', cause });
    return { ...sites, fail, hasLogged, relists };
  }

  test('a replay that cannot be read after a 502 leads to a list', async () => {
    const { put, text, fail, hasLogged, relists } = await start();
    await put('watched', 'seen');
    await expect.poll(() => text('watched')).toBe('seen');
    fail((response, isWatch) =>
      hasLogged('502') ? isWatch && response.end('no event\n') : response.writeHead(502).end(),
    );
    await expect.poll(() => relists('outage')).toBe(1);
  });

  test('an outage dates from the end of the watch, and a listed object rules out no restore', async () => {
    const { app, fail, hasLogged, relists } = await start();
    // After this list the stream has watched no change.
    let expiries = 1;
    fail((response, isWatch) => isWatch && expiries-- > 0 && response.writeHead(410).end());
    await expect.poll(() => relists('expired')).toBe(1);
    await app.settled();
    const until = performance.now() + 2500;
    fail((response) =>
      performance.now() < until
        ? response.end('no list')
        : !hasLogged('503') && response.writeHead(503).end(),
    );
    await expect.poll(() => relists('outage')).toBe(1);
  });

  test('a list from whose version no watch can start is reported', async () => {
    const { fail, hasLogged } = await start();
    const object = { kind: 'Status', code: 410, reason: 'Expired', message: 'too old resource version' };
    fail((response, isWatch) => isWatch && response.end(`${JSON.stringify({ type: 'ERROR', object })}\n`));
    await expect.poll(() => hasLogged('too old resource version (following sites')).toBe(true);
  });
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
