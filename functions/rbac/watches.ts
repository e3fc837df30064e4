// Maps each watch event to the keys that must be reconciled, like controller-runtime's EnqueueRequestsFromMapFunc.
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
  accountsByOwner,
  definitionsByTarget,
  definitionsReaching,
  ownedBy,
  roleBindingsByOwner,
  wantedName,
} from './indexes.ts';
import { ownersOf, possibleOwnersOf } from './ownership.ts';
import { parseDefinition } from './parse.ts';
import { RBACDefinition } from './resource.ts';
import { type Child, reachedScopes, readScope } from './snapshot.ts';
import { scopesInStatus } from './status.ts';

/**
 * Passes when an object is replaced or its deletion advances. A relist can show a deletion and a creation as one update
 * with a new UID.
 */
const lifecycleChanged: Predicate = ({ metadata: before }, { metadata: after }) =>
  before.uid !== after.uid ||
  before.deletionTimestamp !== after.deletionTimestamp ||
  (after.deletionTimestamp !== undefined && !isDeepStrictEqual(before.finalizers, after.finalizers));

const definitionChanged = anyOf(generationChanged, lifecycleChanged);

const problemsChanged: Predicate<RBACDefinition> = (before, after) =>
  !isDeepStrictEqual(before.status?.problems, after.status?.problems);

export const clusterWatches: Source[] = [
  on(RBACDefinition, {
    when: anyOf<RBACDefinition>(definitionChanged, problemsChanged),
    map: ({ metadata: { name } }) => [{ name }],
  }),
  on(ClusterRoleBinding, { map: keysOfChild }),
];

export const namespaceWatches: Source[] = [
  on(RBACDefinition, { when: definitionChanged, map: keysOfDefinition }),
  // A namespace may have changed while the status was being written, so each one that the new status names is checked
  // again.
  on(RBACDefinition, {
    when: problemsChanged,
    map: (definition) => keysIn(scopesInStatus(definition), definition.metadata.name),
  }),
  on(Namespace, { when: anyOf(labelsChanged, lifecycleChanged), map: keysOfNamespace }),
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
  // A confined installation enqueues all of its namespaces without reading, so that a forbidden one cannot fail the
  // mapping.
  if (mirror.namespaces) return keysIn(mirror.namespaces, name);
  const [reached, bindings, accounts] = await Promise.all([
    reachedScopes(mirror, parseDefinition(definition)),
    mirror.find(roleBindingsByOwner, ownedBy(name)),
    mirror.find(accountsByOwner, ownedBy(name)),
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

/** The keys of a child's owners or possible owners, and of the definitions that want its name but cannot have it. */
async function keysOfChild(child: Stored<Child>, mirror: Reader): Promise<ObjectKey[]> {
  const { namespace, name } = child.metadata;
  const definitions = [...ownersOf(child), ...possibleOwnersOf(child)];
  const found = await Promise.all(
    contenderValues(child).map((value) => mirror.find(definitionsByTarget, value)),
  );
  const contenders = found.flat().filter(({ metadata }) => !definitions.includes(metadata.name));
  if (contenders.length > 0) {
    const scope = await readScope(mirror, namespace);
    for (const contender of contenders) {
      const { accounts, bindings } = desiredIn(scope, parseDefinition(contender));
      const wanted = child.kind === ServiceAccount.kind ? accounts : bindings;
      if (wanted.has(name)) definitions.push(contender.metadata.name);
    }
  }
  return definitions.map((definition) => ({ namespace, name: definition }));
}

/**
 * The index values of the definitions that may be waiting for this child's name. Nobody waits for a managed account,
 * since a definition that wants it just becomes another owner.
 */
function contenderValues(child: Child): string[] {
  const {
    kind,
    metadata: { name, namespace },
  } = child;
  if (kind !== ServiceAccount.kind) return [wantedName(kind, name)];
  return ownersOf(child).length > 0 ? [] : [wantedName(kind, name), wantedName(kind, name, namespace)];
}
