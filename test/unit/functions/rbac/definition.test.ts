import { describe, expect, test } from 'vitest';
import examples from '../../../../functions/rbac/examples.ts';
import {
  definitionProblems,
  parseAllowedRoles,
  rbacControllers,
  RBACDefinition,
} from '../../../../functions/rbac/index.ts';
import { rbacOf } from '../../../../worker/manifests/rbac.ts';
import { account, definition, user, viewers } from '../../../support/rbac.ts';

const found = (entry: object, limits?: object) =>
  definitionProblems(definition('d', { name: 'b', subjects: [], ...entry }), limits).map(
    ({ reason, field, message }) => `${reason} ${field?.replace('rbacBindings[0].', '')}: ${message}`,
  );
const selecting = (namespaceSelector: object) => ({
  roleBindings: [{ clusterRole: 'view', namespaceSelector }],
});

describe('definitionProblems', () => {
  test.each<[object, RegExp]>([
    [{ roleBindings: [{ namespace: 'a' }] }, /^Invalid roleBindings\[0\]: needs a clusterRole or a role/],
    [{ roleBindings: [{ role: 'r' }] }, /^Invalid roleBindings\[0\]: needs a namespace/],
    [selecting({}), /needs a namespace/],
    [selecting({ matchExpressions: [] }), /needs a namespace/],
    [selecting({ matchExpressions: [{ key: 'a', operator: 'In' }] }), /\[0\]\.namespaceSelector: .*In needs/],
    [selecting({ matchExpressions: [{ key: 'a', operator: 'Exists', values: ['b'] }] }), /takes no values/],
    [selecting({ matchLabels: { 'a b': 'c' } }), /matchLabels: the key "a b"/],
    [selecting({ matchNames: ['ok-*', 'team-[ab]'] }), /matchNames\[1\]/],
    [selecting({ matchLabels: {} }), /namespaceSelector: matchLabels has no label with a value/],
    [selecting({ matchLabels: {}, matchNames: ['*'] }), /matchLabels has no label with a value/],
    [selecting({ matchLabels: null, matchNames: ['*'] }), /matchLabels has no label with a value/],
    [selecting({ matchLabels: { a: 'b', team: null } }), /the label "team" has no value/],
    [selecting({ matchLabels: { a: 'b' }, matchNames: null }), /matchNames has no value/],
    [selecting({ matchLabels: { a: 'b' }, matchExpressions: null }), /matchExpressions has no value/],
    [
      selecting({ matchExpressions: [{ key: 'a', operator: 'NotIn', values: ['b', ''] }] }),
      /NotIn has an empty value/,
    ],
    [{ subjects: [{ ...account('bot'), namespace: '' }] }, /^Invalid subjects\[0\]: has a blank namespace/],
    [{ subjects: [{ ...account('bot'), namespace: null }] }, /^Invalid subjects\[0\]: has a blank namespace/],
    [{ roleBindings: [{ role: 'r', namespace: 'No' }] }, /roleBindings\[0\]\.namespace: "No" is not/],
    [{ clusterRoleBindings: [{ clusterRole: '' }] }, /"" is not a valid ClusterRole name/],
    [{ name: 'a/b', clusterRoleBindings: [{ clusterRole: 'view' }] }, /cannot hold "\/"/],
    [{ subjects: [user('')] }, /^Invalid subjects\[0\]: needs a name/],
    [{ subjects: [account('Bot', 'a')] }, /"Bot" is not a valid ServiceAccount name/],
    [
      { subjects: [account('bot')], clusterRoleBindings: [{ clusterRole: 'view' }] },
      /needs a namespace to be/,
    ],
    [{ subjects: [account('bot', 'a', { perNamespace: true })] }, /both namespace and perNamespace/],
    [{ subjects: [account('bot', 'a', { create: false, imagePullSecrets: ['s'] })] }, /no effect/],
    [{ subjects: [account('bot', 'a', { imagePullSecrets: ['a,b'] })] }, /imagePullSecrets: "a,b"/],
    [{ subjects: [account('bot', 'a', { labels: { 'rbac-manager': 'x' } })] }, /labels: .* is reserved/],
    [{ subjects: [account('bot', 'a', { labels: { a: 'b c' } })] }, /not a valid label/],
    [{ subjects: [account('bot', 'a', { annotations: { 'a b': '' } })] }, /not a valid annotation key/],
    [
      {
        roleBindings: [
          { clusterRole: 'r-a', namespace: 'a' },
          { role: 'r', namespace: 'a' },
        ],
      },
      /^Conflict roleBindings\[1\]: the name d-b-r-a is taken by rbacBindings\[0\]\.roleBindings\[0\]/,
    ],
  ])('%j', (entry, problem) => {
    expect(found(entry)).toEqual([expect.stringMatching(problem)]);
  });

  test('finds the nulls that kubectl dropped, unless the field was written since', () => {
    const written = (namespace, matchLabels) =>
      definition('d', { ...viewers('b', { matchLabels }), subjects: [{ ...account('bot'), ...namespace }] });
    const fields = (
      stored: any,
      applied = JSON.stringify(written({ namespace: null }, { a: 'b', team: null })),
    ) => {
      stored.metadata.annotations = { 'kubectl.kubernetes.io/last-applied-configuration': applied };
      return definitionProblems(stored).map(({ field }) => field);
    };
    expect(fields(written({}, { a: 'b' }))).toEqual([
      'rbacBindings[0].subjects[0]',
      'rbacBindings[0].roleBindings[0].namespaceSelector',
    ]);
    expect(fields(written({ namespace: 'a' }, { a: 'b', team: 'x' }))).toEqual([]);
    for (const applied of ['null', '{null', '{"rbacBindings":[null]}'])
      expect(fields(written({}, { a: 'b' }), applied)).toEqual([]);
  });

  test('reports what the installation forbids', () => {
    const entry = {
      subjects: [account('bot', 'b')],
      clusterRoleBindings: [{ clusterRole: 'view' }],
      roleBindings: [{ role: 'view', namespace: 'a' }],
    };
    expect(found(entry)).toEqual([]);
    expect(
      found(entry, { allowedRoles: parseAllowedRoles('view'), confined: true, namespaces: ['a'] }),
    ).toEqual([
      expect.stringMatching(/^OutsideWatchedNamespaces clusterRoleBindings\[0\]/),
      expect.stringMatching(/^RoleNotAllowed roleBindings\[0\]: Role view/),
      expect.stringMatching(/^OutsideWatchedNamespaces subjects\[0\]\.namespace/),
    ]);
  });

  test('finds nothing in a repeated entry name, or in the examples', () => {
    const repeated = definition('d', viewers('b', 'a', 'ann'), viewers('b', 'a', 'bob'));
    const definitions = [repeated, ...examples.filter(({ kind }) => kind === RBACDefinition.kind)];
    expect(definitions.map((one) => definitionProblems(one))).toEqual([[], [], []]);
  });
});

describe('the allow-list', () => {
  const bindRules = (text?: string) =>
    rbacOf(rbacControllers({ allowedRoles: parseAllowedRoles(text) }), {
      namespaces: undefined,
      systemNamespace: 'system',
    })
      .flatMap((object: any) => object.rules ?? [])
      .filter(({ verbs }) => verbs.includes('bind'))
      .flatMap(({ resources, resourceNames }) => resources.map((name: string) => [name, resourceNames]));

  test('limits the bind permission, and leaves out a kind that it does not name', () => {
    expect(bindRules(' view, ClusterRole/system:edit ,Role/deployer,')).toEqual(
      expect.arrayContaining([
        ['clusterroles', ['system:edit', 'view']],
        ['roles', ['deployer']],
      ]),
    );
    expect(bindRules('view')).toEqual([['clusterroles', ['view']]]);
    expect(bindRules('')).toEqual([
      ['clusterroles', undefined],
      ['roles', undefined],
    ]);
  });

  test.each([
    [' , ', 'names no role'],
    ['view edit', 'commas'],
    ['team-*', 'wildcard'],
    ['role/x', 'is not NAME'],
    ['Role/', 'is not NAME'],
  ])('refuses %j', (text, cause) => {
    expect(() => parseAllowedRoles(text)).toThrow(new RegExp(`^LONGSHORE_RBAC_ALLOWED_ROLES.*${cause}`));
  });
});
