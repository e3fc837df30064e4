import {
  ClusterRoleBinding,
  defineIndex,
  type Index,
  type Kind,
  type KubeObject,
  type Namespace,
  type Reader,
  RoleBinding,
  ServiceAccount,
} from 'longshore';
import { type Intent, intentOf, targetsOf } from './intent.ts';
import { ownersOf, possibleOwnersOf } from './ownership.ts';
import { RBACDefinition } from './resource.ts';
import { mayReach, type Target } from './targets.ts';

/** What a definition owns, and the bindings that it may have lost. */
export function ownedBy(definition: string, namespace?: string): string {
  return namespace === undefined ? `owned/${definition}` : `owned/${definition}/${namespace}`;
}

export function unownedNamed(name: string): string {
  return `unowned/${name}`;
}

export function possiblyOwnedBy(definition: string): string {
  return `possibly-owned/${definition}`;
}

function holderIndex<T extends KubeObject>(kind: Kind<T>): Index<T> {
  return defineIndex(kind, 'rbac-holder', (object) => {
    const { namespace, name } = object.metadata;
    const owners = ownersOf(object);
    const possible = possibleOwnersOf(object);
    const held = [...owners, ...possible].flatMap((owner) => [ownedBy(owner), ownedBy(owner, namespace)]);
    return [
      ...new Set(held),
      ...possible.map(possiblyOwnedBy),
      ...(owners.length === 0 ? [unownedNamed(name)] : []),
    ];
  });
}

export const roleBindingsByHolder = holderIndex(RoleBinding);
export const clusterRoleBindingsByHolder = holderIndex(ClusterRoleBinding);
export const accountsByHolder = holderIndex(ServiceAccount);

/** A binding's name has its definition's in it. Accounts often share a name, so theirs goes with the namespace. */
export function wanting(kind: string, name: string, namespace = '*'): string {
  return `${kind}/${namespace}/${name}`;
}

function wantedNames({ grants, accounts }: Intent): string[] {
  return [
    ...grants.map(({ name, target }) =>
      wanting(target.type === 'cluster' ? ClusterRoleBinding.kind : RoleBinding.kind, name),
    ),
    ...accounts.flatMap(({ name, targets }) =>
      targets.map((target) =>
        wanting(ServiceAccount.kind, name, target.type === 'namespace' ? target.name : undefined),
      ),
    ),
  ];
}

/** Files a selector under one thing that it requires, so that most namespaces never meet it. */
function targetValues(target: Target): string[] {
  if (target.type === 'cluster') return [];
  if (target.type === 'namespace') return [`namespace/${target.name}`];
  const { matchLabels = {}, matchExpressions = [], matchNames } = target.selector;
  const [label] = Object.entries(matchLabels);
  if (label) return [`label/${label.join('=')}`];
  const listed = matchExpressions.find(({ operator }) => operator === 'In');
  if (listed?.values) return listed.values.map((value) => `label/${listed.key}=${value}`);
  const present = matchExpressions.find(({ operator }) => operator === 'Exists');
  if (present) return [`label/${present.key}`];
  return matchNames?.map(patternValue) ?? ['prefix/'];
}

/** The whole words before the first wildcard: `team-a-` for `team-a-dev*`. */
function patternValue(pattern: string): string {
  const wildcard = pattern.search(/[*?]/);
  if (wildcard < 0) return `namespace/${pattern}`;
  return `prefix/${pattern.slice(0, pattern.lastIndexOf('-', wildcard) + 1)}`;
}

/** Every definition that may reach the namespace is filed under one of these. */
export function namespaceValues({ metadata: { name, labels = {} } }: Namespace): string[] {
  const prefixes = ['', ...[...name.matchAll(/-/g)].map(({ index }) => name.slice(0, index + 1))];
  return [
    `namespace/${name}`,
    ...prefixes.map((prefix) => `prefix/${prefix}`),
    ...Object.entries(labels).flatMap(([key, value]) => [`label/${key}`, `label/${key}=${value}`]),
  ];
}

/** By the namespaces they may reach and the names they want. Limits only narrow both, so they are left out. */
export const definitionsByInterest = defineIndex(RBACDefinition, 'rbac-interest', (definition) => {
  const intent = intentOf(definition);
  return [...new Set([...targetsOf(intent).flatMap(targetValues), ...wantedNames(intent)])];
});

/** The names of the definitions that may want something in the namespace. */
export async function definitionsReaching(mirror: Reader, object: Namespace): Promise<string[]> {
  const scope = { namespace: object.metadata.name, object };
  const found = await Promise.all(
    namespaceValues(object).map((value) => mirror.find(definitionsByInterest, value)),
  );
  const candidates = new Map(found.flat().map((definition) => [definition.metadata.name, definition]));
  return [...candidates]
    .filter(([, definition]) => targetsOf(intentOf(definition)).some((target) => mayReach(target, scope)))
    .map(([name]) => name);
}
