// Reads the current state of one scope, from the mirror or the API server, into the snapshot that plan.ts decides on.
import {
  ClusterRoleBinding,
  type Kind,
  type KubeObject,
  Namespace,
  type Reader,
  type ReadOptions,
  RoleBinding,
  ServiceAccount,
  type Stored,
} from 'longshore';
import { type Desired, desiredIn, type Owner, ownerFrom } from './desired.ts';
import {
  accountsByOwner,
  clusterRoleBindingsByOwner,
  definitionsReaching,
  ownedBy,
  roleBindingsByOwner,
} from './indexes.ts';
import type { Limits } from './limits.ts';
import { ownersOf } from './ownership.ts';
import { type ParsedDefinition, targetsOf } from './parse.ts';
import { RBACDefinition } from './resource.ts';
import { reaches, type Scope } from './targets.ts';

export type Binding = RoleBinding | ClusterRoleBinding;
export type Child = Binding | ServiceAccount;

/** The objects in one scope that a definition owns, and any others that have a name that it wants. */
export interface Children {
  bindings: Stored<Binding>[];
  accounts: Stored<ServiceAccount>[];
}

/** Everything that `planFor` needs to know about one definition in one scope. */
export interface Snapshot extends Children {
  /** The definition's name. It is known even when the definition is gone and `owner` is undefined. */
  name: string;
  owner: Owner | undefined;
  scope: Scope;
  desired: Desired;
  /** The other definitions that own one of `accounts`, or may want one that this one drops, by name. */
  otherDefinitions: ReadonlyMap<string, Owner>;
}

export function bindingKind({ namespace }: Scope): Kind<Binding> {
  return namespace === undefined ? ClusterRoleBinding : RoleBinding;
}

export async function readScope(
  reader: Reader,
  namespace: string | undefined,
  options?: ReadOptions,
): Promise<Scope> {
  return namespace === undefined
    ? {}
    : { namespace, object: await reader.get(Namespace, namespace, options) };
}

export function namedNamespaces(parsed: ParsedDefinition): string[] {
  return [
    ...new Set(targetsOf(parsed).flatMap((target) => (target.type === 'namespace' ? target.name : []))),
  ];
}

/** The namespaces that a definition names, existing or not, and those that it selects. */
export async function reachedScopes(reader: Reader, parsed: ParsedDefinition): Promise<Scope[]> {
  const selectors = targetsOf(parsed).filter(({ type }) => type === 'selector');
  const all = selectors.length > 0 ? await reader.list(Namespace) : [];
  const named = await Promise.all(namedNamespaces(parsed).map((namespace) => readScope(reader, namespace)));
  const selected = all
    .map((object) => ({ namespace: object.metadata.name, object }))
    .filter((scope) => selectors.some((target) => reaches(target, scope)));
  return [...new Map([...named, ...selected].map((scope) => [scope.namespace, scope])).values()];
}

/** Reads the snapshots of one definition. It lasts for one reconcile, and reads each other definition once. */
export class SnapshotReader {
  readonly owner: Owner | undefined;
  private readonly reader: Reader;
  private readonly name: string;
  private readonly limits: Limits;
  private readonly options: ReadOptions;
  private readonly otherDefinitions = new Map<string, Promise<Owner | undefined>>();

  constructor(
    reader: Reader,
    name: string,
    definition: Stored<RBACDefinition> | undefined,
    limits: Limits,
    options: ReadOptions = {},
  ) {
    this.reader = reader;
    this.name = name;
    this.limits = limits;
    this.options = options;
    this.owner = ownerFrom(definition, limits);
  }

  /** Reads only what the definition owns or wants in the scope. A caller that already has the former passes `owned`. */
  async read(scope: Scope, owned?: Children): Promise<Snapshot> {
    const { bindings, accounts } = owned ?? (await this.readOwned(scope));
    const desired = desiredIn(scope, this.owner?.parsed);
    const [allBindings, allAccounts] = await Promise.all([
      this.addByName(bindingKind(scope), scope, bindings, desired.bindings),
      this.addByName(ServiceAccount, scope, accounts, desired.accounts),
    ]);
    return this.snapshot(scope, { bindings: allBindings, accounts: allAccounts }, desired);
  }

  /** Builds a snapshot with exactly these children, reading only the other definitions that affect them. */
  async snapshot(
    scope: Scope,
    { bindings, accounts }: Children,
    desired = desiredIn(scope, this.owner?.parsed),
  ): Promise<Snapshot> {
    const wanted = accounts.filter(({ metadata }) => desired.accounts.has(metadata.name));
    const dropsOne = accounts.some(
      ({ metadata: { name } }) => !desired.accounts.has(name) && !desired.retainedAccounts.has(name),
    );
    const candidates = dropsOne && scope.object ? await definitionsReaching(this.reader, scope.object) : [];
    const others = [...new Set([...wanted.flatMap(ownersOf), ...candidates])].filter(
      (owner) => owner !== this.name,
    );
    const found = await Promise.all(others.map((other) => this.readOther(other)));
    const otherDefinitions = new Map(found.flatMap((other) => (other ? [[other.name, other]] : [])));
    return { name: this.name, owner: this.owner, scope, desired, bindings, accounts, otherDefinitions };
  }

  private async readOwned({ namespace }: Scope): Promise<Children> {
    const value = ownedBy(this.name, namespace);
    if (namespace === undefined) {
      return {
        bindings: await this.reader.find(clusterRoleBindingsByOwner, value, this.options),
        accounts: [],
      };
    }
    const [bindings, accounts] = await Promise.all([
      this.reader.find(roleBindingsByOwner, value, { ...this.options, namespace }),
      this.reader.find(accountsByOwner, value, { ...this.options, namespace }),
    ]);
    return { bindings, accounts };
  }

  /** Adds the objects that have a wanted name and are not among `known`, whoever owns them. */
  private async addByName<T extends KubeObject>(
    kind: Kind<T>,
    { namespace }: Scope,
    known: Stored<T>[],
    wanted: ReadonlyMap<string, unknown>,
  ): Promise<Stored<T>[]> {
    const knownNames = new Set(known.map(({ metadata }) => metadata.name));
    const missing = [...wanted.keys()].filter((name) => !knownNames.has(name));
    const found = await Promise.all(
      missing.map((name) => this.reader.get(kind, { namespace, name }, this.options)),
    );
    return [...known, ...found.filter((object) => object !== undefined)];
  }

  private readOther(name: string): Promise<Owner | undefined> {
    const other =
      this.otherDefinitions.get(name) ??
      this.reader.get(RBACDefinition, name, this.options).then((found) => ownerFrom(found, this.limits));
    this.otherDefinitions.set(name, other);
    return other;
  }
}
