import { readFile } from 'node:fs/promises';
import { Namespace, Pod, ServiceAccount } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { type Sandbox, startSandbox } from '../../worker/testing/index.ts';
import { readExamples } from '../support/doc-examples.ts';
import { until } from '../support/until.ts';
import podPolicy from './pod-policy.ts';

const OWN_IMAGE = 'registry.example.com/shop/web:1';
const pod = (namespace: string, name: string, image: string) =>
  Pod.of({ metadata: { namespace, name }, spec: { containers: [{ name: 'web', image }] } });

let sandbox: Sandbox;
beforeAll(async () => {
  sandbox = await startSandbox({ controllers: podPolicy });
  for (const name of ['store', 'default', 'kube-system']) {
    await sandbox.apply(
      Namespace.of({ metadata: { name, labels: name === 'default' ? {} : { team: 'shop' } } }),
    );
    await sandbox.apply(ServiceAccount.of({ metadata: { namespace: name, name: 'default' } }));
  }
  // The API server calls a webhook only once its own watch has delivered the registration.
  const probe = (image: string) => sandbox.apply(pod('store', 'probe', image), { dryRun: true });
  await until(() => expect(probe('nginx')).rejects.toThrow('pod-policy'));
  await until(async () => expect((await probe(OWN_IMAGE)).metadata.labels).toBeDefined());
});
afterAll(() => sandbox.stop());

test("a Pod gets its Namespace's team, and no image from elsewhere, even as a debug container", async () => {
  expect((await sandbox.apply(pod('store', 'web', OWN_IMAGE))).metadata.labels).toEqual({ team: 'shop' });
  await expect(sandbox.apply(pod('store', 'other', 'nginx'))).rejects.toThrow(
    'nginx is not from registry.example.com/shop/',
  );
  const debug = { spec: { ephemeralContainers: [{ name: 'debug', image: 'busybox' }] } };
  await expect(
    sandbox.patch(Pod, { namespace: 'store', name: 'web' }, debug, { subresource: 'ephemeralcontainers' }),
  ).rejects.toThrow('busybox is not from');
});

test('a change to the Namespace counts at once, and leaves the images of an existing Pod alone', async () => {
  await sandbox.apply(Namespace.of({ metadata: { name: 'moved' } }));
  await sandbox.apply(ServiceAccount.of({ metadata: { namespace: 'moved', name: 'default' } }));
  await sandbox.apply(pod('moved', 'old', 'nginx'));
  await sandbox.patch(Namespace, 'moved', { metadata: { labels: { team: 'shop' } } });
  await until(() =>
    expect(sandbox.apply(pod('moved', 'probe', 'nginx'), { dryRun: true })).rejects.toThrow('/shop/'),
  );
  await sandbox.patch(Namespace, 'moved', { metadata: { labels: { team: 'bank' } } });
  const key = { namespace: 'moved', name: 'old' };
  const { metadata } = await sandbox.patch(Pod, key, { metadata: { labels: { a: 'b' } } });
  expect(metadata.labels).toEqual({ a: 'b', team: 'bank' });
});

test.each(['default', 'kube-system'])('a Pod in %s is left alone', async (namespace) => {
  expect((await sandbox.apply(pod(namespace, 'free', 'nginx'))).metadata.labels).toBeUndefined();
});

test('the manual shows this example', async () => {
  const shown = await readExamples(new URL('../../docs/controllers/webhooks.md', import.meta.url));
  const code = await readFile(new URL('pod-policy.ts', import.meta.url), 'utf8');
  expect(shown).toContainEqual({ name: 'pod-policy.ts', code });
});
