// The validating webhook of RBACDefinitions.
import type { FieldProblem } from 'longshore';
import { type DefinitionContent, definitionProblems, parseDefinition } from './parse.ts';
import { describeProblem, type Problem } from './problems.ts';

interface Admission {
  old: DefinitionContent | undefined;
  warn(message: string): void;
}

/**
 * Refuses the problems that a write adds. Those that the stored definition already has are only warned of, so that
 * access can be revoked from a flawed definition without fixing it first.
 */
export function validateDefinition(definition: DefinitionContent, ctx: Admission): FieldProblem[] {
  const tolerated = new Map<string, number>();
  const { old } = ctx;
  for (const key of old ? definitionProblems(old).map((problem) => keyOf(problem, old)) : []) {
    tolerated.set(key, (tolerated.get(key) ?? 0) + 1);
  }
  return definitionProblems(definition).filter((problem) => {
    const key = keyOf(problem, definition);
    const left = tolerated.get(key) ?? 0;
    if (left === 0) return true;
    // The number of conflicts over one name depends on the order of the entries, so any number of them is tolerated.
    if (problem.reason !== 'Conflict') tolerated.set(key, left - 1);
    ctx.warn(describeProblem(problem));
    return false;
  });
}

/**
 * Identifies a problem across an edit. It ignores positions, since removing an entry moves the later ones and can
 * change which side of a name collision is reported.
 */
function keyOf(problem: Problem, definition: DefinitionContent): string {
  if (problem.reason === 'Conflict') return bindingAt(problem.field!, definition);
  return describeProblem(problem).replace(/\[\d+\]/g, '[]');
}

/** The name and target of the binding at a field. It is parsed alone, so that no collision can drop it. */
function bindingAt(field: string, { metadata, rbacBindings }: DefinitionContent): string {
  const [entryAt, position] = field.match(/\d+/g)!.map(Number) as [number, number];
  const entry = rbacBindings[entryAt]!;
  const list = field.includes('.roleBindings[') ? 'roleBindings' : 'clusterRoleBindings';
  const alone = { name: entry.name, subjects: [], [list]: [entry[list]![position]] };
  const { name, target } = parseDefinition({ metadata, rbacBindings: [alone] }).grants[0]!;
  return JSON.stringify([name, target]);
}
