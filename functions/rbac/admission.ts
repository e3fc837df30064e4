import type { FieldProblem } from 'longshore';
import type { Annotated } from './blanks.ts';
import { definitionProblems, intentOf } from './intent.ts';
import { describeProblem, type Problem } from './problems.ts';
import type { WrittenEntry } from './resource.ts';

/** Spelt out, since the type of an RBACDefinition cannot depend on itself. */
interface DefinitionText {
  metadata: Annotated & { name: string };
  rbacBindings: WrittenEntry[];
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
