import type { ClusterRoleBinding, MergePatch, RoleBinding, ServiceAccount, Stored } from 'longshore';
import type { Desired, Owner } from './desired.ts';
import type { Problem } from './problems.ts';
import type { Scope } from './targets.ts';

export type Binding = RoleBinding | ClusterRoleBinding;
export type Child = Binding | ServiceAccount;

/** The objects in one scope that a definition owns, and those that hold a name it wants. */
export interface Children {
  bindings: Stored<Binding>[];
  accounts: Stored<ServiceAccount>[];
}

/** All that the decision about one definition in one scope depends on. */
export interface Situation extends Children {
  /** The definition's name, which outlives it. */
  name: string;
  owner: Owner | undefined;
  scope: Scope;
  desired: Desired;
  /** The other definitions that own one of `accounts`, or may want one that this one drops, by name. */
  sharers: ReadonlyMap<string, Owner>;
}

export type Change =
  | { action: 'create'; object: Child }
  | { action: 'update'; object: Stored<Child>; patch: MergePatch<RoleBinding & ServiceAccount> }
  | { action: 'delete'; object: Stored<Child> };

/** The writes that would settle a situation, in order, and what they cannot mend. */
export interface Plan {
  changes: Change[];
  problems: Problem[];
}

export function describeChange({ action, object }: Change): string {
  return `${action} ${object.kind} ${object.metadata.name}`;
}
