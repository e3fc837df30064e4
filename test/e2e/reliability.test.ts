import { rename, writeFile } from 'node:fs/promises';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { connectCluster } from '../../infra/kube/connect.ts';
import { FixedFleet } from '../../worker/fleet/fixed-fleet.ts';
import { WorkReport } from '../../worker/gateway/work-report.ts';
import { type Harness, startHarness, SYSTEM_NAMESPACE } from '../support/harness.ts';
import { startProxiedWatcher } from '../support/proxied-watcher.ts';
import { gate, publish, sitesIn } from '../support/sites.ts';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterEach(() => harness.reset());
afterAll(() => harness.stop());

test('a watcher and a worker whose token is refused carry on once its file is replaced', async () => {
  const { admin, plane } = harness;
  const { app, put, text } = await sitesIn(harness);
  const [kubeconfig, tokenFile] = [`${app.kubeconfig}.rotating`, `${app.kubeconfig}.token`];
  await writeFile(tokenFile, 'revoked');
  await writeFile(
    kubeconfig,
    JSON.stringify({
      clusters: [{ name: 'a', cluster: { server: plane.server, 'certificate-authority': plane.caFile } }],
      users: [{ name: 'a', user: { tokenFile } }],
      contexts: [{ name: 'a', context: { cluster: 'a', user: 'a' } }],
      'current-context': 'a',
    }),
  );
  const client = await connectCluster({ kubeconfig });
  const runtime = { fleet: new FixedFleet({ ...app.runtime.fleet.home, client }) };
  const [watcher] = await Promise.all([app.startWatcher({}, runtime), app.startPool({}, runtime)]);
  await put('a', 'let in');
  await expect.poll(() => watcher.unready()).toMatch(/401|Unauthorized/);

  const path = `/api/v1/namespaces/${SYSTEM_NAMESPACE}/serviceaccounts/${app.name}/token`;
  await writeFile(`${tokenFile}.new`, (await admin.request('POST', path, { spec: {} })).status.token);
  await rename(`${tokenFile}.new`, tokenFile);
  await expect.poll(() => text('a')).toBe('let in');
  await app.stop();
  await client.close();
});

test('a key that hangs shows as failing and backs off, while the rest proceed', async () => {
  const hanging = gate();
  function reconcile(site, ctx) {
    if (site.spec.text !== 'hang') return publish(site, ctx);
    hanging.open();
    return new Promise(() => {});
  }
  const backoff = { initial: 3_600_000, max: 3_600_000 };
  const { app, put, text, condition, runsOf } = await sitesIn(harness, { reconcile, timeout: 3000, backoff });
  await app.start();
  await put('stuck', 'hang');
  await hanging.opened;
  await put('fine', 'served');
  await expect.poll(() => text('fine')).toBe('served');

  const report = new WorkReport(app.runtime);
  await expect
    .poll(async () => (await report.read()).controllers[0])
    .toMatchObject({ failing: 1, delayed: 1, running: 0 });
  report.close();
  expect(await condition('stuck')).toMatchObject({ status: 'False', message: 'timed out after 3 s' });
  expect(runsOf('stuck')).toBe(1);
});

test('an etcd restore is caught up although the cluster has passed the checkpoint again', async () => {
  const { plane } = harness;
  const { app, put, text } = await sitesIn(harness);
  const proxy = await startProxiedWatcher(harness, app);
  await app.startPool();
  const snapshot = await plane.snapshot();
  for (let i = 0; i <= 30; i++) await put('undone', `${i}`);
  await expect.poll(() => text('undone')).toBe('30');
  await app.settled();

  proxy.refuse();
  await plane.restore(snapshot);
  await put('early', 'below the checkpoint');
  for (let i = 0; i <= 120; i++) await put('busy', `${i}`);
  proxy.resume();
  await expect
    .poll(() => Promise.all([text('busy'), text('early')]))
    .toEqual(['120', 'below the checkpoint']);
});
