// The desired state: the bindings and accounts that one definition wants in one scope. Nothing here does I/O.
import { encodeJson, type Stored, type Subject } from 'longshore';
import { type Limits, type RoleName, sameRole } from './limits.ts';
import type { Identity } from './ownership.ts';
import { collisionMessage, type Grant, type ParsedDefinition, parseDefinition } from './parse.ts';
import { type Problem, scopeProblem } from './problems.ts';
import type { RBACDefinition } from './resource.ts';
import { type AccountSettings, bindingSubject, subjectId, union } from './subjects.ts';
import { mayReach, reaches, type Scope } from './targets.ts';

/** A definition that still wants its children. */
export interface Owner extends Identity {
  generation: number | undefined;
  parsed: ParsedDefinition;
  /** While `deleting`, nothing is created. While `orphaning`, nothing is touched. */
  state: 'active' | 'deleting' | 'orphaning';
}

export interface WantedBinding {
  role: RoleName;
  subjects: Subject[];
  retainedAccounts: Set<string>;
}

/** What one definition wants in one scope, by name. */
export interface Desired {
  bindings: Map<string, WantedBinding>;
  accounts: Map<string, AccountSettings[]>;
  /**
   * What an invalid selector may have been meant to grant here. These are never created. Existing ones are kept, so
   * that a typo revokes nothing, but they can only lose subjects.
   */
  retainedBindings: Map<string, WantedBinding>;
  retainedAccounts: Set<string>;
  /** Accounts with `create: false`. One that the definition used to manage is released instead of deleted. */
  references: Set<string>;
  problems: Problem[];
}

const NOTHING_WANTED: ParsedDefinition = { grants: [], accounts: [], references: [], problems: [] };

const MAX_RECENT = 16;
const recent = new Map<string, ParsedDefinition>();

/**
 * Every namespace's key needs the same definition, so it is parsed once. The cache key is the content and not the
 * resourceVersion, so that a tampered mirror entry cannot be mistaken for the API server's copy.
 */
function parseCached(definition: RBACDefinition, limits: Limits): ParsedDefinition {
  const { name, annotations } = definition.metadata;
  const content = encodeJson([name, annotations, definition.rbacBindings, limits]);
  const parsed = recent.get(content) ?? parseDefinition(definition, limits);
  recent.delete(content);
  recent.set(content, parsed);
  if (recent.size > MAX_RECENT) recent.delete(recent.keys().next().value!);
  return parsed;
}

/** Returns undefined when the children should be deleted: the definition is gone, or is in a foreground deletion. */
export function ownerFrom(definition: Stored<RBACDefinition> | undefined, limits: Limits): Owner | undefined {
  if (!definition) return undefined;
  const { name, uid, generation, deletionTimestamp, finalizers = [] } = definition.metadata;
  if (deletionTimestamp && finalizers.includes('foregroundDeletion')) return undefined;
  const whileDeleted = finalizers.includes('orphan') ? 'orphaning' : 'deleting';
  return {
    name,
    uid,
    generation,
    parsed: parseCached(definition, limits),
    state: deletionTimestamp ? whileDeleted : 'active',
  };
}

export function desiredIn(scope: Scope, parsed: ParsedDefinition = NOTHING_WANTED): Desired {
  const { namespace } = scope;
  const problems: Problem[] = [];
  const bindings = mergeByName(
    parsed.grants.filter(({ target }) => reaches(target, scope)),
    namespace,
    (loser, winner) =>
      problems.push(
        scopeProblem('Conflict', namespace, `${loser.field}: ${collisionMessage(loser, winner)}`),
      ),
  );
  const retained = parsed.grants.filter(({ target }) => target.type === 'unknown' && mayReach(target, scope));

  const accounts = new Map<string, AccountSettings[]>();
  const retainedAccounts = new Set<string>();
  for (const { name, settings, targets } of parsed.accounts) {
    if (targets.some((target) => reaches(target, scope))) append(accounts, name, settings);
    else if (targets.some((target) => mayReach(target, scope))) retainedAccounts.add(name);
  }
  const references = parsed.references.filter((subject) => (subject.namespace || namespace) === namespace);
  return {
    bindings,
    accounts,
    retainedBindings: mergeByName(retained, namespace),
    retainedAccounts,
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
    const retainedAccounts = new Set(group.flatMap((grant) => grant.retainedAccounts));
    merged.set(name, { role: group[0]!.role, subjects: union(lists, subjectId), retainedAccounts });
  }
  return merged;
}
