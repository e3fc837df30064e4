import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import examples from '../../../functions/rbac/examples.ts';
import { rbacControllers, RBACDefinition } from '../../../functions/rbac/index.ts';
import {
  type Controller,
  Namespace,
  RoleBinding,
  ValidatingAdmissionPolicy,
  ValidatingAdmissionPolicyBinding,
} from '../../../worker/sdk/index.ts';
import {
  account,
  binding,
  definition,
  keyOf,
  LABEL,
  ORIGIN,
  ownerReference,
  PULL_SECRETS,
  RBAC_GROUP,
  user,
  viewers,
} from '../../support/rbac.ts';
import { admin, app, cluster, harness, roles, startRbac, startWorld } from './world.ts';

const runs: string[] = [];
/** How many RoleBindings the status controller has read. */
let bindingsRead = 0;
/** The keys that are put off, as `namespace/name`. */
const postponed = new Set<string>();

const counting =
  (read: any) =>
  async (...args: unknown[]) => {
    const found = await read(...args);
    bindingsRead += [found].flat().filter((object) => object?.kind === 'RoleBinding').length;
    return found;
  };

const recordingRuns = (controller: any): Controller => ({
  ...controller,
  reconcile(subject: any, ctx: any) {
    const { namespace = '', name } = subject.metadata ?? subject;
    runs.push(`${controller.name} ${namespace}/${name}`);
    if (postponed.has(`${namespace}/${name}`)) return { requeueAfter: 1000 };
    const counted = controller.name === 'rbac' && { get: counting(ctx.get), find: counting(ctx.find) };
    return controller.reconcile(subject, { ...ctx, ...counted });
  },
});

beforeAll(async () => {
  await startWorld({ a: { env: 'dev', team: 'x' }, b: { env: 'prod', team: 'x' }, c: { env: 'dev' } });
  await startRbac(rbacControllers().map(recordingRuns));
});
// A definition with a selector would also reach the namespaces of later tests.
afterEach(async () => {
  for (const { metadata } of await admin.list(RBACDefinition))
    await admin.delete(RBACDefinition, metadata.name);
});
afterAll(() => harness.stop());

describe("rbac-manager's contract", () => {
  test('names, marks and fills each kind of child', async () => {
    const subjects = [
      user('ann'),
      { kind: 'Group', name: 'ops' },
      user('ann'),
      account('shape', 'c', { imagePullSecrets: ['two', 'one'], automountServiceAccountToken: false }),
    ];
    const given = definition(
      'shape',
      {
        name: 'b',
        subjects,
        clusterRoleBindings: [{ clusterRole: 'system:no-such-role' }],
        roleBindings: [
          { clusterRole: 'view', role: 'ignored', namespace: 'a' },
          { role: 'r', namespace: 'b' },
          { role: 'r', namespaceSelector: { matchLabels: { env: 'prod' } } },
          { role: 'r', namespace: 'c', namespaceSelector: { matchLabels: { env: 'prod' } } },
        ],
      },
      viewers('nobody', 'a'),
      { name: 'no-roles', subjects: [account('plain', 'b')] },
      { ...viewers('local', 'a'), subjects: [account('local')] },
    );
    given.metadata.labels = { inherited: 'no' };
    const stored = await cluster.apply(given);

    expect(await cluster.childKeys('shape')).toEqual([
      'a/shape-b-view',
      'a/shape-local-view',
      'a/shape-nobody-view',
      'b/plain',
      'b/shape-b-r-',
      'b/shape-b-r-b',
      'b/shape-b-r-c',
      'c/shape',
      'shape-b-system:no-such-role',
    ]);
    for (const { metadata } of await cluster.children('shape')) {
      expect([metadata.labels, metadata.ownerReferences]).toEqual([LABEL, [ownerReference(stored)]]);
    }
    expect(await cluster.binding('b/shape-b-r-b')).toMatchObject({
      roleRef: { apiGroup: RBAC_GROUP, kind: 'Role', name: 'r' },
      subjects: [user('ann'), { kind: 'Group', name: 'ops' }, user('ann'), account('shape', 'c')],
    });
    expect((await cluster.binding('a/shape-b-view')).roleRef).toMatchObject({
      kind: 'ClusterRole',
      name: 'view',
    });
    expect(await cluster.subjects('a/shape-nobody-view')).toEqual([]);
    expect((await cluster.binding('a/shape-local-view')).subjects).toEqual([account('local')]);
    expect(await cluster.account('c/shape')).toMatchObject({
      metadata: { annotations: { [PULL_SECRETS]: 'two,one' } },
      imagePullSecrets: [{ name: 'two' }, { name: 'one' }],
      automountServiceAccountToken: false,
    });
    const plain = await cluster.account('b/plain');
    expect(plain.metadata.annotations).toEqual({ [PULL_SECRETS]: '', [ORIGIN]: 'shape/b/plain' });
    expect(plain).not.toHaveProperty('automountServiceAccountToken');
    expect(stored.metadata.finalizers).toBeUndefined();

    await cluster.apply(definition('shape'));
    expect(await cluster.childKeys('shape')).toEqual([]);
  });

  const term = (key: string, operator: string, ...values: string[]) => ({ key, operator, values });
  test.each<[string, string | undefined, object, string[] | 'Invalid']>([
    ['anded', undefined, { matchLabels: { env: 'dev' }, matchExpressions: [term('team', 'Exists')] }, ['a']],
    ['in', undefined, { matchExpressions: [term('env', 'In', 'prod', 'dev')] }, ['a', 'b', 'c']],
    ['not-in', undefined, { matchExpressions: [term('team', 'NotIn', 'x')] }, ['c', 'kube-system']],
    ['absent', undefined, { matchExpressions: [term('env', 'DoesNotExist')] }, ['kube-system']],
    ['selector-wins', 'a', { matchLabels: { env: 'prod' } }, ['b']],
    ['empty', 'a', {}, ['a']],
    ['no-terms', 'a', { matchExpressions: [] }, ['a']],
    ['no-labels', 'a', { matchLabels: {} }, 'Invalid'],
    ['everywhere', 'a', { matchNames: ['*'] }, ['a', 'b', 'c', 'kube-system']],
    ['patterns', undefined, { matchNames: ['kube-s*', 'c'] }, ['c', 'kube-system']],
    ['pattern-and-label', undefined, { matchNames: ['?'], matchLabels: { env: 'dev' } }, ['a', 'c']],
    ['nowhere', undefined, {}, 'Invalid'],
    ['no-values', 'a', { matchExpressions: [term('env', 'In')] }, 'Invalid'],
  ])('targets namespaces: %s', async (name, namespace, namespaceSelector, expected) => {
    const roleBindings = [{ clusterRole: 'view', namespace, namespaceSelector }];
    const reason = expected === 'Invalid' ? expected : 'Granted';
    await cluster.apply(
      definition(`targets-${name}`, { name: 'b', subjects: [user('ann')], roleBindings }),
      reason,
    );
    const reached = (await cluster.children(`targets-${name}`)).map(({ metadata }) => metadata.namespace);
    expect(reached.filter((one) => ['a', 'b', 'c', 'kube-system'].includes(one))).toEqual(
      expected === 'Invalid' ? [] : expected,
    );
  });

  test('the examples become ready', async () => {
    for (const object of examples) {
      await (object.kind === 'Namespace' ? admin.apply(object) : cluster.apply(object));
    }
    await expect.poll(() => cluster.subjects('web-staging/platform-deployer-edit')).toEqual(['deployer']);
  });
});

describe('a blank template variable', () => {
  async function kubectlApply(object: object) {
    const { kubectl, kubeconfig, directory } = harness.plane;
    const flags = ['--kubeconfig', kubeconfig, '--cache-dir', directory, '--validate=false'];
    const running = promisify(execFile)(kubectl, [...flags, 'apply', '-f', '-']);
    running.child.stdin!.end(JSON.stringify(object));
    await running;
  }

  test.each([
    ['alone', {}, (object: object) => admin.apply(object)],
    ['beside', { env: 'dev' }, (object: object) => admin.apply(object)],
    ['kubectl', { env: 'dev' }, kubectlApply],
  ])('grants nothing new, and what exists stays: %s', async (name, others, apply) => {
    const withLabels = (labels: object) =>
      definition(name, viewers('b', { matchLabels: { ...others, ...labels } }, 'ann'));
    await apply(withLabels({ team: 'x' }));
    await cluster.reaches(name, 'Granted');
    const before = await cluster.children(name);
    await apply(withLabels({ team: null }));
    await cluster.reaches(name, 'Invalid');
    await app.settled();
    expect(await cluster.children(name)).toEqual(before);

    // Under kubectl, this changes only the annotation.
    await apply(withLabels({ env: 'dev' }));
    await cluster.reaches(name, 'Granted');
    expect(await cluster.childKeys(name)).toEqual([`a/${name}-b-view`, `c/${name}-b-view`]);
  });
});

describe('after a restore', () => {
  test.each([
    ['stripped', () => null],
    ['stale', (owner: any) => [{ ...owner, uid: '00000000-0000-4000-8000-000000000000' }]],
  ])('what is revoked goes and the rest is owned again, if the references are %s', async (name, restored) => {
    const entry = (entryName: string) => ({
      ...viewers(entryName, 'a'),
      subjects: [account(`${name}-${entryName}`, 'a')],
      clusterRoleBindings: [{ clusterRole: 'view' }],
    });
    const owner = ownerReference(await cluster.apply(definition(name, entry('kept'), entry('revoked'))));
    const children = await cluster.children(name);
    await roles.pool.stop();
    for (const child of children)
      await admin.patch(child, keyOf(child), { metadata: { ownerReferences: restored(owner) } });
    await admin.apply(definition(name, entry('kept')));
    roles.pool = await app.startPool();
    await cluster.reaches(name, 'Granted');
    const now = () =>
      Promise.all(children.map(async (child) => (await admin.get(child, keyOf(child)))?.metadata));
    await expect
      .poll(now)
      .toMatchObject(
        children.map(({ metadata }) =>
          metadata.name.includes('kept') ? { uid: metadata.uid, ownerReferences: [owner] } : undefined,
        ),
      );
  });

  test.each(['b/unproven-old-view', 'unproven-old-view'])(
    '%s, which has no origin, is reported until it goes',
    async (key) => {
      await cluster.apply(definition('unproven'));
      const loose = await admin.create(binding(key, 'ClusterRole/view', [user('eve')], { labels: LABEL }));
      const { status } = await cluster.reaches('unproven', 'Conflict');
      expect(status.problems[0].message).toMatch('unproven-old-view still grants');
      expect(await cluster.binding(key)).toEqual(loose);
      await admin.delete(loose, key);
      await cluster.reaches('unproven', 'Granted');
    },
  );
});

describe('as definitions and namespaces change', () => {
  test('subjects change in place, and each grant and revocation is logged', async () => {
    const withUsers = (...names: string[]) =>
      definition('edit', { ...viewers('b', 'a', ...names), clusterRoleBindings: [{ clusterRole: 'view' }] });
    const uids = async () => (await cluster.children('edit')).map(({ metadata }) => metadata.uid);
    await cluster.apply(withUsers('ann', 'bob'));
    const before = await uids();
    for (const names of [
      ['bob', 'ann'],
      ['bob', 'cy'],
    ]) {
      await cluster.apply(withUsers(...names));
      expect([await cluster.subjects('a/edit-b-view'), await cluster.subjects('edit-b-view')]).toEqual([
        names,
        names,
      ]);
    }
    expect(await uids()).toEqual(before);
    const logged = app.logs.filter(
      ({ object, subjects }) => object === 'RoleBinding/edit-b-view' && subjects,
    );
    expect(logged).toMatchObject([
      { msg: 'access granted', role: 'ClusterRole/view', subjects: ['User/ann', 'User/bob'] },
      { msg: 'access granted', subjects: ['User/cy'] },
      { msg: 'access revoked', subjects: ['User/ann'] },
    ]);
  });

  test('an invalid entry stops no grant and no revocation, and keeps its own bindings', async () => {
    const prod = { matchLabels: { env: 'prod' } };
    await cluster.apply(
      definition('typo', viewers('broken', prod, 'ann', 'bob'), viewers('old', 'a', 'ann')),
    );
    const { status } = await cluster.apply(
      definition(
        'typo',
        viewers('broken', { matchLabels: { env: 'prod!' } }, 'ann', 'cy'),
        { name: 'no-role', subjects: [], roleBindings: [{ namespace: 'a' }] },
        {
          name: 'new',
          subjects: [account('lost'), user('ann')],
          clusterRoleBindings: [{ clusterRole: 'view' }],
        },
      ),
      'Invalid',
    );
    expect(await cluster.childKeys('typo')).toEqual(['b/typo-broken-view', 'typo-new-view']);
    expect(await cluster.subjects('b/typo-broken-view')).toEqual(['ann']);
    expect(await cluster.subjects('typo-new-view')).toEqual(['ann']);
    expect(status.problems.map(({ field }: any) => field)).toEqual([
      'rbacBindings[0].roleBindings[0].namespaceSelector',
      'rbacBindings[1].roleBindings[0]',
      'rbacBindings[2].subjects[0]',
    ]);
    await expect
      .poll(() => cluster.warnings('typo'))
      .toContain('Invalid: rbacBindings[1].roleBindings[0]: needs a clusterRole or a role');
  });

  test('a late namespace is bound, and a removed label revokes', async () => {
    const roleBindings = [
      { clusterRole: 'view', namespace: 'late' },
      { clusterRole: 'edit', namespace: 'late', namespaceSelector: { matchLabels: { late: 'yes' } } },
    ];
    const given = definition('late', { name: 'b', subjects: [account('bot', 'late')], roleBindings });
    await cluster.apply(given, 'NamespaceMissing');
    await expect
      .poll(() => cluster.warnings('late'))
      .toContain('NamespaceMissing: namespace late: the namespace does not exist');
    await admin.createNamespace('late', { late: 'yes' });
    await cluster.reaches('late', 'Granted');
    expect(await cluster.childKeys('late')).toEqual(['late/bot', 'late/late-b-edit', 'late/late-b-view']);
    await admin.patch(Namespace, 'late', { metadata: { labels: { late: null } } });
    await expect.poll(() => cluster.childKeys('late')).toEqual(['late/bot', 'late/late-b-view']);
  });

  test('a refused write shows, stops no other and no revocation, and is retried', async () => {
    await cluster.apply(definition('refused', viewers('old', 'c', 'ann')));
    const metadata = { name: 'refuse' };
    const rule = {
      apiGroups: [RBAC_GROUP],
      apiVersions: ['v1'],
      operations: ['CREATE', 'UPDATE'],
      resources: ['*'],
    };
    const validations = [
      { expression: "object.metadata.name != 'refused-bad-view'", message: 'not today' },
      { expression: "!object.?subjects.orValue([]).exists(s, s.name == 'barred')" },
    ];
    await admin.apply(
      ValidatingAdmissionPolicy.of({
        metadata,
        spec: { matchConstraints: { resourceRules: [rule] }, validations },
      }),
    );
    await admin.apply(
      ValidatingAdmissionPolicyBinding.of({
        metadata,
        spec: { policyName: 'refuse', validationActions: ['Deny'] },
      }),
    );
    const path = `/apis/${RBAC_GROUP}/v1/namespaces/c/rolebindings?dryRun=All`;
    const trial = binding('c/refused-bad-view', 'ClusterRole/view', []);
    await expect.poll(() => admin.request('POST', path, trial).catch(String)).toMatch('not today');

    const dev = { matchLabels: { refused: 'yes' } };
    const given = definition('refused', viewers('bad', dev, 'ann'), viewers('good', dev, 'ann'));
    given.rbacBindings.push(
      viewers('old', { matchExpressions: [{ key: 'refused', operator: 'DoesNotExist' }] }),
    );
    await cluster.apply(given);
    await admin.patch(Namespace, 'c', { metadata: { labels: dev.matchLabels } });
    await expect
      .poll(async () => (await cluster.childKeys('refused')).filter((key) => key.startsWith('c/')))
      .toEqual(['c/refused-good-view']);
    const { status } = await cluster.reaches('refused', 'Progressing');
    expect(status.problems).toMatchObject([
      { namespace: 'c', message: expect.stringMatching('refused-bad-view') },
    ]);
    await expect
      .poll(() => cluster.warnings('refused'))
      .toContainEqual(expect.stringMatching(/^WriteFailed.*not today/));

    await cluster.apply(definition('swap', viewers('b', 'a', 'ann', 'leaver')));
    await admin.apply(definition('swap', viewers('b', 'a', 'ann', 'barred')));
    await expect.poll(() => cluster.subjects('a/swap-b-view')).toEqual(['ann']);

    await admin.delete(ValidatingAdmissionPolicyBinding, 'refuse');
    await expect.poll(() => cluster.subjects('a/swap-b-view')).toEqual(['ann', 'barred']);
    await cluster.reaches('swap', 'Granted');
    await cluster.reaches('refused', 'Granted');
    expect(await cluster.subjects('c/refused-bad-view')).toEqual(['ann']);
  });

  test('entries of one name share a binding, and a name goes to the next definition when it is free', async () => {
    await cluster.apply(definition('x-y', viewers('z', 'a', 'ann'), viewers('z', 'a', 'bob', 'ann')));
    const { status } = await cluster.apply(definition('x', viewers('y-z', 'a', 'cy')), 'Conflict');
    expect(status.problems).toEqual([
      { reason: 'Conflict', namespace: 'a', message: 'RoleBinding x-y-z-view belongs to RBACDefinition x-y' },
    ]);
    expect(await cluster.subjects('a/x-y-z-view')).toEqual(['ann', 'bob']);
    await cluster.apply(definition('x-y'));
    await cluster.reaches('x', 'Granted');
    expect(await cluster.subjects('a/x-y-z-view')).toEqual(['cy']);
  });

  test('a namespace that is removed by force keeps no binding for its successor', async () => {
    const matchLabels = { forced: 'yes' };
    await admin.createNamespace('forced', matchLabels);
    await cluster.apply(definition('forced', viewers('b', { matchLabels }, 'ann')));
    await admin.delete(Namespace, 'forced');
    const terminating = await admin.get(Namespace, 'forced');
    await admin.request('PUT', '/api/v1/namespaces/forced/finalize', { ...terminating, spec: {} });
    expect(await admin.get(Namespace, 'forced')).toBeUndefined();
    await expect.poll(() => cluster.childKeys('forced')).toEqual([]);
  });

  test('labelling a namespace runs only the keys of that namespace that select it', async () => {
    await admin.createNamespace('local');
    const matchExpressions = [{ key: 'size', operator: 'DoesNotExist' }];
    await cluster.apply(
      definition('unsized', viewers('b', { matchExpressions, matchNames: ['local'] }, 'ann')),
    );
    for (const name of ['red', 'blue']) {
      await cluster.apply(definition(name, viewers('b', { matchLabels: { colour: name } }, 'ann')));
    }
    await app.settled();
    runs.length = 0;
    const before = (await app.requests()).length;
    await admin.patch(Namespace, 'local', { metadata: { labels: { colour: 'red' } } });
    await expect.poll(() => cluster.subjects('local/red-b-view')).toEqual(['ann']);
    await app.settled();
    expect(new Set(runs)).toEqual(new Set(['rbac-namespace local/red', 'rbac-namespace local/unsized']));
    const requests = (await app.requests()).slice(before).filter(({ verb }) => verb !== 'watch');
    expect(requests.map(({ verb, resource }) => `${verb} ${resource}`).sort()).toEqual([
      'create rolebindings',
      'get namespaces',
      'get rbacdefinitions',
    ]);
  });
});

test('a rollout larger than a status can list is polled without reading what is done, logs little, and is Ready only at its end', async () => {
  const names = Array.from({ length: 70 }, (_, n) => `wide-${n}`);
  await Promise.all(names.map((name) => admin.createNamespace(name)));
  // A watch keeps its order, so the mirror has them all once it has a later one.
  await admin.createNamespace('last');
  await cluster.apply(definition('last', viewers('b', 'last', 'ann')));
  const users = Array.from({ length: 200 }, (_, n) => `person-${n}@example.com`);
  const later = names.toSorted().slice(15);
  for (const namespace of later) postponed.add(`${namespace}/wide`);
  await admin.apply(definition('wide', viewers('b', { matchNames: ['wide-*'] }, ...users)));
  await expect
    .poll(async () => (await admin.get(RBACDefinition, 'wide')).status?.problems[0].namespace)
    .toBe(later[0]);
  const polls = () => runs.filter((run) => run === 'rbac /wide').length;
  bindingsRead = 0;
  for (const poke of ['one', 'two']) {
    const before = polls();
    await admin.patch(RBACDefinition, 'wide', { metadata: { annotations: { poke } } });
    await expect.poll(polls).toBeGreaterThan(before);
  }
  expect(bindingsRead).toBe(0);

  postponed.clear();
  await cluster.reaches('wide', 'Granted');
  expect(await cluster.children('wide')).toHaveLength(70);
  const logged = app.logs.filter(({ object }) => object === 'RoleBinding/wide-b-view');
  expect(logged).toMatchObject(names.map(() => ({ msg: 'access granted', moreSubjects: 190 })));
  expect(JSON.stringify(logged).length).toBeLessThan(70 * 700);
});

test('drift is still repaired after the API server has closed every watch', async () => {
  await cluster.apply(definition('reconnect', viewers('b', 'a', 'ann')));
  await harness.plane.startApiServer();
  await admin.patch(RoleBinding, 'a/reconnect-b-view', { subjects: [user('eve')] });
  await expect.poll(() => cluster.subjects('a/reconnect-b-view')).toEqual(['ann']);
});

test('once converged, running every key again makes no request', async () => {
  const subjects = [
    user('ann'),
    account('quiet', 'a', { imagePullSecrets: ['one'], labels: { tier: '1' } }),
    account('plain', 'b', { automountServiceAccountToken: false }),
  ];
  const entry = { ...viewers('b', { matchLabels: { env: 'dev' } }), subjects };
  await cluster.apply(definition('quiet', { ...entry, clusterRoleBindings: [{ clusterRole: 'view' }] }));
  await app.settled();
  const before = (await app.requests()).length;
  runs.length = 0;
  await Promise.all([roles.watcher.stop(), roles.pool.stop()]);
  // A new version of a controller has all of its keys run again.
  app.runtime.controllers = app.runtime.controllers.map((loaded) => ({ ...loaded, version: 'next' }));
  Object.assign(roles, await app.start());
  await expect
    .poll(() => runs)
    .toEqual(expect.arrayContaining(['rbac /quiet', 'rbac-cluster /quiet', 'rbac-namespace c/quiet']));
  await app.settled();
  const requests = (await app.requests()).slice(before);
  expect(requests.filter(({ verb, resource }) => resource && verb !== 'watch' && verb !== 'list')).toEqual(
    [],
  );
});
