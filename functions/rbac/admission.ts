import type { FieldProblem } from 'longshore';
import { definitionProblems, intentOf } from './intent.ts';
import { describeProblem, type Problem } from './problems.ts';
import type { Entry } from './resource.ts';

/** Spelt out, since the type of an RBACDefinition cannot depend on itself. */
interface DefinitionText {
  metadata: { name: string };
  rbacBindings: Entry[];
}

interface Admission {
  old: DefinitionText | undefined;
  warn(message: string): void;
}

/**
 * Refuses the problems that a write adds. Those that the stored definition already has are only warned of, so that
 * access can be revoked from a flawed definition without mending it first.
 */
export function validateDefinition(definition: DefinitionText, ctx: Admission): FieldProblem[] {
  for (const field of emptySelectors(definition)) {
    ctx.warn(`${field} selects every namespace; Kubernetes drops a label that has no value`);
  }
  const tolerated = new Map<string, number>();
  const { old } = ctx;
  for (const key of old ? definitionProblems(old).map((problem) => keyOf(problem, old)) : []) {
    tolerated.set(key, (tolerated.get(key) ?? 0) + 1);
  }
  return definitionProblems(definition).filter((problem) => {
    const key = keyOf(problem, definition);
    const left = tolerated.get(key) ?? 0;
    if (left === 0) return true;
    // How many grants lose a contested name depends on which comes first, so the name counts once.
    if (problem.reason !== 'Conflict') tolerated.set(key, left - 1);
    ctx.warn(describeProblem(problem));
    return false;
  });
}

/** A template that leaves a label's value blank ends up as one of these. */
function emptySelectors({ rbacBindings }: DefinitionText): string[] {
  return rbacBindings.flatMap(({ roleBindings = [] }, entry) =>
    roleBindings.flatMap(
      ({ namespaceSelector: { matchLabels, matchExpressions, matchNames } = {} }, position) => {
        const isEmpty =
          matchLabels && Object.keys(matchLabels).length === 0 && !matchExpressions?.length && !matchNames;
        return isEmpty ? [`rbacBindings[${entry}].roleBindings[${position}].namespaceSelector`] : [];
      },
    ),
  );
}

/** Removing an entry moves the later ones, and can change which side of a collision wins. */
function keyOf(problem: Problem, definition: DefinitionText): string {
  if (problem.reason === 'Conflict') return placeOf(problem.field!, definition);
  return describeProblem(problem).replace(/\[\d+\]/g, '[]');
}

/** The name and target of the binding at a field. It is read alone, so that it loses to no other. */
function placeOf(field: string, { metadata, rbacBindings }: DefinitionText): string {
  const [entryAt, position] = field.match(/\d+/g)!.map(Number) as [number, number];
  const entry = rbacBindings[entryAt]!;
  const list = field.includes('.roleBindings[') ? 'roleBindings' : 'clusterRoleBindings';
  const alone = { name: entry.name, subjects: [], [list]: [entry[list]![position]] };
  const { name, target } = intentOf({ metadata, rbacBindings: [alone] }).grants[0]!;
  return JSON.stringify([name, target]);
}
