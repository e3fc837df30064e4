// Proves that a watcher and a worker converge beside objects that are large, deeply nested or made by someone else.
// With LARGE_OBJECTS=400 it runs at the size for which the docs state the watcher's memory, and prints that memory.
import { readFileSync } from 'node:fs';
import { ClusterRoleBinding, ConfigMap, RoleBinding } from 'longshore';
import { afterAll, beforeAll, expect, test } from 'vitest';
import rbac from '../../functions/rbac/index.ts';
import { RBACDefinition } from '../../functions/rbac/resource.ts';
import page, { Page } from '../../worker/tools/init/template/controller.ts';
import { type Harness, startHarness } from '../support/harness.ts';
import { compiled } from '../support/compiled-functions.ts';

const LARGE_OBJECTS = Number(process.env.LARGE_OBJECTS ?? 20);
const namespace = 'shop';

let harness: Harness;
beforeAll(async () => void (harness = await startHarness()));
afterAll(() => harness.stop());

test('watch and work converge beside large, deep and hand-made objects', async () => {
  const { admin } = harness;
  const app = await harness.install([...rbac, page]);
  await admin.createNamespace(namespace);
  const at = (name: string) => ({ name, namespace });
  const putPage = (name: string, html: string) =>
    admin.apply(Page.of({ metadata: at(name), spec: { html } }));
  const html = async (name: string) =>
    (await admin.get(ConfigMap, `${namespace}/${name}`))?.data['index.html'];
  const ready = async (kind, key: string) =>
    (await admin.get(kind, key)).status?.conditions?.find(({ type }) => type === 'Ready');

  for (let i = 0; i < LARGE_OBJECTS; i++) {
    await admin.create(ConfigMap.of({ metadata: at(`large-${i}`), data: { text: 'x'.repeat(1_000_000) } }));
  }
  // A Page can nest only if its CRD keeps unknown fields.
  const crd = await admin.get(
    { apiVersion: 'apiextensions.k8s.io/v1', kind: 'CustomResourceDefinition' },
    'pages.web.example.com',
  );
  crd.spec.versions[0].schema.openAPIV3Schema.properties.spec['x-kubernetes-preserve-unknown-fields'] = true;
  await admin.apply({ ...crd, metadata: { name: crd.metadata.name }, status: undefined });
  const deep = JSON.stringify(Page.of({ metadata: at('deep'), spec: { html: '', more: 0 } as any })).replace(
    '"more":0',
    `"more":${'['.repeat(5000)}${']'.repeat(5000)}`,
  );
  const pages = `/apis/${Page.apiVersion}/namespaces/${namespace}/pages`;
  await expect
    .poll(() => admin.request('POST', `${pages}?fieldValidation=Strict`, Buffer.from(deep)))
    .toBeDefined();

  const roleRef = { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: 'view' };
  const byHand = await Promise.all([
    admin.create(ConfigMap.of({ metadata: at('taken'), data: { 'index.html': 'by hand' } })),
    admin.create(
      ClusterRoleBinding.of({
        metadata: { name: 'taken-team-view' },
        roleRef,
        subjects: [{ kind: 'User', name: 'ops' }],
      }),
    ),
  ]);
  const putDefinition = (name: string, user: string, grants: object) =>
    admin.apply(
      RBACDefinition.of({
        metadata: { name },
        rbacBindings: [{ name: 'team', subjects: [{ kind: 'User', name: user }], ...grants }],
      }),
    );
  const edit = { roleBindings: [{ clusterRole: 'edit', namespace }] };
  await Promise.all([
    putPage('home', 'one'),
    putPage('taken', 'ours'),
    putDefinition('web', 'ann', edit),
    putDefinition('taken', 'ann', { clusterRoleBindings: [{ clusterRole: 'view' }] }),
  ]);

  const start = (role: string, env = {}) => app.spawn([role, '--functions', `rbac,${compiled('page')}`], env);
  const watcher = start('watch', { NODE_OPTIONS: '--max-old-space-size=128' });
  const worker = start('work');
  const editor = async () => (await admin.get(RoleBinding, `${namespace}/web-team-edit`))?.subjects[0].name;
  const state = async () => [await html('home'), await editor()];
  await expect.poll(state, { timeout: 300_000 }).toEqual(['one', 'ann']);
  await Promise.all([putPage('home', 'two'), putDefinition('web', 'bob', edit)]);
  await expect.poll(state).toEqual(['two', 'bob']);

  await expect
    .poll(() => ready(Page, `${namespace}/deep`))
    .toMatchObject({ status: 'False', reason: 'TooDeep' });
  await expect
    .poll(() => ready(Page, `${namespace}/taken`))
    .toMatchObject({ status: 'False', reason: 'NotOwned' });
  await expect.poll(() => ready(RBACDefinition, 'taken')).toMatchObject({ status: 'False' });
  expect([
    await admin.get(ConfigMap, `${namespace}/taken`),
    await admin.get(ClusterRoleBinding, 'taken-team-view'),
  ]).toEqual(byHand);
  await Promise.all([watcher.ready(), worker.ready()]);
  if (process.env.LARGE_OBJECTS) {
    for (const [role, { pid }] of Object.entries({ watcher, worker })) {
      console.log(role, /VmHWM.*/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![0]);
    }
  }
});
