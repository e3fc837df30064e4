import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { ConfigMap } from 'longshore';
import { startSandbox } from 'longshore/testing';
import controllers, { Page } from './controller.ts';

const sandbox = await startSandbox({ controllers });
after(sandbox.stop);

test('a Page has a ConfigMap for as long as it exists', async () => {
  await sandbox.apply(Page.of({ metadata: { name: 'home' }, spec: { html: 'Hello' } }));
  await sandbox.settled();
  assert.deepEqual((await sandbox.get(ConfigMap, 'home'))?.data, { 'index.html': 'Hello' });
  assert.equal((await sandbox.get(Page, 'home'))?.status?.configMap, 'home');

  await sandbox.delete(Page, 'home');
  await sandbox.settled();
  assert.equal(await sandbox.get(ConfigMap, 'home'), undefined);
});
