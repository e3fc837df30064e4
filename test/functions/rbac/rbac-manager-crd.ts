const string = { type: 'string' };
const listOf = (items: object) => ({ type: 'array', items });
const objectOf = (properties: object, ...required: string[]) => ({ type: 'object', properties, required });
const oneOf = (...values: string[]) => ({ ...string, enum: values });

const subject = objectOf(
  {
    kind: oneOf('User', 'Group', 'ServiceAccount'),
    name: string,
    namespace: string,
    imagePullSecrets: listOf(string),
    automountServiceAccountToken: { type: 'boolean' },
  },
  'kind',
  'name',
);

const namespaceSelector = objectOf({
  matchLabels: { type: 'object', additionalProperties: string },
  matchExpressions: listOf(
    objectOf(
      { key: string, operator: oneOf('In', 'NotIn', 'Exists', 'DoesNotExist'), values: listOf(string) },
      'key',
      'operator',
    ),
  ),
});

const entry = objectOf(
  {
    name: string,
    subjects: listOf(subject),
    clusterRoleBindings: listOf(objectOf({ clusterRole: string }, 'clusterRole')),
    roleBindings: listOf(
      objectOf({ clusterRole: string, role: string, namespace: string, namespaceSelector }),
    ),
  },
  'name',
  'subjects',
);

/** The shape of rbac-manager 1.10's CRD: no status subresource, and none of Longshore's fields. */
export const RBAC_MANAGER_CRD = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: 'rbacdefinitions.rbacmanager.reactiveops.io' },
  spec: {
    group: 'rbacmanager.reactiveops.io',
    scope: 'Cluster',
    names: {
      kind: 'RBACDefinition',
      plural: 'rbacdefinitions',
      singular: 'rbacdefinition',
      shortNames: ['rbd', 'rbacdef'],
    },
    versions: [
      {
        name: 'v1beta1',
        served: true,
        storage: true,
        schema: {
          openAPIV3Schema: objectOf(
            { rbacBindings: listOf(entry), status: { type: 'object' } },
            'rbacBindings',
          ),
        },
      },
    ],
  },
};
