import { expect, test, vi } from 'vitest';
import { validateDefinition } from '../../../../functions/rbac/admission.ts';

test('rbac lets any side of a stored collision be removed, and refuses a collision elsewhere', () => {
  const [a, b] = [
    { name: 'x-y', subjects: [], clusterRoleBindings: [{ clusterRole: 'z' }] },
    { name: 'x', subjects: [], clusterRoleBindings: [{ clusterRole: 'y-z' }] },
  ];
  const inShop = [a, b].map(({ name, clusterRoleBindings: [role] }) => ({
    name,
    subjects: [],
    roleBindings: [{ ...role, namespace: 'shop' }],
  }));
  const definition = (...rbacBindings: any[]) => ({ metadata: { name: 'd' }, rbacBindings });
  const ctx = { old: definition(a, b, a, a), warn() {} };
  expect(validateDefinition(definition(b, a, a), ctx)).toEqual([]);
  expect(validateDefinition(definition(...inShop), ctx)).toMatchObject([
    { field: 'rbacBindings[1].roleBindings[0]' },
  ]);
});

test('rbac refuses a selector that a blank label value has emptied, and warns of a stored one', () => {
  const warn = vi.fn();
  const roleBindings = [{ team: 'a' }, {}].map((matchLabels) => ({
    clusterRole: 'view',
    namespaceSelector: { matchLabels },
  }));
  const definition = { metadata: { name: 'a' }, rbacBindings: [{ name: 'a', subjects: [], roleBindings }] };
  expect(validateDefinition(definition, { old: undefined, warn })).toMatchObject([
    { field: 'rbacBindings[0].roleBindings[1].namespaceSelector' },
  ]);
  expect(validateDefinition(definition, { old: definition, warn })).toEqual([]);
  expect(warn.mock.calls).toEqual([[expect.stringContaining('has no label with a value')]]);
});
