import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { parseAllowedRoles, rbacControllers, RBACDefinition } from '../../../functions/rbac/index.ts';
import { Namespace, RoleBinding, ServiceAccount } from '../../../worker/sdk/index.ts';
import { plan } from '../../../worker/tools/plan.ts';
import type { Installation } from '../../support/harness.ts';
import {
  account,
  API_VERSION,
  binding,
  definition,
  keyOf,
  LABEL,
  ownerReference,
  PULL_SECRETS,
  user,
  viewers,
} from '../../support/rbac.ts';
import { until } from '../../support/until.ts';
import { unfinishedKeys } from './cluster.ts';
import { RBAC_MANAGER_CRD } from './rbac-manager-crd.ts';
import { admin, cluster, harness, startWorld } from './world.ts';

beforeAll(() => startWorld({ a: { team: 'x' }, b: { team: 'x' }, c: { team: 'x' } }));
// No garbage collector runs here, and the next installation would act on whatever a test left.
afterEach(async () => {
  await harness.reset();
  for (const { metadata } of await admin.list(RBACDefinition)) {
    await admin.delete(RBACDefinition, metadata.name);
    for (const child of await cluster.children(metadata.name)) await admin.delete(child, keyOf(child));
  }
});
afterAll(() => harness.stop());

const TEAM = { matchLabels: { team: 'x' } };

async function planOf({ runtime: { controllers, fleet, log } }: Installation) {
  const { changes, warnings, failures } = await plan({
    controllers: controllers.map(({ controller }) => controller),
    cluster: fleet.home,
    log,
  });
  expect(failures).toEqual([]);
  return {
    changes: changes.map(({ action, before, after }) => `${action} ${keyOf(after ?? before)}`).sort(),
    warnings: warnings.map(({ message }) => message),
  };
}

describe('taking over from rbac-manager', () => {
  const subjects = [user('ann'), { kind: 'Group', name: 'ops' }, account('bot', 'a'), user('ann')];
  const entry = {
    name: 'b',
    subjects: subjects.with(2, account('bot', 'a', { imagePullSecrets: ['two', 'one'] })),
    clusterRoleBindings: [{ clusterRole: 'view' }],
    roleBindings: [
      { clusterRole: 'edit', namespaceSelector: TEAM },
      { role: 'r', namespace: 'b' },
      { role: 'r', namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': 'c' } } },
    ],
  };
  const plain = { name: 'plain', subjects: [account('plain', 'b', { automountServiceAccountToken: false })] };
  const legacy = definition('old', entry, plain, viewers('nobody', 'a'));
  let converged: any[];

  beforeEach(async () => {
    await admin.apply(RBAC_MANAGER_CRD);
    // It may replace Longshore's CRD, which also serves a status subresource.
    await until(async () =>
      expect((await admin.request('GET', `/apis/${API_VERSION}`)).resources).toHaveLength(1),
    );
    const marks = { labels: LABEL, ownerReferences: [ownerReference(await admin.apply(legacy))] };
    const children = [
      binding('old-b-view', 'ClusterRole/view', subjects, marks),
      ...['a', 'b', 'c'].map((name) => binding(`${name}/old-b-edit`, 'ClusterRole/edit', subjects, marks)),
      binding('b/old-b-r-b', 'Role/r', subjects, marks),
      binding('c/old-b-r-', 'Role/r', subjects, marks),
      binding('a/old-nobody-view', 'ClusterRole/view', [], marks),
      ServiceAccount.of({
        metadata: {
          name: 'bot',
          namespace: 'a',
          ...marks,
          annotations: { [PULL_SECRETS]: 'two,one', x: 'y' },
        },
        imagePullSecrets: [{ name: 'two' }, { name: 'one' }, { name: 'bot-dockercfg' }],
      }),
      ServiceAccount.of({
        metadata: { name: 'plain', namespace: 'b', ...marks, annotations: { [PULL_SECRETS]: '' } },
        automountServiceAccountToken: false,
      }),
    ];
    for (const child of children) await admin.create(child);
    converged = await cluster.children('old');
  });

  test('under its CRD, plans nothing and writes nothing', async () => {
    const app = await harness.install(rbacControllers(), { crds: false });
    expect(await planOf(app)).toEqual({ changes: [], warnings: [] });
    await app.start();
    await expect
      .poll(() => app.metric('longshore_reconciles_total', { controller: 'rbac-namespace' }))
      .toBeGreaterThan(2);
    await app.settled();
    expect(await app.writes()).toEqual([]);
    expect(await cluster.children('old')).toEqual(converged);
  });

  test('plan shows what rbac-manager left undone, and a start does that and then rests', async () => {
    const dormant = definition(
      'dormant',
      viewers('b', 'a', 'ann'),
      viewers('b', 'a', 'bob'),
      viewers('new', 'b', 'ann'),
      viewers('missing', 'nowhere', 'ann'),
      { name: 'invalid', subjects: [], roleBindings: [{ namespace: 'a' }] },
    );
    const marks = { labels: LABEL, ownerReferences: [ownerReference(await admin.apply(dormant))] };
    await admin.create(binding('a/dormant-b-view', 'ClusterRole/view', [user('ann')], marks));
    await admin.create(binding('c/dormant-stale-view', 'ClusterRole/view', [user('eve')], marks));

    const app = await harness.install(rbacControllers(), { crds: false });
    const { changes, warnings } = await planOf(app);
    expect(changes).toEqual([
      'create b/dormant-new-view',
      'delete c/dormant-stale-view',
      'update a/dormant-b-view',
    ]);
    expect(warnings.sort()).toEqual(
      [
        expect.stringMatching('namespace nowhere: the namespace does not exist'),
        expect.stringMatching('needs a clusterRole or a role'),
      ].sort(),
    );
    expect(await app.writes()).toEqual([]);

    await app.start();
    await expect.poll(() => cluster.childKeys('dormant')).toEqual(['a/dormant-b-view', 'b/dormant-new-view']);
    await expect.poll(() => cluster.warnings('dormant')).toHaveLength(2);
    await expect.poll(() => unfinishedKeys(app)).toBe(0);
    const writes = (await app.writes()).filter(({ resource }) => resource !== 'events');
    expect(writes.map(({ verb, namespace }) => `${verb} ${namespace}`).sort()).toEqual([
      'create b',
      'delete c',
      'patch a',
    ]);
  });

  test("under Longshore's CRD, writes only the status", async () => {
    const app = await harness.install(rbacControllers());
    await app.start();
    await cluster.reaches('old', 'Granted');
    await app.settled();
    expect(await app.writes()).toMatchObject([{ name: 'old', subresource: 'status' }]);
    expect(await cluster.children('old')).toEqual(converged);
  });

  test("a recreated definition mends and prunes its predecessor's children", async () => {
    await admin.delete(RBACDefinition, 'old');
    const successor = await admin.apply(definition('old', { ...entry, subjects: entry.subjects.slice(1) }));
    await (await harness.install(rbacControllers())).start();
    await cluster.reaches('old', 'Granted');
    const kept = converged.filter(({ metadata }) => !['plain', 'old-nobody-view'].includes(metadata.name));
    expect(await cluster.children('old')).toMatchObject(
      kept.map(({ metadata: { uid } }) => ({
        metadata: { uid, ownerReferences: [ownerReference(successor)] },
      })),
    );
    expect(await cluster.subjects('old-b-view')).toEqual(['ops', 'bot', 'ann']);
  });
});

test('a stale mirror causes no grant and no revocation, and is asked again', async () => {
  const selector = { matchLabels: { stale: 'yes' } };
  const label = (name: string, stale: string | null) =>
    admin.patch(Namespace, name, { metadata: { labels: { stale } } });
  await label('a', 'yes');
  const app = await harness.install(rbacControllers());
  const { watcher, pool } = await app.start();
  await cluster.apply(definition('stale', viewers('b', selector, 'ann')));
  await app.settled();
  await pool.stop();

  await label('a', null);
  await label('b', 'yes');
  await admin.apply(definition('withdrawn', viewers('b', 'c', 'ann')));
  await expect.poll(() => unfinishedKeys(app, 'rbac-namespace')).toBe(3);
  await watcher.stop();
  await label('a', 'yes');
  await label('b', null);
  await admin.apply(definition('withdrawn'));

  const before = (await app.requests()).length;
  await app.startPool();
  await expect.poll(() => unfinishedKeys(app, 'rbac-namespace', ['delayed'])).toBe(3);
  const requests = (await app.requests()).slice(before);
  expect(requests.filter(({ verb, resource }) => verb !== 'get' && resource === 'rolebindings')).toEqual([]);

  // As when a relist finds the label as the mirror has it: no event tells of this change.
  await label('a', null);
  await expect.poll(() => cluster.binding('a/stale-b-view')).toBeUndefined();
});

test('an allow-list revokes and reports what it leaves out, and the API server holds Longshore to it', async () => {
  const roleBindings = ['view', 'edit'].flatMap((name) => [
    { clusterRole: name, namespace: 'a' },
    { role: name, namespace: 'a' },
  ]);
  const clusterRoleBindings = [{ clusterRole: 'view' }, { clusterRole: 'cluster-admin' }];
  const granting = (name: string) =>
    definition('allow', { name: 'b', subjects: [user(name)], roleBindings, clusterRoleBindings });
  await (await harness.install(rbacControllers())).start();
  await cluster.apply(granting('ann'));
  await harness.reset();

  const app = await harness.install(rbacControllers({ allowedRoles: parseAllowedRoles('view,Role/edit') }));
  await app.start();
  expect((await cluster.reaches('allow', 'RoleNotAllowed')).status.problems).toHaveLength(3);
  await cluster.apply(granting('bob'), 'RoleNotAllowed');
  expect(await cluster.childKeys('allow')).toEqual(['a/allow-b-edit-a', 'a/allow-b-view', 'allow-b-view']);
  expect(await cluster.subjects('a/allow-b-edit-a')).toEqual(['bob']);

  const { client } = app.runtime.fleet.home;
  const body = binding('a/beyond', 'ClusterRole/cluster-admin', [user('ann')]);
  await expect(
    client.request({ method: 'POST', type: RoleBinding, namespace: 'a', body }),
  ).rejects.toMatchObject({
    status: 403,
  });
});

describe('confined to some namespaces', () => {
  const install = () => harness.install(rbacControllers({ confined: true }), { namespaces: ['a', 'b'] });

  test('writes inside them alone, and reports entries that reach further', async () => {
    const withUser = (name: string) =>
      definition('inside', viewers('team', TEAM, name), {
        ...viewers('far', 'c', name),
        clusterRoleBindings: [{ clusterRole: 'view' }],
      });
    await (await harness.install(rbacControllers())).start();
    await cluster.apply(withUser('ann'));
    await harness.reset();

    const app = await install();
    const clusterRules = app.rbac.find(({ kind }) => kind === 'ClusterRole').rules;
    expect(JSON.stringify(clusterRules)).not.toMatch(/rolebindings|serviceaccounts|bind/);
    await app.start();
    const { status } = await cluster.apply(withUser('bob'), 'OutsideWatchedNamespaces');
    expect(status.problems.map(({ field }: any) => field)).toEqual([
      'rbacBindings[1].clusterRoleBindings[0]',
      'rbacBindings[1].roleBindings[0].namespace',
    ]);
    const children = await cluster.children('inside');
    expect(Object.fromEntries(children.map((child) => [keyOf(child), child.subjects[0].name]))).toEqual({
      'a/inside-team-view': 'bob',
      'b/inside-team-view': 'bob',
      'c/inside-team-view': 'ann',
      'c/inside-far-view': 'ann',
      'inside-far-view': 'ann',
    });
    expect((await app.requests()).filter(({ code }) => code === 403)).toEqual([]);
  });

  test('a forbidden namespace stops neither the others nor the status, and recovers', async () => {
    const app = await install();
    const permission = app.rbac.find(
      ({ kind, metadata }) => kind === 'RoleBinding' && metadata.namespace === 'b',
    );
    await admin.delete(RoleBinding, keyOf(permission));
    await Promise.all([app.startWatcher(), app.startPool()]);

    await cluster.apply(definition('elsewhere', viewers('b', 'a', 'ann')));
    const { status } = await cluster.apply(
      definition('both', viewers('b', TEAM, 'ann')),
      'NamespaceForbidden',
    );
    expect(status.problems).toMatchObject([{ namespace: 'b' }]);
    expect(await cluster.childKeys('both')).toEqual(['a/both-b-view']);

    await admin.apply(permission);
    await cluster.reaches('both', 'Granted');
    expect(await cluster.childKeys('both')).toEqual(['a/both-b-view', 'b/both-b-view']);
  });
});
