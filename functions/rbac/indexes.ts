import {
  ClusterRoleBinding,
  defineIndex,
  type Index,
  type Kind,
  type KubeObject,
  type Namespace,
  RoleBinding,
  ServiceAccount,
} from 'longshore';
import { type Intent, intentOf, targetsOf } from './intent.ts';
import { ownersOf } from './ownership.ts';
import { RBACDefinition } from './resource.ts';
import type { Target } from './targets.ts';

export function ownedBy(definition: string, namespace?: string): string {
  return namespace === undefined ? `owned/${definition}` : `owned/${definition}/${namespace}`;
}

export function unownedNamed(name: string): string {
  return `unowned/${name}`;
}

function holderIndex<T extends KubeObject>(kind: Kind<T>): Index<T> {
  return defineIndex(kind, 'rbac-holder', (object) => {
    const { namespace, name } = object.metadata;
    const owners = ownersOf(object);
    if (owners.length === 0) return [unownedNamed(name)];
    return [...new Set(owners.flatMap((owner) => [ownedBy(owner), ownedBy(owner, namespace)]))];
  });
}

export const roleBindingsByHolder = holderIndex(RoleBinding);
export const clusterRoleBindingsByHolder = holderIndex(ClusterRoleBinding);
export const accountsByHolder = holderIndex(ServiceAccount);

export function wanting(kind: string, name: string): string {
  return `${kind}/${name}`;
}

function wantedNames({ grants, accounts }: Intent): string[] {
  return [
    ...grants.map(({ name, target }) =>
      wanting(target.type === 'cluster' ? ClusterRoleBinding.kind : RoleBinding.kind, name),
    ),
    ...accounts.map(({ name }) => wanting(ServiceAccount.kind, name)),
  ];
}

/** Files a selector under one label that it requires, so that most namespaces never meet it. */
function targetValues(target: Target): string[] {
  if (target.type === 'namespace') return [`namespace/${target.name}`];
  if (target.type !== 'selector') return [];
  const { matchLabels = {}, matchExpressions = [] } = target.selector;
  const [label] = Object.entries(matchLabels);
  if (label) return [`label/${label.join('=')}`];
  const term = matchExpressions.find(({ operator }) => operator === 'In');
  return term?.values?.map((value) => `label/${term.key}=${value}`) ?? ['any-namespace'];
}

/** Every definition that reaches the namespace is filed under one of these. */
export function namespaceValues({ metadata: { name, labels = {} } }: Namespace): string[] {
  const labelValues = Object.entries(labels).map((label) => `label/${label.join('=')}`);
  return ['any-namespace', `namespace/${name}`, ...labelValues];
}

/** By the namespaces they may reach and the names they want. Limits only narrow both, so they are left out. */
export const definitionsByInterest = defineIndex(RBACDefinition, 'rbac-interest', (definition) => {
  const intent = intentOf(definition);
  return [...new Set([...targetsOf(intent).flatMap(targetValues), ...wantedNames(intent)])];
});
