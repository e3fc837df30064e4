// Proves that the roles recover without a restart when the cluster refuses their token or is restored from a snapshot.
import { rename, writeFile } from 'node:fs/promises';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { connectCluster } from '../../infra/kube/connect.ts';
import { SimpleFleet } from '../../worker/fleet/members.ts';
import { openStore } from '../../worker/store/store.ts';
import { type Harness, startHarness, SYSTEM_NAMESPACE } from '../support/harness.ts';
import { startProxiedWatcher } from '../support/proxied-watcher.ts';
import { sitesIn } from '../support/sites.ts';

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
  const runtime = { fleet: new SimpleFleet({ ...app.runtime.fleet.home, client }) };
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

test('an etcd restore is caught up although the cluster has passed the checkpoint again', async () => {
  const { plane } = harness;
  const { app, put, text } = await sitesIn(harness, {}, { extraNamespaces: ['quiet'] });
  const proxy = await startProxiedWatcher(harness, app);
  await app.startPool();
  // The restore undoes nothing in this namespace, and the first object of each of its streams stays as it is.
  await put('a', 'kept', 'quiet');
  await expect.poll(() => text('a', 'quiet')).toBe('kept');
  await app.settled();
  const snapshot = await plane.snapshot();
  for (let i = 0; i < 30; i++) await put('undone', `${i}`);
  // A list takes every checkpoint to the latest version, as a bookmark does within a minute.
  const store = openStore(app.runtime);
  await store.whenConnected(60_000);
  const { mirror } = store.clusters[0]!;
  await mirror.endEpoch(await mirror.epoch());
  await store.close();
  await expect.poll(() => app.metric('longshore_relists_total')).toBe(8);
  await put('undone', '30');
  await expect.poll(() => text('undone')).toBe('30');
  await app.settled();

  proxy.refuse();
  await plane.restore(snapshot);
  await put('late', 'below the checkpoint', 'quiet');
  await put('early', 'below the checkpoint');
  for (let i = 0; i <= 120; i++) await put('busy', `${i}`);
  proxy.resume();
  await expect
    .poll(() => Promise.all([text('busy'), text('early'), text('late', 'quiet')]))
    .toEqual(['120', 'below the checkpoint', 'below the checkpoint']);
});
