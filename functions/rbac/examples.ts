// Sample objects for `longshore dev`.
import { type KubeObject, Namespace } from 'longshore';
import { RBACDefinition } from './resource.ts';

const examples: KubeObject[] = [
  Namespace.of({ metadata: { name: 'web-staging', labels: { team: 'web' } } }),
  Namespace.of({ metadata: { name: 'web-production', labels: { team: 'web' } } }),
  Namespace.of({ metadata: { name: 'ci' } }),
  RBACDefinition.of({
    metadata: { name: 'web-team' },
    rbacBindings: [
      {
        name: 'developers',
        subjects: [
          { kind: 'User', name: 'jane@example.com' },
          { kind: 'Group', name: 'web-developers' },
        ],
        roleBindings: [{ clusterRole: 'edit', namespaceSelector: { matchLabels: { team: 'web' } } }],
      },
    ],
  }),
  RBACDefinition.of({
    metadata: { name: 'platform' },
    rbacBindings: [
      {
        name: 'auditors',
        subjects: [{ kind: 'Group', name: 'auditors' }],
        clusterRoleBindings: [{ clusterRole: 'view' }],
      },
      {
        name: 'deployer',
        subjects: [
          { kind: 'ServiceAccount', name: 'deployer', namespace: 'ci', imagePullSecrets: ['registry'] },
        ],
        roleBindings: [{ clusterRole: 'edit', namespaceSelector: { matchNames: ['web-*'] } }],
      },
    ],
  }),
];

export default examples;
