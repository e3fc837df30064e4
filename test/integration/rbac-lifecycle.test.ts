import { afterAll, beforeAll, expect, test, vi } from 'vitest';
import { RBACDefinition, rbacControllers } from '../../functions/rbac/index.ts';
import { Namespace, RoleBinding, ServiceAccount } from '../../worker/sdk/index.ts';
import type { Admin } from '../support/admin.ts';
import { type Harness, type Installation, startHarness } from '../support/harness.ts';
import { RbacCluster } from '../support/rbac-cluster.ts';
import {
  account,
  API_VERSION,
  binding,
  definition,
  ownerReference,
  secretNames,
  viewers,
} from '../support/rbac.ts';

let harness: Harness;
let admin: Admin;
let app: Installation;
let cluster: RbacCluster;
let roles: Awaited<ReturnType<Installation['start']>>;

const remove = (name: string, propagationPolicy: string) =>
  admin.request(
    'DELETE',
    `/apis/${API_VERSION}/rbacdefinitions/${name}?propagationPolicy=${propagationPolicy}`,
  );
const gone = (name: string) =>
  vi.waitFor(async () => expect(await admin.get(RBACDefinition, name)).toBeUndefined(), 60_000);
const everyKind = (name: string) =>
  definition(name, {
    ...viewers('b', 'a'),
    subjects: [account(name, 'a')],
    clusterRoleBindings: [{ clusterRole: 'view' }],
  });

beforeAll(async () => {
  harness = await startHarness({ controllerManager: true });
  admin = harness.admin;
  cluster = new RbacCluster(admin);
  await admin.createNamespace('a');
  app = await harness.install(rbacControllers());
  // The garbage collector has found the new kind once it finishes a foreground deletion.
  await admin.apply(definition('probe'));
  await remove('probe', 'Foreground');
  await gone('probe');
  roles = await app.start();
});
afterAll(() => harness.stop());

test('the garbage collector removes every child while Longshore is down', async () => {
  await cluster.apply(everyKind('down'));
  await roles.pool.stop();
  await remove('down', 'Background');
  await expect.poll(() => cluster.childKeys('down')).toEqual([]);
  roles.pool = await app.startPool();
});

test('an orphan deletion leaves every child as it is', async () => {
  await cluster.apply(everyKind('orphan'));
  await app.settled();
  const before = (await app.writes()).length;
  await remove('orphan', 'Orphan');
  await gone('orphan');
  await app.settled();
  expect(await cluster.subjects('a/orphan-b-view')).toEqual(['orphan']);
  expect(await cluster.subjects('orphan-b-view')).toEqual(['orphan']);
  expect(await cluster.account('a/orphan')).toBeDefined();
  const writes = (await app.writes()).slice(before);
  expect(writes.filter(({ resource = '' }) => /bindings|accounts/.test(resource))).toEqual([]);
});

test('defect 9: a binding that has another owner goes with its definition', async () => {
  const stored = await cluster.apply(everyKind('extra'));
  const { uid } = (await admin.get(Namespace, 'a')).metadata;
  const ownerReferences = [ownerReference(stored), { apiVersion: 'v1', kind: 'Namespace', name: 'a', uid }];
  await admin.patch(RoleBinding, 'a/extra-b-view', { metadata: { ownerReferences } });
  await expect.poll(async () => (await cluster.binding('a/extra-b-view')).metadata.annotations).toBeDefined();

  await roles.pool.stop();
  await remove('extra', 'Background');
  await expect.poll(() => cluster.childKeys('extra')).toEqual([]);
  expect(await cluster.subjects('a/extra-b-view')).toEqual(['extra']);
  roles.pool = await app.startPool();
  await expect.poll(() => cluster.binding('a/extra-b-view')).toBeUndefined();
});

test('defect 11: a shared account goes with its last definition', async () => {
  const sharing = (name: string) =>
    definition(name, { name: 'b', subjects: [account('shared', 'a', { imagePullSecrets: [name] })] });
  for (const name of ['first', 'second', 'third']) await cluster.apply(sharing(name));
  const before = await cluster.account('a/shared');
  expect(secretNames(before)).toEqual(['first', 'second', 'third']);

  await remove('first', 'Background');
  await cluster.apply(definition('second'));
  const third = await admin.get(RBACDefinition, 'third');
  await expect
    .poll(() => cluster.account('a/shared'))
    .toMatchObject({
      metadata: { uid: before.metadata.uid, ownerReferences: [ownerReference(third)] },
      imagePullSecrets: [{ name: 'third' }],
    });
  await remove('third', 'Background');
  await expect.poll(() => cluster.account('a/shared')).toBeUndefined();
});

test('defect 12: a foreground deletion recreates nothing', async () => {
  await cluster.apply(everyKind('front'));
  await admin.patch(ServiceAccount, 'a/front', { metadata: { finalizers: ['example.com/hold'] } });
  await app.settled();
  const before = (await app.writes()).length;
  await remove('front', 'Foreground');
  await expect.poll(() => cluster.childKeys('front')).toEqual(['a/front']);
  await app.settled();
  await admin.patch(ServiceAccount, 'a/front', { metadata: { finalizers: null } });
  await gone('front');
  expect((await app.writes()).slice(before).filter(({ verb }) => verb === 'create')).toEqual([]);
});

test('nothing is created in a namespace that is being deleted', async () => {
  await admin.createNamespace('doomed', { doomed: 'yes' });
  const finalizers = ['example.com/hold'];
  await admin.create(binding('doomed/holder', 'ClusterRole/view', [], { finalizers }));
  await cluster.apply(definition('named', viewers('b', 'doomed', 'ann')));
  await cluster.apply(definition('selected', viewers('b', { matchLabels: { doomed: 'yes' } }, 'ann')));
  await app.settled();
  const before = (await app.writes()).length;

  await admin.delete(Namespace, 'doomed');
  await cluster.reaches('named', 'NamespaceMissing');
  await expect.poll(() => cluster.childKeys('selected')).toEqual([]);
  await app.settled();
  await cluster.reaches('selected', 'Granted');
  expect((await app.writes()).slice(before).filter(({ namespace }) => namespace === 'doomed')).toEqual([]);
});
