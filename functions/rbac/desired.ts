import { encodeJson, type Stored, type Subject } from 'longshore';
import { collisionMessage, type Grant, type Intent, intentOf } from './intent.ts';
import { type Limits, type RoleName, sameRole } from './limits.ts';
import type { Identity } from './ownership.ts';
import { type Problem, scopeProblem } from './problems.ts';
import type { RBACDefinition } from './resource.ts';
import { type AccountSettings, bindingSubject, subjectId, union } from './subjects.ts';
import { mayReach, reaches, type Scope } from './targets.ts';

/** A definition that still wants its children. */
export interface Owner extends Identity {
  generation: number | undefined;
  intent: Intent;
  /** While `deleting`, nothing is created. While `orphaning`, nothing is touched. */
  state: 'active' | 'deleting' | 'orphaning';
}

export interface WantedBinding {
  role: RoleName;
  subjects: Subject[];
  heldAccounts: Set<string>;
}

/** What one definition wants in one scope, by name. */
export interface Desired {
  bindings: Map<string, WantedBinding>;
  accounts: Map<string, AccountSettings[]>;
  /** Behind an invalid selector. They stay where they exist and its valid terms hold, and only lose subjects. */
  heldBindings: Map<string, WantedBinding>;
  heldAccounts: Set<string>;
  /** Accounts to let go of and not to delete. */
  references: Set<string>;
  problems: Problem[];
}

const NO_INTENT: Intent = { grants: [], accounts: [], references: [], problems: [] };

const MAX_RECENT = 16;
const recent = new Map<string, Intent>();

/**
 * Every namespace's key reads the whole definition, so its intent is worked out once for all. It is kept by content and
 * not by version, so that a forged mirror cannot stand in for the API server's copy.
 */
function recentIntentOf(definition: RBACDefinition, limits: Limits): Intent {
  const { name, annotations } = definition.metadata;
  const content = encodeJson([name, annotations, definition.rbacBindings, limits]);
  const intent = recent.get(content) ?? intentOf(definition, limits);
  recent.delete(content);
  recent.set(content, intent);
  if (recent.size > MAX_RECENT) recent.delete(recent.keys().next().value!);
  return intent;
}

/** Undefined once the children should go: the definition is gone, or waits for them in a foreground deletion. */
export function ownerFrom(definition: Stored<RBACDefinition> | undefined, limits: Limits): Owner | undefined {
  if (!definition) return undefined;
  const { name, uid, generation, deletionTimestamp, finalizers = [] } = definition.metadata;
  if (deletionTimestamp && finalizers.includes('foregroundDeletion')) return undefined;
  const whileDeleted = finalizers.includes('orphan') ? 'orphaning' : 'deleting';
  return {
    name,
    uid,
    generation,
    intent: recentIntentOf(definition, limits),
    state: deletionTimestamp ? whileDeleted : 'active',
  };
}

export function desiredIn(scope: Scope, intent: Intent = NO_INTENT): Desired {
  const { namespace } = scope;
  const problems: Problem[] = [];
  const bindings = mergeByName(
    intent.grants.filter(({ target }) => reaches(target, scope)),
    namespace,
    (loser, winner) =>
      problems.push(
        scopeProblem('Conflict', namespace, `${loser.field}: ${collisionMessage(loser, winner)}`),
      ),
  );
  const held = intent.grants.filter(({ target }) => target.type === 'unknown' && mayReach(target, scope));

  const accounts = new Map<string, AccountSettings[]>();
  const heldAccounts = new Set<string>();
  for (const { name, settings, targets } of intent.accounts) {
    if (targets.some((target) => reaches(target, scope))) append(accounts, name, settings);
    else if (targets.some((target) => mayReach(target, scope))) heldAccounts.add(name);
  }
  const references = intent.references.filter((subject) => (subject.namespace || namespace) === namespace);
  return {
    bindings,
    accounts,
    heldBindings: mergeByName(held, namespace),
    heldAccounts,
    references: new Set(references.map(({ name }) => name)),
    problems,
  };
}

export function wantsAnything({ bindings, accounts }: Desired): boolean {
  return bindings.size + accounts.size > 0;
}

export function append<K, V>(groups: Map<K, V[]>, key: K, value: V): void {
  const group = groups.get(key);
  if (group) group.push(value);
  else groups.set(key, [value]);
}

/** Grants of one name share a binding if they grant one role. Otherwise the first role wins. */
function mergeByName(
  grants: Grant[],
  namespace: string | undefined,
  onCollision?: (loser: Grant, winner: Grant) => void,
): Map<string, WantedBinding> {
  const byName = new Map<string, Grant[]>();
  for (const grant of grants) {
    const winner = byName.get(grant.name)?.[0] ?? grant;
    if (sameRole(winner.role, grant.role)) append(byName, grant.name, grant);
    else onCollision?.(grant, winner);
  }
  const merged = new Map<string, WantedBinding>();
  for (const [name, group] of byName) {
    const lists = [...new Set(group.map(({ subjects }) => subjects))].map((subjects) =>
      subjects.map((subject) => bindingSubject(subject, namespace)),
    );
    const heldAccounts = new Set(group.flatMap((grant) => grant.heldAccounts));
    merged.set(name, { role: group[0]!.role, subjects: union(lists, subjectId), heldAccounts });
  }
  return merged;
}
