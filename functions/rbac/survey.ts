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
import { desiredIn, type Owner, ownerFrom } from './desired.ts';
import {
  accountsByHolder,
  clusterRoleBindingsByHolder,
  definitionsReaching,
  ownedBy,
  roleBindingsByHolder,
} from './indexes.ts';
import { type Intent, targetsOf } from './intent.ts';
import type { Limits } from './limits.ts';
import { ownersOf } from './ownership.ts';
import { RBACDefinition } from './resource.ts';
import type { Binding, Children, Situation } from './situation.ts';
import { reaches, type Scope } from './targets.ts';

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

export function namedNamespaces(intent: Intent): string[] {
  return [
    ...new Set(targetsOf(intent).flatMap((target) => (target.type === 'namespace' ? target.name : []))),
  ];
}

/** The namespaces that a definition names, existing or not, and those that it selects. */
export async function reachedScopes(reader: Reader, intent: Intent): Promise<Scope[]> {
  const selectors = targetsOf(intent).filter(({ type }) => type === 'selector');
  const all = selectors.length > 0 ? await reader.list(Namespace) : [];
  const named = await Promise.all(namedNamespaces(intent).map((namespace) => readScope(reader, namespace)));
  const selected = all
    .map((object) => ({ namespace: object.metadata.name, object }))
    .filter((scope) => selectors.some((target) => reaches(target, scope)));
  return [...new Map([...named, ...selected].map((scope) => [scope.namespace, scope])).values()];
}

/** Gathers the situations of one definition. It lasts one run, and reads each other definition once. */
export class Survey {
  readonly owner: Owner | undefined;
  private readonly reader: Reader;
  private readonly name: string;
  private readonly limits: Limits;
  private readonly options: ReadOptions;
  private readonly sharers = new Map<string, Promise<Owner | undefined>>();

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

  /** Costs as much as the definition has and wants in the scope. `owned` spares the index reads. */
  async read(scope: Scope, owned?: Children): Promise<Situation> {
    const { bindings, accounts } = owned ?? (await this.readOwned(scope));
    const desired = desiredIn(scope, this.owner?.intent);
    const [allBindings, allAccounts] = await Promise.all([
      this.addHolders(bindingKind(scope), scope, bindings, desired.bindings),
      this.addHolders(ServiceAccount, scope, accounts, desired.accounts),
    ]);
    return this.situation(scope, { bindings: allBindings, accounts: allAccounts }, desired);
  }

  /** The situation with exactly these children. */
  async situation(
    scope: Scope,
    { bindings, accounts }: Children,
    desired = desiredIn(scope, this.owner?.intent),
  ): Promise<Situation> {
    const wanted = accounts.filter(({ metadata }) => desired.accounts.has(metadata.name));
    const dropsOne = accounts.some(
      ({ metadata: { name } }) => !desired.accounts.has(name) && !desired.heldAccounts.has(name),
    );
    const heirs = dropsOne && scope.object ? await definitionsReaching(this.reader, scope.object) : [];
    const others = [...new Set([...wanted.flatMap(ownersOf), ...heirs])].filter(
      (owner) => owner !== this.name,
    );
    const found = await Promise.all(others.map((other) => this.readSharer(other)));
    const sharers = new Map(found.flatMap((sharer) => (sharer ? [[sharer.name, sharer]] : [])));
    return { name: this.name, owner: this.owner, scope, desired, bindings, accounts, sharers };
  }

  private async readOwned({ namespace }: Scope): Promise<Children> {
    const value = ownedBy(this.name, namespace);
    if (namespace === undefined) {
      return {
        bindings: await this.reader.find(clusterRoleBindingsByHolder, value, this.options),
        accounts: [],
      };
    }
    const [bindings, accounts] = await Promise.all([
      this.reader.find(roleBindingsByHolder, value, { ...this.options, namespace }),
      this.reader.find(accountsByHolder, value, { ...this.options, namespace }),
    ]);
    return { bindings, accounts };
  }

  /** Adds whatever holds a wanted name and is not among `known`. */
  private async addHolders<T extends KubeObject>(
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

  private readSharer(name: string): Promise<Owner | undefined> {
    const sharer =
      this.sharers.get(name) ??
      this.reader.get(RBACDefinition, name, this.options).then((found) => ownerFrom(found, this.limits));
    this.sharers.set(name, sharer);
    return sharer;
  }
}
