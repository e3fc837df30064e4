import { ConfigMap, defineController } from 'longshore';
import { expect, test } from 'vitest';
import { checkSetup } from '../../../worker/manager/runtime.ts';

const loaded = (name, options = {}) => ({
  controller: defineController({ name, for: ConfigMap, reconcile() {}, ...options }),
  version: '1',
});

test('only a watcher may have a dedicated controller beside others', async () => {
  const mixed = [loaded('plain'), loaded('apart', { dedicated: true })];
  await expect(checkSetup(mixed, {}, 'worker')).rejects.toThrow(
    '"apart" needs workers of its own, and cannot run beside "plain"',
  );
  await expect(checkSetup(mixed, {}, 'watcher')).resolves.toBeUndefined();
  await expect(checkSetup(mixed.slice(1), {}, 'worker')).resolves.toBeUndefined();
});

test('a controller sees the scope of the process, and can refuse it', async () => {
  const seen = [];
  const controllers = [loaded('curious', { checkSetup: (setup) => void seen.push(setup) })];
  await checkSetup(controllers, { namespaces: ['infra'] }, 'worker');
  await checkSetup(controllers, { allContexts: true }, 'watcher');
  expect(seen).toEqual([
    { works: true, namespaces: ['infra'], fleet: false },
    { works: false, namespaces: undefined, fleet: true },
  ]);
  const refusing = loaded('picky', { checkSetup: () => Promise.reject(new Error('not here')) });
  await expect(checkSetup([refusing], {}, 'watcher')).rejects.toThrow('not here');
});
