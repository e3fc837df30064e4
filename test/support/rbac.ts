/** Builders for the rbac tests, written from rbac-manager's behaviour and not from the function's code. */

export const API_VERSION = 'rbacmanager.reactiveops.io/v1beta1';
export const RBAC_GROUP = 'rbac.authorization.k8s.io';
export const PULL_SECRETS = 'rbacmanager.reactiveops.io/managed-pull-secrets';
export const ORIGIN = 'longshore.dev/rbac-origin';
export const LABEL = { 'rbac-manager': 'reactiveops' };

export const user = (name: string) => ({ kind: 'User' as const, name });

export const account = (name: string, namespace?: string, fields: object = {}) => ({
  kind: 'ServiceAccount' as const,
  name,
  ...(namespace && { namespace }),
  ...fields,
});

export const definition = (name: string, ...rbacBindings: any[]): any => ({
  apiVersion: API_VERSION,
  kind: 'RBACDefinition',
  metadata: { name },
  rbacBindings,
});

/** An entry that grants `view` to users in one namespace, or in those that a selector finds. */
export const viewers = (name: string, where: string | object, ...users: string[]) => ({
  name,
  subjects: users.map(user),
  roleBindings: [
    {
      clusterRole: 'view',
      ...(typeof where === 'string' ? { namespace: where } : { namespaceSelector: where }),
    },
  ],
});

/** A definition of nothing but a ServiceAccount of the same name, in namespace `a`. */
export const withAccount = (name: string, fields?: object) =>
  definition(name, { name: 'b', subjects: [account(name, 'a', fields)] });

export const ownerReference = ({ metadata: { name, uid } }: any) => ({
  apiVersion: API_VERSION,
  kind: 'RBACDefinition',
  name,
  uid,
  controller: true,
  blockOwnerDeletion: true,
});

/** A binding with the key `name` or `namespace/name`, to the role `Kind/name`. */
export function binding(key: string, role: string, subjects: object[], metadata: object = {}): any {
  const [name, namespace] = key.split('/').reverse();
  const [kind, roleName] = role.split('/');
  return {
    apiVersion: `${RBAC_GROUP}/v1`,
    kind: namespace ? 'RoleBinding' : 'ClusterRoleBinding',
    metadata: { name, namespace, ...metadata },
    roleRef: { apiGroup: RBAC_GROUP, kind, name: roleName },
    subjects,
  };
}

export const keyOf = ({ metadata }: any): string =>
  [metadata.namespace, metadata.name].filter(Boolean).join('/');

export const subjectNames = (object: any): string[] | undefined =>
  object && (object.subjects ?? []).map(({ name }: any) => name);

export const secretNames = (object: any): string[] | undefined =>
  object && (object.imagePullSecrets ?? []).map(({ name }: any) => name);
