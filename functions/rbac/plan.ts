import { targetsOf } from './intent.ts';
import { planAccounts } from './plan-accounts.ts';
import { planBindings } from './plan-bindings.ts';
import { type Problem, scopeProblem } from './problems.ts';
import { describeChange, type Plan, type Situation } from './situation.ts';

/** The whole decision about one definition in one scope. */
export function planFor(situation: Situation): Plan {
  const { owner, scope, desired } = situation;
  if (owner?.state === 'orphaning') return { changes: [], problems: [] };

  const accounts = planAccounts(situation);
  const bindings = planBindings(situation);
  const changes = [
    ...accounts.changes.filter(({ action }) => action !== 'delete'),
    ...bindings.changes,
    ...accounts.changes.filter(({ action }) => action === 'delete'),
  ];
  if (scope.namespace !== undefined && !scope.object) {
    // A namespace that was removed by force leaves its objects behind. They still grant, and can only be deleted.
    const deletions = changes.filter(({ action }) => action === 'delete');
    return { changes: deletions, problems: namespaceProblems(situation, 'does not exist') };
  }
  const withoutCreations = changes.filter(({ action }) => action !== 'create');
  if (scope.object?.metadata.deletionTimestamp) {
    return { changes: withoutCreations, problems: namespaceProblems(situation, 'is being deleted') };
  }
  return {
    changes: owner?.state === 'deleting' ? withoutCreations : changes,
    problems: [...desired.problems, ...accounts.problems, ...bindings.problems],
  };
}

/** The plan as a status shows it, where writes that are still due count as a problem. */
export function shortfall({ changes, problems }: Plan, namespace: string | undefined): Problem[] {
  const [first] = changes.map(describeChange).sort();
  if (first === undefined) return problems;
  const more = changes.length > 1 ? ` and ${changes.length - 1} more` : '';
  const message = `waiting to ${first}${more}; if this lasts, the definition's Events say why`;
  return [...problems, scopeProblem('Pending', namespace, message)];
}

/** A selector just stops matching. Only a namespace that the definition names is missed. */
function namespaceProblems({ owner, scope: { namespace } }: Situation, state: string): Problem[] {
  const targets = owner ? targetsOf(owner.intent) : [];
  const named = targets.some((target) => target.type === 'namespace' && target.name === namespace);
  return named ? [scopeProblem('NamespaceMissing', namespace, `the namespace ${state}`)] : [];
}
