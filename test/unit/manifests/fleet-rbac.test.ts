import { expect, test } from 'vitest';
import { rbacControllers } from '../../../functions/rbac/controllers.ts';
import { rbacOf } from '../../../worker/manifests/rbac.ts';

test('with --tenants, Secrets are allowed in those namespaces alone', () => {
  const hub = { sources: ['argocd'], tenants: ['argocd'] };
  const roles = (rbacOf([], { namespaces: undefined, systemNamespace: 'system', hub }) as any[]).flatMap(
    ({ metadata, rules = [] }) =>
      rules.flatMap(({ resources, verbs }: any) =>
        resources.includes('secrets') ? [[metadata.namespace, verbs]] : [],
      ),
  );
  expect(roles).toEqual([
    ['argocd', ['list', 'watch', 'create', 'patch']],
    ['system', ['list', 'watch', 'create', 'patch']],
  ]);
});

test('a confined member gets no cluster-wide right to grant access', () => {
  const options = { namespaces: ['a'], systemNamespace: 'system', member: true };
  const { rules } = (rbacOf(rbacControllers(), options) as any[]).find(({ kind }) => kind === 'ClusterRole');
  const writing = rules.filter(({ verbs }: any) =>
    verbs.some((verb: string) => !/^(get|list|watch)$/.test(verb)),
  );
  expect(writing.flatMap(({ resources }: any) => resources)).toEqual([
    'rbacdefinitions/finalizers',
    'rbacdefinitions/status',
  ]);
});
