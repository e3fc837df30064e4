import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { rbacControllers, RBACDefinition } from '../../../functions/rbac/index.ts';
import { ClusterRoleBinding, Namespace, RoleBinding, ServiceAccount } from '../../../worker/sdk/index.ts';
import {
  account,
  API_VERSION,
  binding,
  definition,
  LABEL,
  ORIGIN,
  ownerReference,
  PULL_SECRETS,
  secretNames,
  user,
  viewers,
  withAccount,
} from '../../support/rbac.ts';
import { unfinishedKeys } from './cluster.ts';
import { admin, app, cluster, harness, roles, startRbac, startWorld } from './world.ts';

const remove = (name: string, propagationPolicy: string) =>
  admin.request(
    'DELETE',
    `/apis/${API_VERSION}/rbacdefinitions/${name}?propagationPolicy=${propagationPolicy}`,
  );
const gone = (name: string) =>
  vi.waitFor(async () => expect(await admin.get(RBACDefinition, name)).toBeUndefined(), 120_000);
const everyKind = (name: string) =>
  definition(name, {
    ...viewers('b', 'a'),
    subjects: [account(name, 'a')],
    clusterRoleBindings: [{ clusterRole: 'view' }],
  });

beforeAll(async () => {
  await startWorld({ a: {}, b: {} });
  // The garbage collector looks for new kinds at its start, and then only every 30 s.
  await startRbac(rbacControllers(), () => harness.plane.startControllerManager());
});
afterAll(() => harness.stop());

describe('edits to an account', () => {
  test('pull secrets change in place, and those of others stay', async () => {
    await cluster.apply(withAccount('pull', { imagePullSecrets: ['one', 'two'] }));
    const { metadata } = await admin.patch(ServiceAccount, 'a/pull', {
      metadata: { annotations: { foreign: 'kept', [PULL_SECRETS]: null } },
      imagePullSecrets: [{ name: 'openshift' }, { name: 'one' }],
    });
    await expect
      .poll(async () => secretNames(await cluster.account('a/pull')))
      .toEqual(['openshift', 'one', 'two']);

    await cluster.apply(withAccount('pull', { imagePullSecrets: ['three', 'two'] }));
    expect(await cluster.account('a/pull')).toMatchObject({
      metadata: { uid: metadata.uid, annotations: { foreign: 'kept', [PULL_SECRETS]: 'three,two' } },
      imagePullSecrets: [{ name: 'openshift' }, { name: 'two' }, { name: 'three' }],
    });
    await cluster.apply(withAccount('pull'));
    expect(secretNames(await cluster.account('a/pull'))).toEqual(['openshift']);
  });

  test('automount follows the definition', async () => {
    for (const automountServiceAccountToken of [true, false, undefined]) {
      await cluster.apply(withAccount('mount', { automountServiceAccountToken }));
      expect((await cluster.account('a/mount')).automountServiceAccountToken).toBe(
        automountServiceAccountToken,
      );
    }
  });
});

describe('drift', () => {
  beforeAll(async () => {
    const entry = { ...viewers('b', 'a'), subjects: [account('drift', 'a')] };
    await cluster.apply(definition('drift', { ...entry, clusterRoleBindings: [{ clusterRole: 'view' }] }));
  });

  test.each(['a/drift-b-view', 'drift-b-view'])(
    'a subject that another manager adds to %s goes',
    async (key) => {
      const { metadata } = await admin.apply(
        binding(key, 'ClusterRole/view', [account('drift', 'a'), user('eve')]),
        'someone-else',
      );
      await expect.poll(() => cluster.subjects(key)).toEqual(['drift']);
      expect((await cluster.binding(key)).metadata.uid).toBe(metadata.uid);
    },
  );

  test('a binding stays managed without its label and with another owner', async () => {
    const stored = await cluster.apply(definition('marks', viewers('b', 'a', 'ann')));
    const { metadata } = await admin.get(Namespace, 'a');
    const ownerReferences = [
      { apiVersion: 'v1', kind: 'Namespace', name: 'a', uid: metadata.uid },
      ownerReference(stored),
    ];
    await admin.patch(RoleBinding, 'a/marks-b-view', { metadata: { labels: null, ownerReferences } });
    await cluster.apply(definition('marks', viewers('b', 'a', 'bob')));
    expect(await cluster.binding('a/marks-b-view')).toMatchObject({
      metadata: { labels: LABEL, ownerReferences },
      subjects: [user('bob')],
    });
    await cluster.apply(definition('marks'));
    expect(await cluster.binding('a/marks-b-view')).toBeUndefined();
  });

  test('deleted children come back', async () => {
    await admin.delete(RoleBinding, 'a/drift-b-view');
    await admin.delete(ClusterRoleBinding, 'drift-b-view');
    await admin.delete(ServiceAccount, 'a/drift');
    await expect
      .poll(() => cluster.childKeys('drift'))
      .toEqual(['a/drift', 'a/drift-b-view', 'drift-b-view']);
  });

  test('a binding whose name now means another role is replaced', async () => {
    const granting = (role: object) =>
      definition('role', { name: 'b', subjects: [user('ann')], roleBindings: [{ ...role, namespace: 'a' }] });
    await cluster.apply(granting({ clusterRole: 'r-a' }));
    await cluster.apply(granting({ role: 'r' }));
    expect((await cluster.binding('a/role-b-r-a')).roleRef).toMatchObject({ kind: 'Role', name: 'r' });
  });

  test('a revoked binding that a finalizer holds is emptied', async () => {
    await cluster.apply(definition('held', viewers('b', 'a', 'ann')));
    await admin.patch(RoleBinding, 'a/held-b-view', { metadata: { finalizers: ['example.com/hold'] } });
    await cluster.apply(definition('held'));
    expect(await cluster.subjects('a/held-b-view')).toEqual([]);
  });
});

describe("other people's objects", () => {
  test('bindings are left alone and reported until they go', async () => {
    const selector = { matchLabels: { taken: 'yes' } };
    const foreign = [
      await admin.create(binding('b/taken-b-view', 'ClusterRole/view', [user('eve')], { labels: LABEL })),
      await admin.create(binding('taken-b-view', 'ClusterRole/edit', [user('eve')])),
    ];
    const entry = { ...viewers('b', selector, 'ann'), clusterRoleBindings: [{ clusterRole: 'view' }] };
    await cluster.apply(definition('taken', entry, viewers('free', 'b', 'ann')), 'Conflict');
    await admin.patch(Namespace, 'b', { metadata: { labels: selector.matchLabels } });
    await expect.poll(async () => (await admin.get(RBACDefinition, 'taken')).status.problems).toHaveLength(2);
    await expect
      .poll(() => cluster.warnings('taken'))
      .toContain('Conflict: namespace b: RoleBinding taken-b-view exists and belongs to no RBACDefinition');
    expect([await cluster.binding('b/taken-b-view'), await cluster.binding('taken-b-view')]).toEqual(foreign);
    expect(await cluster.childKeys('taken')).toEqual(['b/taken-free-view']);

    await admin.delete(RoleBinding, 'b/taken-b-view');
    await admin.delete(ClusterRoleBinding, 'taken-b-view');
    await cluster.reaches('taken', 'Granted');
    expect(await cluster.childKeys('taken')).toEqual(['b/taken-b-view', 'b/taken-free-view', 'taken-b-view']);
  });

  test('an object that someone only ties to the lifetime of a definition is left alone', async () => {
    const stored = await cluster.apply(definition('tied'));
    const ownerReferences = [{ ...ownerReference(stored), controller: undefined }];
    const foreign = [
      await admin.create(binding('a/tied', 'ClusterRole/view', [user('eve')], { ownerReferences })),
      await admin.create(ServiceAccount.of({ metadata: { name: 'tied', namespace: 'a', ownerReferences } })),
    ];
    await cluster.apply(definition('tied', viewers('b', 'a', 'ann')));
    expect([await cluster.binding('a/tied'), await cluster.account('a/tied')]).toEqual(foreign);
  });

  test('an account is made once the one that had its name goes', async () => {
    await admin.create(ServiceAccount.of({ metadata: { name: 'vacated', namespace: 'a' } }));
    await cluster.apply(withAccount('vacated'));
    await app.settled();
    await admin.delete(ServiceAccount, 'a/vacated');
    await expect.poll(() => cluster.childKeys('vacated')).toEqual(['a/vacated']);
  });

  test('an account is bound, and never adopted, changed or deleted', async () => {
    const foreign = await admin.create(ServiceAccount.of({ metadata: { name: 'theirs', namespace: 'a' } }));
    const using = (fields?: object) =>
      definition('borrow', { ...viewers('b', 'a'), subjects: [account('theirs', 'a', fields)] });
    expect((await cluster.apply(using())).status.problems).toMatchObject([{ reason: 'ExistingAccount' }]);
    expect(await cluster.subjects('a/borrow-b-view')).toEqual(['theirs']);
    await cluster.apply(using({ imagePullSecrets: ['one'] }), 'Conflict');
    expect((await cluster.apply(using({ create: false }))).status.problems).toBeUndefined();
    await cluster.apply(definition('borrow'));
    expect(await cluster.account('a/theirs')).toEqual(foreign);
  });
});

describe('extensions', () => {
  test('labels and annotations of an account follow the definition, and those of others stay', async () => {
    await cluster.apply(
      withAccount('meta', { labels: { old: '1', tier: '1' }, annotations: { 'iam/role': 'r' } }),
    );
    const foreign = { labels: { theirs: '1' }, annotations: { theirs: '1' } };
    expect((await admin.patch(ServiceAccount, 'a/meta', { metadata: foreign })).metadata).toMatchObject({
      labels: { old: '1', tier: '1' },
      annotations: { 'iam/role': 'r' },
    });
    await cluster.apply(withAccount('meta', { labels: { tier: '2' } }));
    const { labels, annotations } = (await cluster.account('a/meta')).metadata;
    expect(labels).toEqual({ ...LABEL, tier: '2', theirs: '1' });
    expect(annotations).toEqual({
      [PULL_SECRETS]: '',
      [ORIGIN]: 'meta/a/meta',
      'longshore.dev/managed-labels': 'tier',
      theirs: '1',
    });
  });

  test('create: false makes no account, and hands over one that was managed', async () => {
    await cluster.apply(withAccount('handover', { create: false }));
    expect(await cluster.account('a/handover')).toBeUndefined();
    await cluster.apply(withAccount('handover'));
    const { uid } = (await cluster.account('a/handover')).metadata;
    await cluster.apply(withAccount('handover', { create: false }));
    const { metadata } = await cluster.account('a/handover');
    expect([metadata.uid, metadata.ownerReferences, metadata.labels]).toEqual([uid, undefined, undefined]);
  });

  test('perNamespace makes and binds an account wherever the entry reaches', async () => {
    const selector = { matchLabels: { each: 'yes' } };
    await admin.createNamespace('each-1', selector.matchLabels);
    const subjects = [account('runner', undefined, { perNamespace: true })];
    await cluster.apply(definition('each', { ...viewers('b', selector), subjects }));
    await admin.createNamespace('each-2', selector.matchLabels);
    await admin.patch(Namespace, 'each-1', { metadata: { labels: { each: null } } });
    await expect.poll(() => cluster.childKeys('each')).toEqual(['each-2/each-b-view', 'each-2/runner']);
    expect((await cluster.binding('each-2/each-b-view')).subjects).toEqual([account('runner', 'each-2')]);
  });
});

describe('deletions', () => {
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
    await expect
      .poll(() => cluster.warnings('orphan-b-view'))
      .toContainEqual(expect.stringMatching(/^Orphaned: RBACDefinition orphan /));
  });

  test('a binding that has another owner goes with its definition', async () => {
    const stored = await cluster.apply(everyKind('extra'));
    const { uid } = (await admin.get(Namespace, 'a')).metadata;
    const ownerReferences = [ownerReference(stored), { apiVersion: 'v1', kind: 'Namespace', name: 'a', uid }];
    await admin.patch(RoleBinding, 'a/extra-b-view', { metadata: { ownerReferences } });
    await expect
      .poll(async () => (await cluster.binding('a/extra-b-view')).metadata.annotations)
      .toMatchObject({ 'longshore.dev/rbac-definition': 'extra' });

    await roles.pool.stop();
    await remove('extra', 'Background');
    await expect.poll(() => cluster.childKeys('extra')).toEqual([]);
    expect(await cluster.subjects('a/extra-b-view')).toEqual(['extra']);
    roles.pool = await app.startPool();
    await expect.poll(() => cluster.binding('a/extra-b-view')).toBeUndefined();
  });

  test('a shared account goes with its last definition', async () => {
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

  test('an account that moves to another definition keeps its UID, whichever key runs first', async () => {
    const entry = { name: 'b', subjects: [account('mover', 'a')] };
    await cluster.apply(definition('from', entry));
    const { uid } = (await cluster.account('a/mover')).metadata;
    await app.settled();
    await roles.pool.stop();
    await admin.apply(definition('from'));
    const heir = await admin.apply(definition('to', entry));
    await expect.poll(() => unfinishedKeys(app, 'rbac-namespace')).toBe(2);
    roles.pool = await app.startPool({ concurrency: 1 });
    await expect
      .poll(async () => (await cluster.account('a/mover'))?.metadata.ownerReferences)
      .toEqual([ownerReference(heir)]);
    expect((await cluster.account('a/mover')).metadata.uid).toBe(uid);
  });

  test('a foreground deletion recreates nothing', async () => {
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
});
