// Sample objects for `longshore dev`.
import { type KubeObject, Namespace } from 'longshore';
import { FleetRBACDefinition } from './resource.ts';

const examples: KubeObject[] = [
  Namespace.of({ metadata: { name: 'shop' } }),
  FleetRBACDefinition.of({
    metadata: { namespace: 'shop', name: 'on-call' },
    spec: {
      clusterSelector: {
        matchExpressions: [{ key: 'env', operator: 'In', values: ['staging', 'production'] }],
      },
      rbacBindings: [
        {
          name: 'responders',
          subjects: [{ kind: 'Group', name: 'on-call' }],
          clusterRoleBindings: [{ clusterRole: 'view' }],
        },
      ],
    },
  }),
  FleetRBACDefinition.of({
    metadata: { namespace: 'shop', name: 'testers' },
    spec: {
      clusterSelector: { matchLabels: { env: 'staging' } },
      rbacBindings: [
        {
          name: 'testers',
          subjects: [{ kind: 'Group', name: 'testers' }],
          roleBindings: [{ clusterRole: 'edit', namespace: 'default' }],
        },
      ],
    },
  }),
];

export default examples;
