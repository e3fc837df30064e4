import { isDeepStrictEqual } from 'node:util';
import {
  anyOf,
  ClusterRoleBinding,
  generationChanged,
  labelsChanged,
  Namespace,
  type ObjectKey,
  on,
  type Predicate,
  type Reader,
  RoleBinding,
  ServiceAccount,
  type Source,
  type Stored,
} from 'longshore';
import { desiredIn } from './desired.ts';
import {
  accountsByHolder,
  definitionsByInterest,
  definitionsReaching,
  ownedBy,
  roleBindingsByHolder,
  wanting,
} from './indexes.ts';
import { intentOf } from './intent.ts';
import { ownersOf, possibleOwnersOf } from './ownership.ts';
import { RBACDefinition } from './resource.ts';
import type { Child } from './situation.ts';
import { scopesInStatus } from './status.ts';
import { readScope, reachedScopes } from './survey.ts';

/** A relist can show a deletion and a creation as one update. */
const lifeChanged: Predicate = ({ metadata: before }, { metadata: after }) =>
  before.uid !== after.uid ||
  before.deletionTimestamp !== after.deletionTimestamp ||
  (after.deletionTimestamp !== undefined && !isDeepStrictEqual(before.finalizers, after.finalizers));

const intentChanged = anyOf(generationChanged, lifeChanged);

const problemsChanged: Predicate<RBACDefinition> = (before, after) =>
  !isDeepStrictEqual(before.status?.problems, after.status?.problems);

export const clusterWatches: Source[] = [
  on(RBACDefinition, {
    when: anyOf<RBACDefinition>(intentChanged, problemsChanged),
    map: ({ metadata: { name } }) => [{ name }],
  }),
  on(ClusterRoleBinding, { map: keysOfChild }),
];

export const namespaceWatches: Source[] = [
  on(RBACDefinition, { when: intentChanged, map: keysOfDefinition }),
  // Each namespace checks what a new status says of it, since it may have changed while the status was written.
  on(RBACDefinition, {
    when: problemsChanged,
    map: (definition) => keysIn(scopesInStatus(definition), definition.metadata.name),
  }),
  on(Namespace, { when: anyOf(labelsChanged, lifeChanged), map: keysOfNamespace }),
  on(RoleBinding, { map: keysOfChild }),
  on(ServiceAccount, { map: keysOfChild }),
];

function keysIn(namespaces: readonly (string | undefined)[], name: string): ObjectKey[] {
  return [...new Set(namespaces)].flatMap((namespace) =>
    namespace === undefined ? [] : { namespace, name },
  );
}

async function keysOfDefinition(definition: Stored<RBACDefinition>, mirror: Reader): Promise<ObjectKey[]> {
  const { name } = definition.metadata;
  // No read, so a forbidden namespace cannot keep the others from being named.
  if (mirror.namespaces) return keysIn(mirror.namespaces, name);
  const [reached, bindings, accounts] = await Promise.all([
    reachedScopes(mirror, intentOf(definition)),
    mirror.find(roleBindingsByHolder, ownedBy(name)),
    mirror.find(accountsByHolder, ownedBy(name)),
  ]);
  const occupied = [...bindings, ...accounts].map(({ metadata }) => metadata);
  return keysIn(
    [...reached, ...occupied].map(({ namespace }) => namespace),
    name,
  );
}

async function keysOfNamespace(object: Stored<Namespace>, mirror: Reader): Promise<ObjectKey[]> {
  const namespace = object.metadata.name;
  if (mirror.namespaces && !mirror.namespaces.includes(namespace)) return [];
  return (await definitionsReaching(mirror, object)).map((name) => ({ namespace, name }));
}

/** Its owners or possible owners, and the definitions that want its name and cannot have it. */
async function keysOfChild(child: Stored<Child>, mirror: Reader): Promise<ObjectKey[]> {
  const { namespace, name } = child.metadata;
  const definitions = [...ownersOf(child), ...possibleOwnersOf(child)];
  const found = await Promise.all(
    rivalValues(child).map((value) => mirror.find(definitionsByInterest, value)),
  );
  const rivals = found.flat().filter(({ metadata }) => !definitions.includes(metadata.name));
  if (rivals.length > 0) {
    const scope = await readScope(mirror, namespace);
    for (const rival of rivals) {
      const { accounts, bindings } = desiredIn(scope, intentOf(rival));
      const wanted = child.kind === ServiceAccount.kind ? accounts : bindings;
      if (wanted.has(name)) definitions.push(rival.metadata.name);
    }
  }
  return definitions.map((definition) => ({ namespace, name: definition }));
}

/** A managed account has no rivals: a definition that wants it becomes one more owner, or retries until it is. */
function rivalValues(child: Child): string[] {
  const {
    kind,
    metadata: { name, namespace },
  } = child;
  if (kind !== ServiceAccount.kind) return [wanting(kind, name)];
  return ownersOf(child).length > 0 ? [] : [wanting(kind, name), wanting(kind, name, namespace)];
}
