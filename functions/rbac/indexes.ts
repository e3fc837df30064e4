// Indexes on the mirror, like controller-runtime's field indexers: children by their owners, and definitions by the
// namespaces and names that they want. They keep a reconcile's cost independent of the size of the cluster. The
// indexes' names and values are stored in Redis, so they must not change.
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
import { ownersOf, possibleOwnersOf } from './ownership.ts';
import { type ParsedDefinition, parseDefinition, targetsOf } from './parse.ts';
import { RBACDefinition } from './resource.ts';
import { mayReach, type Target } from './targets.ts';

/** The index value of what a definition owns, and of the bindings that it possibly owns. */
export function ownedBy(definition: string, namespace?: string): string {
  return namespace === undefined ? `owned/${definition}` : `owned/${definition}/${namespace}`;
}

export function unownedNamed(name: string): string {
  return `unowned/${name}`;
}

export function possiblyOwnedBy(definition: string): string {
  return `possibly-owned/${definition}`;
}

function ownerIndex<T extends KubeObject>(kind: Kind<T>): Index<T> {
  return defineIndex(kind, 'rbac-holder', (object) => {
    const { namespace, name } = object.metadata;
    const owners = ownersOf(object);
    const possible = possibleOwnersOf(object);
    const owned = [...owners, ...possible].flatMap((owner) => [ownedBy(owner), ownedBy(owner, namespace)]);
    return [
      ...new Set(owned),
      ...possible.map(possiblyOwnedBy),
      ...(owners.length === 0 ? [unownedNamed(name)] : []),
    ];
  });
}

export const roleBindingsByOwner = ownerIndex(RoleBinding);
export const clusterRoleBindingsByOwner = ownerIndex(ClusterRoleBinding);
export const accountsByOwner = ownerIndex(ServiceAccount);

/**
 * The index value of the definitions that want an object of this name. A binding's name contains its definition's, so
 * it is selective alone. Accounts often share a name, so their namespace is included where it is known.
 */
export function wantedName(kind: string, name: string, namespace = '*'): string {
  return `${kind}/${namespace}/${name}`;
}

function wantedNames({ grants, accounts }: ParsedDefinition): string[] {
  return [
    ...grants.map(({ name, target }) =>
      wantedName(target.type === 'cluster' ? ClusterRoleBinding.kind : RoleBinding.kind, name),
    ),
    ...accounts.flatMap(({ name, targets }) =>
      targets.map((target) =>
        wantedName(ServiceAccount.kind, name, target.type === 'namespace' ? target.name : undefined),
      ),
    ),
  ];
}

/**
 * The index values of a target. A selector is indexed by one term that it requires, so that most namespaces never look
 * it up.
 */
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

/** Indexes a pattern by the whole words before its first wildcard: `team-a-` for `team-a-dev*`. */
function patternValue(pattern: string): string {
  const wildcard = pattern.search(/[*?]/);
  if (wildcard < 0) return `namespace/${pattern}`;
  return `prefix/${pattern.slice(0, pattern.lastIndexOf('-', wildcard) + 1)}`;
}

/** Every definition that may reach the namespace is indexed under one of these values. */
export function namespaceValues({ metadata: { name, labels = {} } }: Namespace): string[] {
  const prefixes = ['', ...[...name.matchAll(/-/g)].map(({ index }) => name.slice(0, index + 1))];
  return [
    `namespace/${name}`,
    ...prefixes.map((prefix) => `prefix/${prefix}`),
    ...Object.entries(labels).flatMap(([key, value]) => [`label/${key}`, `label/${key}=${value}`]),
  ];
}

/**
 * Indexes definitions by the namespaces that they may reach and the names that they want. `Limits` can only narrow
 * both, so it is ignored here.
 */
export const definitionsByTarget = defineIndex(RBACDefinition, 'rbac-interest', (definition) => {
  const parsed = parseDefinition(definition);
  return [...new Set([...targetsOf(parsed).flatMap(targetValues), ...wantedNames(parsed)])];
});

/** The names of the definitions that may want something in the namespace. */
export async function definitionsReaching(mirror: Reader, object: Namespace): Promise<string[]> {
  const scope = { namespace: object.metadata.name, object };
  const found = await Promise.all(
    namespaceValues(object).map((value) => mirror.find(definitionsByTarget, value)),
  );
  const candidates = new Map(found.flat().map((definition) => [definition.metadata.name, definition]));
  return [...candidates]
    .filter(([, definition]) =>
      targetsOf(parseDefinition(definition)).some((target) => mayReach(target, scope)),
    )
    .map(([name]) => name);
}
